"""Reading and writing images in any supported format. A format's library is imported only when it is needed."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.limits import check_voxel_size
from petlift.core.paths import StrPath
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.io.data_files import find_header_file
from petlift.io.formats import detect_image_format
from petlift.runtime.errors import ArgumentError, FileReadError

logger = logging.getLogger(__name__)


def read_image(
    path: StrPath, *, series: str | None = None, prefer: Modality | None = None, facts: Facts = NO_FACTS
) -> Volume:
    """Read a NIfTI, MINC, MGH, MetaImage, NRRD, ECAT 7 or Interfile image, or a DICOM series.

    The unit and the acquisition metadata come from the header or, for NIfTI, from the JSON sidecar and the files that
    it inherits from in a BIDS data set. The unit is never inferred from the voxel values.

    Args:
        path: The image file. For DICOM, a directory, a zip archive or one Enhanced DICOM file.
        series: Selects one of several DICOM series by its number, its UID, or a substring of its description or
            directory. The error for an ambiguous export lists the series.
        prefer: If `series` is None, select the only DICOM series of this modality.
        facts: Values that override the header.

    Returns:
        The 3D or 4D image, with an affine to RAS coordinates in millimetres.

    Raises:
        FileReadError: `path` is missing, damaged or unsupported, or does not define the image's orientation.
        ArgumentError: `series` is given for an image that is not DICOM.
        ResourceError: The image exceeds a size limit or the available memory.
    """
    path, start_time_s = Path(path), time.perf_counter()
    if not path.exists():
        raise FileReadError(f"{path} does not exist. Check the path.")
    format_name = detect_image_format(path)
    if format_name == "dicom":
        from petlift.io.dicom.read import read_dicom

        volume = read_dicom(path, series=series, preferred_modality=prefer, facts=facts)
    elif series is not None:
        raise ArgumentError(f"`series` selects a DICOM series, but {path} is a single {format_name} image. Omit it.")
    else:
        volume = _import_reader(format_name, facts)(find_header_file(path))
        check_voxel_size(volume.grid.voxel_mm, path)
        volume = _apply_facts(volume, facts)
    logger.info(
        "Read %s image in %.2f s: shape %s, voxel size %.4g x %.4g x %.4g mm, unit %s",
        format_name,
        time.perf_counter() - start_time_s,
        volume.array.shape,
        *volume.grid.voxel_mm,
        volume.unit,
    )
    return volume


def _import_reader(format_name: str, facts: Facts) -> Callable[[Path], Volume]:
    if format_name == "nifti":
        from petlift.io.nifti import read_nifti

        return partial(read_nifti, half_life_s=facts.half_life_s)
    if format_name == "minc":
        from petlift.io.minc import read_minc

        return read_minc
    if format_name == "mgh":
        from petlift.io.mgh import read_mgh

        return read_mgh
    if format_name == "itk":
        from petlift.io.itk import read_itk

        return read_itk
    if format_name == "ecat":
        from petlift.io.ecat import read_ecat

        return read_ecat
    from petlift.io.interfile.images import read_interfile_image

    return read_interfile_image


def _apply_facts(volume: Volume, facts: Facts) -> Volume:
    unit, acquisition = facts.override_header(volume.unit, volume.acquisition)
    return replace(volume, unit=unit, acquisition=acquisition)


def load_volume(
    source: Volume | StrPath,
    preferred_modality: Modality | None = None,
    series: str | None = None,
    facts: Facts = NO_FACTS,
) -> Volume:
    """Return `source` with `facts` applied, calling `read_image` if it is a path."""
    if isinstance(source, Volume):
        return _apply_facts(source, facts)
    return read_image(source, series=series, prefer=preferred_modality, facts=facts)


def write_image(volume: Volume, path: StrPath, *, description: str = "", overwrite: bool = False) -> None:
    """Write a NIfTI image, and a PET-BIDS JSON sidecar with its unit and acquisition metadata.

    The write is atomic, and creates missing parent directories.

    Args:
        volume: The image to write.
        path: The output file, ending in `.nii` or `.nii.gz`. The sidecar has the same stem and the suffix `.json`.
        description: The sidecar's Description field. By default it is derived from `volume.provenance`.
        overwrite: Replace an existing image and sidecar.

    Raises:
        ArgumentError: `path` has another suffix.
        OutputError: An output exists and `overwrite` is false, the directory is read-only, or the sidecar belongs to
            another image.
    """
    from petlift.io.nifti import write_nifti

    write_nifti(volume, Path(path), description=description, overwrite=overwrite)
