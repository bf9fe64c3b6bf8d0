"""Atomic writes, checks against overwriting, and locks on output directories."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from petlift.runtime.errors import OutputError

STAGING_PREFIX = ".petlift-"
"""The name prefix of a staging directory. Only a killed process leaves one behind."""

_OVERWRITE_HINT = "Choose another output, or pass `overwrite=True`."


def check_output_files(*paths: Path, overwrite: bool) -> None:
    """Raise `OutputError` if a path is a directory, or exists and `overwrite` is false.

    Call it before a long computation as well as before writing, so that the command fails early.
    """
    for path in paths:
        if path.is_dir():
            raise OutputError(f"{path} is a directory. The output must be a file.")
        if not overwrite and path.exists():
            raise OutputError(f"{path} exists. {_OVERWRITE_HINT}")


def check_output_directory(directory: Path, *, overwrite: bool) -> None:
    """Raise `OutputError` if `directory` is a file, or is not empty and `overwrite` is false."""
    if directory.is_file():
        raise OutputError(f"{directory} is a file. The output must be a directory.")
    if overwrite or not directory.exists():
        return
    if any(not path.name.startswith(STAGING_PREFIX) for path in directory.iterdir()):
        raise OutputError(f"{directory} is not empty. {_OVERWRITE_HINT}")


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files move to `directory` on success, and are deleted on an exception.

    If `directory` does not exist, one atomic rename creates it. Otherwise the staged files replace those of the same
    name, deepest first, and other files are unchanged. The last file's target is absent until all the others have
    moved, so a kill never leaves a manifest without its images, or an old image with a new sidecar.
    """
    existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        raise OutputError(
            f"Cannot write in {existing_ancestor}: it is read-only or not a directory. Choose another output."
        )
    with tempfile.TemporaryDirectory(
        prefix=STAGING_PREFIX, dir=existing_ancestor, ignore_cleanup_errors=True
    ) as temporary_directory:
        (staging_directory := Path(temporary_directory) / "stage").mkdir()
        yield staging_directory
        _commit_staged_files(staging_directory, directory)


def _commit_staged_files(staging_directory: Path, directory: Path) -> None:
    staged_paths = sorted(filter(Path.is_file, staging_directory.rglob("*")), key=lambda path: (-len(path.parts), path))
    for staged_path in staged_paths:
        with staged_path.open("r+b") as stream:
            os.fsync(stream.fileno())
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # A concurrent writer has created the directory since the check.
            staging_directory.rename(directory)
            return
    if len(staged_paths) > 1:
        (directory / staged_paths[-1].relative_to(staging_directory)).unlink(missing_ok=True)
    for staged_path in staged_paths:
        target_path = directory / staged_path.relative_to(staging_directory)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(target_path)


@contextmanager
def stage_output_directory(directory: Path, *, overwrite: bool) -> Iterator[Path]:
    """Apply `stage_files` to an output that is a whole directory.

    `check_output_directory` runs on entry and again on exit, so of two concurrent runs the later one fails.
    """
    check_output_directory(directory, overwrite=overwrite)
    with stage_files(directory) as staging_directory:
        yield staging_directory
        check_output_directory(directory, overwrite=overwrite)


@contextmanager
def lock_directory(directory: Path, lock_name: str = f"{STAGING_PREFIX}lock") -> Iterator[None]:
    """Hold an exclusive lock on `directory`. If this call creates it and it is empty on exit, remove it."""
    from filelock import FileLock, Timeout

    is_new_directory, lock_path = not directory.exists(), directory / lock_name
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise OutputError(f"Another run is writing to {directory}. Wait for it, or choose another output.") from None
    try:
        with lock:
            yield
    finally:
        lock_path.unlink(missing_ok=True)
        if is_new_directory and not any(directory.iterdir()):
            directory.rmdir()
