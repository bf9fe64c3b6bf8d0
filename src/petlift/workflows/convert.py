"""`petlift convert`: conversion of an image to another format or unit."""

import logging
from dataclasses import replace
from pathlib import Path

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.hu_conversion import mu_map
from petlift.core.paths import StrPath
from petlift.core.suv import to_bq_per_ml, to_suv
from petlift.core.units import Modality, Unit, parse_unit
from petlift.core.volume import Volume
from petlift.io.image_input import ImageInput
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError, DataError
from petlift.workflows.output import ImageOutput, OutputFormat, resolve_source_series

logger = logging.getLogger(__name__)

_TITLES_BY_UNIT = {Unit.HU: "petlift synthetic CT", Unit.PER_CM: "petlift mu-map estimate"}
_INPUT_MODALITIES_BY_TARGET_UNIT = {
    None: None,
    Unit.SUV: Modality.PET,
    Unit.BQ_PER_ML: Modality.PET,
    Unit.PER_CM: Modality.CT,
}


def convert(
    image: Volume | StrPath,
    output: StrPath | None = None,
    *,
    units: str | None = None,
    series: str | None = None,
    facts: Facts = NO_FACTS,
    format: OutputFormat = "nifti",
    like: StrPath | None = None,
    like_series: str | None = None,
    register: bool = False,
    force: bool = False,
    overwrite: bool = False,
) -> Volume:
    """Read an image, convert its unit, and write it.

    Args:
        image: The image or its path.
        output: A NIfTI file, or a directory for DICOM. If None, nothing is written.
        units: `suv` (by body weight) or `bqml` for PET, or `mu` (1/cm at 511 keV) for CT. If None, the unit is kept.
        series: Selects a series if `image` is a DICOM export with several.
        facts: Values that complete or override the header.
        format: `nifti` or `dicom`.
        like: For DICOM output, the series that supplies the patient and the study. The default is `image`. See
            `write_dicom`.
        like_series: Selects a series of `like`.
        register: For an attenuation map written as DICOM, register it to the map in `like`.
        force: For an attenuation map written as DICOM, skip the check of its alignment with the map in `like`.
        overwrite: Replace `output` if it exists.

    Returns:
        The converted image.

    Raises:
        ArgumentError: `units` or `format` is invalid, or `register` or `force` does not apply.
        DataError: The image's modality does not permit the conversion.
        MetadataError: A header field that the conversion needs is missing or inconsistent.
        OutputError: `output` exists and `overwrite` is False, or it would replace an input.
    """
    target_unit = None if units is None else parse_unit(units)
    if target_unit not in _INPUT_MODALITIES_BY_TARGET_UNIT:
        raise ArgumentError(f"`units` must be suv, bqml or mu, got {units!r}.")
    image_input = ImageInput(image, _INPUT_MODALITIES_BY_TARGET_UNIT[target_unit], series)
    image_output = None
    if output:
        like, like_series = resolve_source_series(image, series, like, like_series)
        image_output = ImageOutput(
            path=Path(output),
            format=format,
            like=like,
            series=like_series,
            facts=replace(facts, unit=None),
            register=register,
            force=force,
            overwrite=overwrite,
        )
        like_input = replace(image_input, image=like, series=like_series)
        ProtectedInputs(images=[image_input, like_input]).check_outputs(images=[output])
        image_output.check_writable()

    volume = _convert_unit(image_input.read_volume(facts), target_unit)
    if (register or force) and not (format == "dicom" and volume.unit == Unit.PER_CM):
        raise ArgumentError(
            '`register=True` and `force=True` apply only to an attenuation map with `format="dicom"`. Omit them.'
        )
    if image_output and volume.provenance:
        image_output.write_estimate(volume, volume.provenance)
    elif image_output:
        title = _TITLES_BY_UNIT.get(volume.unit, "petlift")
        image_output.write_volume(volume, title=title, description="Converted by petlift")
    return volume


def _convert_unit(volume: Volume, target_unit: Unit | None) -> Volume:
    logger.info("Image shape: %s; unit: %s; target unit: %s", volume.array.shape, volume.unit, target_unit)
    if target_unit is None:
        return volume
    if target_unit == Unit.PER_CM:
        return volume if volume.unit == Unit.PER_CM else mu_map(volume)
    if volume.modality not in (Modality.PET, Modality.UNKNOWN):
        raise DataError(f"The image is not PET but {volume.modality}, so it cannot be converted to {target_unit}.")
    return to_suv(volume) if target_unit == Unit.SUV else to_bq_per_ml(volume)
