"""Lesion metrics: false positives and contrast recovery."""

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Mask
from petlift.core.volume import Volume
from petlift.transforms.resampling import smooth_volume

_SMOOTHING_FWHM_MM = 5.3
"""The FWHM of a Gaussian with the standard deviation of a 10 mm sphere."""
_CONTRAST_THRESHOLD = 0.25
"""Half the contrast of a cold lesion with a lesion-to-background ratio of 0.5."""


def count_false_lesions(image: Volume, reference: Volume, brain_mask: Mask) -> int:
    """Count the connected components in which the 10 mm local mean of `image` deviates from `reference` by over 25%.

    The denominator of the deviation is at least half the mean uptake in `brain_mask`.
    """
    local_mean, reference_mean = (smooth_volume(volume, _SMOOTHING_FWHM_MM).array for volume in (image, reference))
    deviation_mask = np.abs(local_mean - reference_mean) > _CONTRAST_THRESHOLD * np.maximum(
        reference_mean, 0.5 * reference_mean[brain_mask].mean()
    )
    return int(ndimage.label(deviation_mask & brain_mask, np.ones((3, 3, 3)))[1])


def compute_contrast_recovery(
    with_lesions: Volume, without_lesions: Volume, added_activity: Volume, lesion_mask: Mask
) -> float:
    """Return the change in a method's output in `lesion_mask`, divided by the activity added to its input there."""
    return float(
        (with_lesions.array - without_lesions.array)[lesion_mask].sum() / added_activity.array[lesion_mask].sum()
    )
