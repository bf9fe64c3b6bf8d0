"""The check that no output of a command replaces one of its inputs, with or without `overwrite`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.io.bids_paths import is_sidecar_applicable, list_sidecar_directories
from petlift.io.dicom.file_names import DICOM_OUTPUT_PATTERN
from petlift.io.formats import has_nifti_suffix
from petlift.io.image_files import list_image_files
from petlift.io.image_input import ImageArgument, ImageInput, to_image_input
from petlift.runtime.errors import OutputError, PetliftError

_MODEL_FILENAMES = ("card.json", "weights.safetensors")
_OUTPUT_HINT = "Choose another output: an input is never replaced, even with `overwrite=True`."

_FileKey = tuple[int, int] | str
"""A file's device and inode numbers, or its resolved path."""
_OptionalPaths = Iterable[StrPath | None]


class ProtectedInputs:
    """All the files that a command reads. Construct it and call `check_outputs` before any computation:

        ProtectedInputs(
            images=[ImageInput(image, Modality.PET, series), labels, t1], files=[names]
        ).check_outputs(images=[labels_output], files=[table])

    None and in-memory objects are ignored in every list. Files are compared by inode, so relative paths, symbolic
    links and hard links make no difference. For cohorts, use `petlift.datasets.protected_cohorts.protect_cohorts`.

    Args:
        images: Images. Their data files and sidecars are protected, and so is the path of a missing NIfTI sidecar. In
            a DICOM directory the DICOM files are protected: with an `ImageInput`, only those of the selected series.
        files: Other files, such as tables, scanner descriptions and sinograms (list the header and its data file).
        models: Model directories.
    """

    def __init__(
        self, *, images: Iterable[ImageArgument] = (), files: _OptionalPaths = (), models: Iterable[object] = ()
    ) -> None:
        self._images, self._files = [*map(to_image_input, images)], _filter_paths(files)
        self._series_keys: dict[ImageInput, set[_FileKey]] = {}
        for model_path in _filter_paths(models):
            model_directory = model_path.parent if model_path.name in _MODEL_FILENAMES else model_path
            self._files += filter(Path.exists, map(model_directory.joinpath, _MODEL_FILENAMES))

    def check_outputs(
        self, *, images: _OptionalPaths = (), files: _OptionalPaths = (), directories: _OptionalPaths = ()
    ) -> None:
        """Raise `OutputError` if an output would replace an input or another output. Pass all outputs in one call.

        Args:
            images: NIfTI files, whose sidecars are checked too, and directories for DICOM series.
            files: Other files, such as tables and reports.
            directories: Directories in which the command may replace any file. They must not contain an input.
        """
        # Each path that the command writes, with the output argument that it belongs to.
        targets = [(path, path) for path in _filter_paths(files)]
        for image_path in _filter_paths(images):
            targets.append((image_path, image_path))
            if has_nifti_suffix(image_path):
                from petlift.io.sidecar_lookup import get_sidecar_path

                sidecar_path = get_sidecar_path(image_path)
                targets.append((sidecar_path, image_path))
                self._check_sidecar_not_inherited(sidecar_path, image_path)
            else:
                for path in image_path.glob(DICOM_OUTPUT_PATTERN):
                    self._check_file(path, image_path)
        for path, output_path in targets:
            self._check_file(path, output_path)
        for directory in _filter_paths(directories):
            self._check_directory(directory)
            targets.append((directory, directory))
        _check_targets_disjoint(targets)

    @cached_property
    def _protected_paths(self) -> list[tuple[Path, Path]]:
        """Each protected path, with the input argument that it belongs to."""
        path_pairs = [(path, path) for path in self._files]
        for image_path in dict.fromkeys(filter(None, (image.path for image in self._images))):
            try:
                path_pairs += [(path, image_path) for path in list_image_files(image_path)]
            except (PetliftError, OSError):  # Reading the image will report this error.
                path_pairs.append((image_path, image_path))
        return path_pairs

    @cached_property
    def _inputs_by_key(self) -> dict[_FileKey, Path]:
        return {key: input_path for path, input_path in self._protected_paths for key in _get_file_keys(path)}

    @cached_property
    def _dicom_inputs_by_key(self) -> dict[_FileKey, list[ImageInput]]:
        """The DICOM directories that contain each file, directly or through a link."""
        dicom_inputs: dict[_FileKey, list[ImageInput]] = {}
        for image in dict.fromkeys(self._images):
            for path in image.path.rglob("*") if image.path and image.path.is_dir() else ():
                dicom_inputs.setdefault(_get_file_keys(path)[-1], []).append(image)
        return dicom_inputs

    @cached_property
    def _images_by_sidecar_directory(self) -> dict[str, list[Path]]:
        image_paths: dict[str, list[Path]] = {}
        for path in filter(None, (image.path for image in self._images)):
            for directory in list_sidecar_directories(path):
                image_paths.setdefault(os.path.realpath(directory), []).append(path)
        return image_paths

    def _check_file(self, path: Path, output_path: Path) -> None:
        keys = _get_file_keys(path)
        input_path = next((self._inputs_by_key[key] for key in keys if key in self._inputs_by_key), None)
        if input_path is None and path.is_file():
            candidates = self._dicom_inputs_by_key.get(keys[-1], ())
            input_path = next((image.path for image in candidates if self._is_in_series(path, image)), None)
        if input_path is not None:
            is_same_file = path == output_path and not set(keys).isdisjoint(_get_file_keys(input_path))
            relation = "is" if is_same_file else f"would write {path}, which belongs to"
            raise OutputError(f"The output {output_path} {relation} the input {input_path}. {_OUTPUT_HINT}")

    def _is_in_series(self, path: Path, image: ImageInput) -> bool:
        """Return whether `path` is in the selected series, and not an earlier output inside the same export."""
        from petlift.io.dicom.identity import list_series_files

        assert image.path
        if image not in self._series_keys:
            try:
                series_paths = list_series_files(image.path, image.series, image.preferred_modality)
            except PetliftError:  # No single series is selected, so every DICOM file could be the input.
                from pydicom.misc import is_dicom

                return is_dicom(path)
            self._series_keys[image] = {_get_file_keys(series_path)[-1] for series_path in series_paths}
        return _get_file_keys(path)[-1] in self._series_keys[image]

    def _check_sidecar_not_inherited(self, sidecar_path: Path, output_path: Path) -> None:
        for image_path in self._images_by_sidecar_directory.get(os.path.realpath(sidecar_path.parent), ()):
            if is_sidecar_applicable(sidecar_path, image_path):
                raise OutputError(
                    f"The output {output_path} would write {sidecar_path}, which by BIDS inheritance would also apply "
                    f"to the input {image_path}. Choose another output."
                )

    def _check_directory(self, directory: Path) -> None:
        if not directory.is_dir():
            return
        directory_key = _get_file_keys(directory)[-1]
        for path, input_path in self._protected_paths:
            if any(_get_file_keys(ancestor)[-1] == directory_key for ancestor in _iterate_ancestors(path)):
                raise OutputError(f"The input {input_path} is inside the output directory {directory}. {_OUTPUT_HINT}")
        for path in directory.rglob("*"):
            self._check_file(path, directory)


def _check_targets_disjoint(targets: Sequence[tuple[Path, Path]]) -> None:
    """Raise `OutputError` for equal or nested paths. Case is ignored, as by the file systems of macOS and Windows."""
    output_paths: dict[Path, Path] = {}
    for path, output_path in targets:
        normalized_path = Path(os.path.realpath(path).casefold())
        if normalized_path in output_paths:
            raise OutputError(
                f"The outputs {output_paths[normalized_path]} and {output_path} write to the same name, {path}. "
                "Choose distinct paths."
            )
        output_paths[normalized_path] = output_path
    for normalized_path, output_path in output_paths.items():
        for ancestor in normalized_path.parents:
            if ancestor in output_paths:
                raise OutputError(
                    f"The output {output_path} is inside the output {output_paths[ancestor]}. Choose distinct paths."
                )


def _get_file_keys(path: Path) -> list[_FileKey]:
    """Return the resolved path, with a sidecar's suffix in lower case, followed by the inode if the file exists."""
    keys: list[_FileKey] = [re.sub(r"\.JSON$", ".json", os.path.realpath(path), flags=re.IGNORECASE)]
    with suppress(OSError):
        if (file_status := path.stat()).st_ino:  # Some network file systems report 0 for every file.
            keys.append((file_status.st_dev, file_status.st_ino))
    return keys


def _iterate_ancestors(path: Path) -> Iterator[Path]:
    """Yield `path` and its parents. For a symbolic link, yield those of both the link and its target."""
    for resolved_path in map(os.path.realpath, (path, path.parent) if path.is_symlink() else (path,)):
        yield from (Path(resolved_path), *Path(resolved_path).parents)


def _filter_paths(arguments: Iterable[object]) -> list[Path]:
    return [Path(argument) for argument in arguments if isinstance(argument, str | os.PathLike)]
