"""The alignment of a mu-map, in 1/cm, with a PET image."""

import numpy as np

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.registration.appearance_models import TissueFractions, build_attenuation_model
from petlift.registration.offset import Offset, measure_offset
from petlift.registration.optimizer import sample_image
from petlift.registration.sampling import CoarseImage, draw_points, pad_volume
from petlift.runtime.errors import AlignmentError
from petlift.transforms.resampling import smooth_volume

_MIN_FIT = 0.05
_MIN_BOUNDARY_FRACTION = 0.01
_MAX_UNCOVERED_FRACTION = 0.05
_ACTIVITY_POINT_COUNT = 20_000


def measure_mu_map_offset(mu_map: Volume, scan: Volume) -> Offset | None:
    """Return the offset of `mu_map` from the activity in `scan`, or None if the activity does not determine it.

    The offset is undetermined for a source that is entirely inside soft tissue, such as a sphere in cold water.
    `scan` must not have been reconstructed with `mu_map`, because attenuation correction transfers its edges.
    """
    return _measure_tissue_offset(TissueFractions.from_mu_map(mu_map), CoarseImage.from_volume(scan))


def align_mu_map(
    mu_map: Volume, scan: Volume, *, register: bool, hint: str, check_coverage: bool = False
) -> tuple[Volume, Offset | None]:
    """Return `mu_map` in the coordinates of `scan`, and its offset as `measure_mu_map_offset` returns it.

    Args:
        mu_map: The attenuation coefficients in 1/cm.
        scan: The activity, or a reconstruction without attenuation correction.
        register: Correct the offset. Otherwise a significant offset is an error.
        hint: The correction that an error message ends with.
        check_coverage: Also run `check_mu_map_coverage` on the result and `scan`, without downsampling them again.

    Raises:
        AlignmentError: `mu_map` is misaligned, cannot be registered, or does not cover the activity.
    """
    tissues, coarse_scan = TissueFractions.from_mu_map(mu_map), CoarseImage.from_volume(scan)
    offset = _measure_tissue_offset(tissues, coarse_scan)
    if register:
        if offset is None:
            raise AlignmentError(
                "The attenuation map cannot be registered: the activity does not follow its outline at any position. "
                "Check that both show the same object, align them in other software, and omit `register=True`."
            )
        mu_map = offset.transform_volume(mu_map)
    elif offset is not None and offset.is_significant:
        raise AlignmentError(f"The attenuation map is out of alignment with the activity by {offset}. {hint}")
    if check_coverage:
        _check_tissue_coverage(TissueFractions.from_mu_map(mu_map) if register else tissues, coarse_scan, hint)
    return mu_map, offset


def check_mu_map_coverage(mu_map: Volume, activity: Volume, *, hint: str) -> None:
    """Raise `AlignmentError` if over 5% of `activity` is in the air of `mu_map` or outside its grid."""
    _check_tissue_coverage(TissueFractions.from_mu_map(mu_map), CoarseImage.from_volume(activity), hint)


def _measure_tissue_offset(tissues: TissueFractions, scan: CoarseImage) -> Offset | None:
    soft_tissue_fractions, _ = _sample_at_activity(tissues.soft_tissue_fraction, scan, 0.1)
    if np.sum(soft_tissue_fractions < 0.5) <= _MIN_BOUNDARY_FRACTION * len(soft_tissue_fractions):
        return None
    offset = measure_offset(build_attenuation_model(tissues), scan)
    return offset if offset.fit >= _MIN_FIT else None


def _check_tissue_coverage(tissues: TissueFractions, activity: CoarseImage, hint: str) -> None:
    smoothed_matter = smooth_volume(pad_volume(tissues.matter_fraction, np.full(3, 3)), 8)
    matter_fractions, relative_activities = _sample_at_activity(smoothed_matter, activity, 0.15)
    # Activity outside a mu-map is underestimated, so all values that are clearly above the background weigh equally.
    weights = np.minimum(relative_activities, 0.3)
    uncovered_fraction = weights[matter_fractions < 0.1].sum() / (weights.sum() or 1)
    if not uncovered_fraction <= _MAX_UNCOVERED_FRACTION:
        raise AlignmentError(
            f"{uncovered_fraction:.0%} of the activity lies outside the attenuation map, and the limit is "
            f"{_MAX_UNCOVERED_FRACTION:.0%}. {hint}"
        )


def _sample_at_activity(image: Volume, scan: CoarseImage, threshold_fraction: float) -> tuple[Array, Array]:
    """Return the values of `image` and the relative values of `scan`, where the latter exceed `threshold_fraction`."""
    points_mm = draw_points(scan.relative_values > threshold_fraction, scan.block_means.grid, _ACTIVITY_POINT_COUNT)
    return sample_image(image, points_mm), sample_image(scan.block_means.with_array(scan.relative_values), points_mm)
