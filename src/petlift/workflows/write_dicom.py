"""Export of a volume as a DICOM series in the study of a source series, with the checks of its inputs."""

import logging
from pathlib import Path

import numpy as np

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.grid import Grid
from petlift.core.hu_conversion import check_mu_map_scale
from petlift.core.paths import StrPath
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.io.atomic import check_output_directory
from petlift.io.dicom.derived import assign_new_series
from petlift.io.dicom.origin import get_patient
from petlift.io.dicom.read import DicomScan, load_scan, open_dicom_series
from petlift.io.dicom.write import build_padded_images, write_series
from petlift.io.dicom.write_mu_map import build_mu_map_images, read_template_mu_map
from petlift.io.formats import detect_image_format
from petlift.io.image_input import ImageInput, check_patients_match
from petlift.io.protected_inputs import ProtectedInputs
from petlift.registration.forced_alignment import ALIGNMENT_NOT_CHECKED_SUFFIX
from petlift.runtime.errors import FORCE_HINT, AlignmentError, ArgumentError, DataError, FileReadError, OutputError

logger = logging.getLogger(__name__)

_DEFAULT_TITLE = "petlift"
_DEFAULT_DESCRIPTION = "Converted by petlift"
_NON_PET_UNITS = (Unit.HU, Unit.PER_CM)


def write_dicom(
    volume: Volume,
    folder: StrPath,
    *,
    like: StrPath,
    series: str | None = None,
    facts: Facts = NO_FACTS,
    register: bool = False,
    force: bool = False,
    title: str = _DEFAULT_TITLE,
    description: str = _DEFAULT_DESCRIPTION,
    overwrite: bool = False,
) -> None:
    """Write a volume as a new DICOM series with the patient, study and frame of reference of a source series.

    The unit of `volume` selects the series type. HU gives a synthetic CT. 1/cm gives a copy of the scanner's
    attenuation series with new pixel values. Any other unit gives a derived PET series. In PET and CT, NaN is stored
    as the PixelPaddingValue.

    Args:
        volume: The image, in the patient coordinates of the source series.
        folder: The output directory, which receives one file per slice.
        like: The DICOM directory or zip archive that contains the source series.
        series: The number, the UID, or part of the description or directory name of the source series. Required if
            `like` contains several series of the relevant modality.
        facts: Values that override the header of the source series.
        register: Register an attenuation map to the scanner's attenuation map before writing it.
        force: Skip the alignment check of an attenuation map, and record this in DerivationDescription.
        title: The prefix of SeriesDescription. By default, a model's result takes it from its provenance.
        description: The value of DerivationDescription. By default, a model's result takes it from its provenance.
        overwrite: Replace a series that petlift wrote in `folder`. Other files are left unchanged.

    Raises:
        ArgumentError: `like` is not DICOM.
        FileReadError: `like` is missing or damaged, or `series` does not select exactly one series.
        DataError: `volume` was read from another patient's DICOM, or the source series cannot represent it.
        MetadataError: The unit of `volume` has no DICOM code, or the source's header would change its SUV.
        AlignmentError: `volume` does not overlap the source series, or an attenuation map is misaligned with it.
        OutputError: `folder` is not empty and `overwrite` is False, or the output would replace the source series.
    """
    output_directory, source_path = Path(folder), Path(like)
    preferred_modality = Modality.MR if volume.unit in _NON_PET_UNITS else Modality.PET
    ProtectedInputs(images=[ImageInput(source_path, preferred_modality, series)]).check_outputs(
        images=[output_directory]
    )
    check_dicom_output(output_directory, overwrite=overwrite)
    _check_source_path(source_path)
    _check_volume_type(volume)
    source = _load_source_scan(volume, source_path, series, preferred_modality, facts)
    if volume.unit == Unit.PER_CM:
        template_mu_map = read_template_mu_map(source)
        check_mu_map_scale(volume.array)
        volume = _align_with_template(volume, template_mu_map, register=register, force=force)
        _check_overlap(volume.grid, source.grid, source_path)
        images = build_mu_map_images(volume, source, template_mu_map)
    else:
        _check_overlap(volume.grid, source.grid, source_path)
        images = build_padded_images(volume, source)
    if volume.provenance and description == _DEFAULT_DESCRIPTION:
        description = volume.provenance.format_description()
        title = volume.provenance.format_title() if title == _DEFAULT_TITLE else title
    if force and "--force" not in description:
        description += ALIGNMENT_NOT_CHECKED_SUFFIX
    logger.info("Writing a DICOM series from an image of shape %s in %s", volume.array.shape, volume.unit)
    images = assign_new_series(images, source.stack.frames[0][0], title=title, description=description)
    write_series(images, output_directory, source_path=source_path, overwrite=overwrite)


def check_dicom_output(path: Path, *, overwrite: bool) -> None:
    """Raise `OutputError` unless a DICOM series can be written to the directory `path`."""
    if detect_image_format(path) != "dicom":
        raise OutputError(f"DICOM output is a directory, and {path} has the suffix of an image file. Rename it.")
    check_output_directory(path, overwrite=overwrite)


def _check_source_path(source_path: Path) -> None:
    if not source_path.exists():
        raise FileReadError(f"{source_path} does not exist. Check the path.")
    if detect_image_format(source_path) != "dicom":
        raise ArgumentError(
            f"DICOM output is added to the study of a DICOM series, and {source_path} is not DICOM. "
            "Pass the source series as `like`."
        )


def _check_volume_type(volume: Volume) -> None:
    if volume.unit in _NON_PET_UNITS:
        if volume.is_dynamic:
            raise DataError(f"A CT or an attenuation map must be one 3D image, got {volume.frame_count} frames.")
    elif volume.modality not in (Modality.PET, Modality.UNKNOWN):
        raise DataError(
            f"DICOM output supports PET, CT in HU and attenuation maps, got the modality {volume.modality}. "
            "Write NIfTI instead."
        )


def _load_source_scan(
    volume: Volume, source_path: Path, series: str | None, preferred_modality: Modality, facts: Facts
) -> DicomScan:
    """Return the source series, after checking that it has the patient of `volume`. Only a template needs pixels."""
    with open_dicom_series(source_path, series, preferred_modality) as source_series:
        check_patients_match(
            {"the image": volume.patient, f"the series in {source_path}": get_patient(source_series.header)}
        )
        return load_scan(source_series, str(source_path), facts, load_pixels=volume.unit == Unit.PER_CM)


def _align_with_template(mu_map: Volume, template_mu_map: Volume, *, register: bool, force: bool) -> Volume:
    if force and not register:
        return mu_map
    from petlift.registration.image_alignment import check_image_alignment, register_image

    image_names = "The attenuation map", "the scanner's own"
    if register:
        return register_image(mu_map, template_mu_map, image_names=image_names).transform_volume(mu_map)
    check_image_alignment(mu_map, template_mu_map, image_names=image_names, hint=f"Pass `register=True`, {FORCE_HINT}.")
    return mu_map


def _check_overlap(grid: Grid, source_grid: Grid, source_path: Path) -> None:
    """Raise `AlignmentError` if the axis-aligned bounding boxes of the two grids are disjoint."""
    corners_mm, source_corners_mm = grid.corners_mm, source_grid.corners_mm
    if not np.all(
        (corners_mm.min(axis=0) <= source_corners_mm.max(axis=0))
        & (source_corners_mm.min(axis=0) <= corners_mm.max(axis=0))
    ):
        raise AlignmentError(f"The image lies outside the FOV of the series in {source_path}. Register it first.")
