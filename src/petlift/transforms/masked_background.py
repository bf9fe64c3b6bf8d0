"""NaN as a marker of the background, as SPM writes it."""

import numpy as np

from petlift.core.volume import Volume
from petlift.runtime.errors import DataError
from petlift.transforms.foreground import compute_typical_intensity

_ACTIVITY_THRESHOLD_FRACTION = 0.3


def clear_masked_background(activity: Volume) -> Volume:
    """Replace non-finite voxels around the object by zero. Raise `DataError` if they are adjacent to activity."""
    if (finite_mask := np.isfinite(activity.array)).all():
        return activity
    from scipy import ndimage

    array = np.where(finite_mask, activity.array, 0)
    activity_mask = array > _ACTIVITY_THRESHOLD_FRACTION * compute_typical_intensity(array)
    if boundary_voxel_count := np.count_nonzero(activity_mask & finite_mask & ndimage.binary_dilation(~finite_mask)):
        raise DataError(
            f"The image has NaN beside {boundary_voxel_count:,} voxels with activity, so the line integrals through "
            "them are unknown. Fill the NaN voxels, or set them to 0 if they are empty."
        )
    return activity.with_array(array)
