"""`petlift info`: the geometry and metadata of an image or a DICOM export, read from headers where possible."""

from dataclasses import dataclass, replace
from pathlib import Path

from petlift.core.acquisition import Acquisition
from petlift.core.facts import NO_FACTS, Facts
from petlift.core.grid import Grid
from petlift.core.paths import StrPath
from petlift.core.suv import describe_suv_conversion
from petlift.core.units import Modality, Unit
from petlift.io.formats import detect_image_format
from petlift.io.images import read_image
from petlift.runtime.errors import FileReadError, PetliftError, wrap_read_errors
from petlift.runtime.messages import format_message


@dataclass(frozen=True, kw_only=True)
class ImageInfo:
    """The description of one image or DICOM series.

    Attributes:
        series: For DICOM, the value of the `series` parameter that selects this series.
        description: For DICOM, the SeriesDescription with the patient's identifiers removed. Other free text remains.
        modality: The modality.
        problem: The reason why the series cannot be read. If it is set, the following fields are None.
        shape: The voxel counts, followed by the frame count for a dynamic scan.
        voxel_mm: The voxel size.
        unit: The unit of the voxel values.
        acquisition: The acquisition metadata.
        suv: For PET, the rule by which SUV is computed, or the reason why it cannot be.
    """

    series: str | None = None
    description: str | None = None
    modality: Modality
    problem: str | None = None
    shape: tuple[int, ...] | None = None
    voxel_mm: tuple[float, ...] | None = None
    unit: Unit | None = None
    acquisition: Acquisition | None = None
    suv: str | None = None


def info(image: StrPath, *, series: str | None = None, facts: Facts = NO_FACTS) -> list[ImageInfo]:
    """Describe an image, or each series of a DICOM export, without the patient's name or IDs.

    Args:
        image: An image file, or a DICOM directory or zip.
        series: Describe only this series of a DICOM export.
        facts: Values that complete or override the header. In a DICOM export they apply only to PET series.

    Returns:
        One entry for an image file, or one for each series. An unreadable series has an entry with `problem` set.

    Raises:
        FileReadError: `image` does not exist or cannot be read.
    """
    path = Path(image)
    if not path.exists():
        raise FileReadError(f"{path} does not exist. Check the path.")
    image_format = detect_image_format(path)
    if image_format == "dicom":
        return _describe_dicom_export(path, series, facts)
    if image_format == "nifti" and series is None:
        from petlift.io.nifti import read_nifti_geometry, read_nifti_metadata

        unit, modality, acquisition = read_nifti_metadata(path, facts.half_life_s)
        return [_describe_image(*read_nifti_geometry(path), modality, *facts.override_header(unit, acquisition))]
    volume = read_image(path, series=series, facts=facts)
    return [_describe_image(volume.grid, volume.frame_count, volume.modality, volume.unit, volume.acquisition)]


def _describe_image(
    grid: Grid, frame_count: int, modality: Modality, unit: Unit, acquisition: Acquisition
) -> ImageInfo:
    is_pet = modality in (Modality.PET, Modality.UNKNOWN)
    return ImageInfo(
        modality=modality,
        shape=(*grid.shape, frame_count) if frame_count > 1 else grid.shape,
        voxel_mm=tuple(round(size_mm, 4) for size_mm in grid.voxel_mm),
        unit=unit,
        acquisition=acquisition,
        suv=format_message(describe_suv_conversion(unit, acquisition, frame_count)) if is_pet else None,
    )


def _describe_dicom_export(path: Path, series_selector: str | None, facts: Facts) -> list[ImageInfo]:
    from petlift.io.dicom.read import load_scan, open_dicom_export
    from petlift.io.dicom.series import index_series_by_key, select_series

    entries = []
    with open_dicom_export(path) as all_series:
        selected_series = (
            None if series_selector is None else select_series(all_series, series_selector, None, str(path))
        )
        for series_key, series in index_series_by_key(all_series).items():
            if selected_series is not None and series is not selected_series:
                continue
            series_name = f"Series {series_key}"
            series_facts = facts if series.modality == Modality.PET else NO_FACTS
            try:
                with wrap_read_errors(series_name):
                    scan = load_scan(series, series_name, series_facts, load_pixels=False)
            except PetliftError as error:
                entry = ImageInfo(modality=series.modality, problem=format_message(str(error)))
            else:
                entry = _describe_image(scan.grid, len(scan.stack.frames), scan.modality, scan.unit, scan.acquisition)
            entries.append(replace(entry, series=series_key, description=series.description))
    return entries
