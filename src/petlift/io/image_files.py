"""The files that make up an image: header, data files and sidecars."""

from contextlib import suppress
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.io.data_files import find_header_file, get_pair_paths, is_interfile_header, list_itk_data_files
from petlift.io.formats import detect_image_format, is_pair_header
from petlift.runtime.errors import PetliftError


def list_image_files(path: StrPath) -> list[Path]:
    """Return every path that reading the image at `path` depends on, starting with `path`.

    The sidecar of a NIfTI image is listed even if it does not exist, because creating it would change the image's
    metadata. A DICOM directory is listed as the directory. A damaged header raises no error here.
    """
    header_path = find_header_file(path := Path(path))
    paths = [path, header_path]
    if is_interfile_header(header_path):
        from petlift.io.interfile.header import InterfileHeader

        with suppress(PetliftError):
            paths.append(InterfileHeader.from_file(header_path).find_data_file())
    elif detect_image_format(header_path) == "itk":
        paths += list_itk_data_files(header_path)
    elif detect_image_format(header_path) == "nifti":
        from petlift.io.sidecar_lookup import get_sidecar_path, list_sidecars

        if is_pair_header(header_path):
            paths += get_pair_paths(header_path)
        paths += [get_sidecar_path(header_path), *list_sidecars(header_path)]
    return list(dict.fromkeys(paths))
