"""Paired significance tests and z-scores."""

from collections.abc import Sequence

import numpy as np

from petlift.core.arrays import Array
from petlift.runtime.errors import DataError


def compute_paired_p_value(
    first_scores: Sequence[float], second_scores: Sequence[float], subject_ids: Sequence[str]
) -> float:
    """Return the p-value of a two-sided paired t-test on the mean score of each subject."""
    from scipy.stats import ttest_1samp

    unique_ids, subject_indices = np.unique(subject_ids, return_inverse=True)
    if len(unique_ids) < 2:
        raise DataError(f"A paired test needs at least two subjects, got {len(unique_ids)}.")
    difference_sums = np.bincount(subject_indices, np.subtract(first_scores, second_scores))
    return float(ttest_1samp(difference_sums / np.bincount(subject_indices), 0).pvalue)


def compute_z_scores(reference: Array, samples: Array) -> Array:
    """Return `(reference - mean) / standard deviation`, with the statistics of `samples` taken along axis 0."""
    return (reference - samples.mean(axis=0)) / np.maximum(
        samples.std(axis=0, ddof=1), np.finfo(np.float32).tiny ** 0.5
    )
