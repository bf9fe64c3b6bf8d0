"""CT-to-MR registration and brain masks: `python -m benchmarks.prepare SIMULATED_COHORT [VISIBLE_HUMAN_DIRECTORY]`."""

import sys
import time

import numpy as np

from benchmarks.timing import print_table
from petlift.datasets.cohorts import read_cohort
from petlift.metrics.image import compute_dice_coefficient
from petlift.segmentation.brain import segment_brain
from tests.registration.known_motion import measure_ct_registration_errors, measure_visible_human_errors_mm

METRIC_NAMES = ("Skull, mean, mm", "Skull, maximum, mm", "Spine, mm", "Spine if rigid, mm", "Brain mask, Dice")


def measure_brain_dice(t1, ct, expected_mask):
    _, actual_mask = segment_brain(t1, ct)
    return compute_dice_coefficient(actual_mask.array > 0, expected_mask.array > 0)


def main(cohort, visible_human_directory=None):
    rows = []
    for seed, case in enumerate(read_cohort(cohort)):
        t1, ct, brain_mask = map(case.read_image, ("t1", "ct", "brain_mask"))
        start_time = time.perf_counter()
        rows.append([*measure_ct_registration_errors(t1, ct, seed), measure_brain_dice(t1, ct, brain_mask)])
        print(np.round(rows[-1], 3), f"{time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    print_table(
        ("Simulated", "Minimum", "Mean", "Maximum"),
        (
            (metric_name, f"{values.min():.3f}", f"{values.mean():.3f}", f"{values.max():.3f}")
            for metric_name, values in zip(METRIC_NAMES, np.transpose(rows), strict=True)
        ),
    )
    if visible_human_directory:
        mean_error_mm, max_error_mm = measure_visible_human_errors_mm(visible_human_directory)
        print(f"\nVisible Human, real: mean {mean_error_mm:.2f} mm, maximum {max_error_mm:.2f} mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
