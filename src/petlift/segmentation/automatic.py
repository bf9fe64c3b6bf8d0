"""Automatic segmentation of a brain, with the checks that decide whether its result can be used."""

import logging
from dataclasses import dataclass

from petlift.core.hu_conversion import has_ct_values
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.runtime.errors import FORCE_HINT, DataError
from petlift.segmentation.classes import Contrast, find_tissue_index
from petlift.segmentation.contrast import classify_contrast
from petlift.segmentation.inference import BrainPrediction, predict_brain
from petlift.segmentation.inputs import compute_standard_input
from petlift.segmentation.localization import find_half_turn_axis, locate_brain

logger = logging.getLogger(__name__)

_MIN_CONFIDENCE = 0.6
MAX_VOXEL_MM = 8
_TYPICAL_CEREBRUM_ML, _TYPICAL_CEREBELLUM_ML = 1240, 190
"""The grey and white matter of the training heads in standard space, to which every head is scaled."""
MIN_COMPLETE_FRACTION, _MIN_CEREBRUM_FRACTION = 0.7, 0.45


@dataclass(frozen=True, kw_only=True)
class BrainSegmentation:
    """A prediction that passed the checks, or for which they were skipped."""

    prediction: BrainPrediction
    contrast: Contrast
    is_cerebellum_complete: bool
    summary: str
    warnings: list[str]


def segment_image(
    image: Volume, image_name: str, accepted_contrasts: tuple[Contrast, ...], *, force: bool
) -> BrainSegmentation:
    """Segment the mean frame of `image`, which messages call `image_name`.

    Raises:
        DataError: The image shows no brain. Unless `force`, also if it has none of `accepted_contrasts`, shows too
            little of the brain, or gives a confidence below `_MIN_CONFIDENCE`.
    """
    expected_text, mean_frame = " or ".join(accepted_contrasts), image.compute_mean_frame()
    _check_image(mean_frame, image_name, expected_text)
    if (location := locate_brain(mean_frame)) is None:
        raise DataError(f"Found no brain in {image_name}. {_explain_missing_brain(mean_frame)}")
    standard_input = compute_standard_input(mean_frame, location.standard_to_image)
    contrast = classify_contrast(standard_input, image.modality)
    prediction = predict_brain(standard_input, location.standard_to_image)
    cerebrum_fraction = _measure_volume_ml(prediction, "Cerebral") / _TYPICAL_CEREBRUM_ML
    cerebellum_fraction = _measure_volume_ml(prediction, "Cerebellum") / _TYPICAL_CEREBELLUM_ML
    logger.info(
        "Segmented as %s: confidence %.3f; cerebrum %.2f and cerebellum %.2f of the typical volume",
        *(contrast, prediction.confidence, cerebrum_fraction, cerebellum_fraction),
    )
    problems = []
    if contrast not in accepted_contrasts:
        problems.append(f"it must be {expected_text}, and looks like {contrast}")
    if not cerebrum_fraction >= _MIN_CEREBRUM_FRACTION:
        problems.append(f"it must show >= {_MIN_CEREBRUM_FRACTION:.0%} of the cerebrum, got {cerebrum_fraction:.0%}")
    if not prediction.confidence >= _MIN_CONFIDENCE:
        problems.append(f"the confidence must be >= {_MIN_CONFIDENCE}, got {prediction.confidence:.2f}")
    if problems and not force:
        raise DataError(f"Cannot segment {image_name}: {problems[0]}. Use another image, {FORCE_HINT}.")
    warnings = [f"The segmentation of {image_name} was forced: {problem}." for problem in problems]
    for part, fraction in (("cerebrum", cerebrum_fraction), ("cerebellum", cerebellum_fraction)):
        if fraction < MIN_COMPLETE_FRACTION:
            warnings.append(f"The {part} is incomplete or atrophic: it has {fraction:.0%} of the typical volume.")
    return BrainSegmentation(
        prediction=prediction,
        contrast=contrast,
        is_cerebellum_complete=cerebellum_fraction >= MIN_COMPLETE_FRACTION,
        summary=f"Segmented {image_name} as {contrast}, with a confidence of {prediction.confidence:.2f}.",
        warnings=warnings,
    )


def _check_image(image: Volume, image_name: str, expected_text: str) -> None:
    prefix = f"Cannot segment {image_name}"
    if image.modality == Modality.CT or image.unit in (Unit.HU, Unit.PER_CM, Unit.LABEL):
        raise DataError(
            f"{prefix}: it must be {expected_text}, got the modality {image.modality} and the unit {image.unit}."
        )
    if image.unit == Unit.UNKNOWN and has_ct_values(image.array):
        raise DataError(f"{prefix}: it must be {expected_text}, and much of it is near -1,000, as in CT.")
    if not (voxel_mm := max(image.grid.voxel_mm)) <= MAX_VOXEL_MM:
        raise DataError(f"{prefix}: its voxels must be <= {MAX_VOXEL_MM} mm, got {voxel_mm:.3g} mm. Check its header.")


def _measure_volume_ml(prediction: BrainPrediction, name_prefix: str) -> float:
    """Return the volume in standard space of the cortex and the white matter whose names have `name_prefix`."""
    indices = [find_tissue_index(f"{name_prefix}-{tissue}") for tissue in ("Cortex", "White-Matter")]
    return float(prediction.tissue_volumes_ml[indices].sum())


def _explain_missing_brain(image: Volume) -> str:
    # The half turn is not applied, because a header with that error can also swap the sides.
    if axis_name := find_half_turn_axis(image):
        return (
            f"It would show one after a half turn about the {axis_name} axis, so the orientation in its header is "
            "wrong. Convert it again from the original files."
        )
    return "It must show most of a human brain, within 45 degrees of its usual pose. Check its voxel size too."
