"""Listing of the files of a DICOM directory or zip archive. Archives are read in place and never extracted."""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from petlift.core.limits import MAX_FILE_BYTES, MAX_FILE_COUNT, MAX_UNZIPPED_BYTES
from petlift.io.atomic import STAGING_PREFIX
from petlift.io.data_files import is_interfile_header, read_file_start
from petlift.runtime.errors import FileReadError, ResourceError, wrap_read_errors

SIGNATURE_BYTE_COUNT = 132
"""The length of the DICOM preamble and the DICM prefix."""

_NamedOpener = tuple[PurePath, Callable[[], BinaryIO]]
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_ENCRYPTION_FLAG = 0x1


@dataclass(frozen=True)
class FileEntry:
    """One file of a directory or a zip archive.

    Attributes:
        name: The path relative to the directory or archive.
        open_stream: Opens the file for binary reading.
        number: The 1-based position in name order. Messages use it, because file names can contain the patient's name.
    """

    name: PurePath
    open_stream: Callable[[], BinaryIO]
    number: int

    def __str__(self) -> str:
        return f"file {self.number} (in name order)"


def has_dicom_signature(leading_bytes: bytes) -> bool:
    """Return whether the first `SIGNATURE_BYTE_COUNT` bytes of a file identify it as DICOM."""
    # Some archives omit the preamble, so that the file starts with group 0008.
    return leading_bytes[128:] == b"DICM" or leading_bytes[:2] == b"\x08\x00"


@contextmanager
def open_file_entries(path: Path) -> Iterator[list[FileEntry]]:
    """Yield the files of the directory, zip archive or single DICOM file at `path`.

    For a directory that contains zip archives and no DICOM file, yield the members of the archives.
    """
    file_paths = _list_directory(path) if path.is_dir() else [path]
    archive_paths = [file_path for file_path in file_paths if _has_zip_name(file_path)]
    with ExitStack() as exit_stack:
        if archive_paths and not any(map(_is_dicom_file, file_paths)):
            openers = _list_zip_members(archive_paths, path, exit_stack)
        else:
            if not path.is_dir():
                _check_is_dicom_file(path)
            openers = [(file_path.relative_to(path), partial(_open_file, file_path)) for file_path in file_paths]
        yield [FileEntry(name, open_stream, number) for number, (name, open_stream) in enumerate(openers, 1)]


def _open_file(path: Path) -> BinaryIO:
    return path.open("rb")


def _open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> BinaryIO:
    return cast(BinaryIO, archive.open(member))


def _is_dicom_file(path: Path) -> bool:
    return has_dicom_signature(read_file_start(path, SIGNATURE_BYTE_COUNT))


def _has_zip_name(path: PurePath) -> bool:
    return path.suffix.lower() == ".zip" and not path.name.startswith(".")


def _check_file_count(file_count: int, path: Path) -> None:
    if file_count > MAX_FILE_COUNT:
        raise ResourceError(f"{path} exceeds the limit of {MAX_FILE_COUNT:,} files. Pass the directory of one study.")


def _list_directory(directory: Path) -> list[Path]:
    unstaged_paths = (path for path in directory.rglob("*") if STAGING_PREFIX not in str(path.relative_to(directory)))
    paths = list(islice(unstaged_paths, MAX_FILE_COUNT + 1))
    _check_file_count(len(paths), directory)
    return sorted(filter(Path.is_file, paths))


def _check_is_dicom_file(path: Path) -> None:
    if path.name.upper() == "DICOMDIR":
        raise FileReadError(f"{path} is an index and contains no image. Pass the directory that contains it.")
    if is_interfile_header(path):
        raise FileReadError(
            f"{path} is an Interfile header without the suffix of an image (*.hv, *.hdr). If it is a sinogram, pass it "
            "to `petlift reconstruct`."
        )
    # An unreadable file passes, so that opening it reports the permission error.
    if not _is_dicom_file(path) and os.access(path, os.R_OK):
        raise FileReadError(
            f"{path} is not an image in a supported format, or is a data file without its header. Pass a NIfTI, MINC, "
            "MGH, MetaImage, NRRD, ECAT 7 or Interfile image, an Enhanced DICOM file, or a DICOM directory or zip."
        )


def _list_zip_members(archive_paths: list[Path], export_path: Path, exit_stack: ExitStack) -> list[_NamedOpener]:
    """Return the members of the archives, which stay open until `exit_stack` closes. Limits apply to their total."""
    openers: list[_NamedOpener] = []
    member_sizes: list[int] = []
    for number, path in enumerate(archive_paths, 1):
        location = str(export_path) if path == export_path else f"zip {number} (in name order) of {export_path}"
        with wrap_read_errors(location):
            archive = exit_stack.enter_context(zipfile.ZipFile(path))
        members = [member for member in archive.infolist() if not member.is_dir()]
        members.sort(key=lambda member: member.filename)
        member_sizes += [member.file_size for member in members]  # zipfile never returns more than the declared size.
        _check_file_count(len(member_sizes), export_path)
        if sum(member_sizes) > MAX_UNZIPPED_BYTES or max(member_sizes, default=0) > MAX_FILE_BYTES:
            raise ResourceError(
                f"{export_path} unzips past the limit of {MAX_UNZIPPED_BYTES >> 30} GiB in total, or of "
                f"{MAX_FILE_BYTES >> 30} GiB per file. Export the series separately."
            )
        _check_members_readable(members, location)
        openers += [
            (path.relative_to(export_path) / member.filename, partial(_open_zip_member, archive, member))
            for member in members
        ]
    return openers


def _check_members_readable(members: list[zipfile.ZipInfo], location: str) -> None:
    if any(member.flag_bits & _ZIP_ENCRYPTION_FLAG for member in members):
        raise FileReadError(f"{location} is password-protected. Unzip it first.")
    if not all(member.compress_type in _ZIP_METHODS for member in members):
        raise FileReadError(f"{location} uses an unsupported compression method, such as Deflate64. Unzip it first.")
    if members and all(_has_zip_name(PurePath(member.filename)) for member in members):
        raise FileReadError(f"{location} contains only nested zip archives. Unzip it first.")
