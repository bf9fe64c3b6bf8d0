"""Atlas fusion on known warps of Colin27 and its AAL labels (Debian's mricron-data). Target: Dice 0.8 within a minute.

Each subject also has a random pose and bias field, another contrast, and noise.
"""

import time

import numpy as np

from benchmarks.timing import print_table
from petlift.registration.label_fusion import fuse_atlases
from tests.registration.colin27 import HIPPOCAMPUS_LABELS, compute_dice_per_label, create_warped_subject, load_colin27


def measure_row(template_name, seed, warp_mm):
    subject, atlas = create_warped_subject(load_colin27(), seed, warp_mm), load_colin27(template_name)
    start_time = time.perf_counter()
    actual_labels = fuse_atlases(subject.t1, [atlas])
    elapsed_s = time.perf_counter() - start_time
    dice_scores = compute_dice_per_label(actual_labels, subject.labels, range(1, 117))
    return (
        template_name,
        seed,
        warp_mm,
        *(f"{dice_scores[label_value - 1]:.2f}" for label_value in HIPPOCAMPUS_LABELS),
        f"{np.mean(dice_scores):.2f}",
        f"{elapsed_s:.0f}",
    )


if __name__ == "__main__":
    cases = [("ch2", 101, 3), ("ch2", 102, 3), ("ch2", 103, 5), ("ch2bet", 104, 3)]
    print_table(
        ("Atlas", "Seed", "Warp, mm", "Left hippocampus", "Right", "All 116 regions", "Seconds"),
        (measure_row(*case) for case in cases),
    )
