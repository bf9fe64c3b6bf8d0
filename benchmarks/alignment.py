"""The alignment checks on a simulated cohort: `python -m benchmarks.alignment COHORT [CHECK...]`.

COHORT is from `petlift simulate -n 100 --randomise --any-build --tracer fdg --tracer amyloid --tracer striatal`.
Each check runs once on the aligned pair, and once with one image shifted by 8 mm in a random direction.
Without a cohort, it times complete commands.
Targets: at most 1 of 100 aligned pairs rejected, at least 95 of 100 rejected at 8 mm, and under a second.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import cache

import numpy as np

import petlift
from benchmarks.timing import measure_process, print_table
from petlift.corrections.attenuation import compute_attenuation_factors
from petlift.datasets.cohorts import read_cohort
from petlift.reconstruction.uncorrected import reconstruct_uncorrected
from petlift.registration.image_alignment import check_image_alignment
from petlift.registration.label_alignment import check_label_alignment
from petlift.registration.mu_map_alignment import align_mu_map
from petlift.transforms.separable import create_rebinning_operator

SHIFT_MM = 8
SCANNER = replace(
    petlift.BIOGRAPH_MMR,
    rings=32,
    ring_pitch_mm=8,
    crystals_per_ring=252,
    radial_bins=100,
    span=3,
    max_ring_difference=4,
)


def check_labels(labels, scan):
    check_label_alignment(labels, scan, scan_name="the scan", hint="")


def check_mu_map(mu_map, scan):
    align_mu_map(mu_map, scan, register=False, hint="")


def check_mu_map_and_coverage(mu_map, activity):
    align_mu_map(mu_map, activity, register=False, hint="", check_coverage=True)


def check_image(image, scan):
    check_image_alignment(image, scan, image_names=("The image", "the scan"), hint="")


def simulate_uncorrected_image(case, rng):
    """Return `reconstruct`'s image for the mu-map check: 1e6 to 1e8 counts, half without scatter correction."""
    grid, activity, mu_map = SCANNER.grid(68, 4, 4), case.read_image("activity"), case.read_image("mu_map")
    activity = replace(
        activity, array=create_rebinning_operator(activity.grid, grid)(activity.array), affine=grid.affine
    )
    expectation = petlift.expected_counts(activity, SCANNER, duration_s=1, mu=mu_map)
    count_scale = 10 ** rng.uniform(6, 8) / float(expectation.prompts.values.sum())
    prompts = petlift.draw_counts(expectation.prompts, rng, scale=count_scale)
    efficiency = expectation.multiplicative.values / compute_attenuation_factors(mu_map, SCANNER, prompts.lines)
    background = expectation.additive.values * np.float32(count_scale * rng.integers(2))
    return reconstruct_uncorrected(prompts, efficiency, prompts.with_values(background))


def build_check_inputs(case, rng):
    """Return, by name, the check, the image that is shifted, and a function that returns the stationary image."""
    scan, labels, mu_map = map(case.read_image, ("low_dose", "labels", "mu_map"))
    region_mask, dixon_map = labels.array >= 20, mu_map.with_array(mu_map.array.clip(max=0.1))

    @cache
    def get_uncorrected_image():
        return simulate_uncorrected_image(case, rng)

    return {
        "regions": (check_labels, labels.with_array(labels.array * region_mask), lambda: scan),
        "whole-head": (check_labels, labels, lambda: scan),
        "reference": (check_image, case.read_image("full_dose"), lambda: scan),
        "t1": (check_image, case.read_image("t1"), lambda: scan),
        "project": (check_mu_map_and_coverage, mu_map, lambda: scan),
        "reconstruct": (check_mu_map, mu_map, get_uncorrected_image),
        "reconstruct-dixon": (check_mu_map, dixon_map, get_uncorrected_image),
    }


def run_check(check_alignment, image, scan, shift_mm):
    """Return whether `check_alignment` rejects the pair, and the CPU time in seconds."""
    start_time = time.process_time()
    try:
        check_alignment(replace(image, affine=image.grid.translate_origin(shift_mm).affine), scan)
    except petlift.PetliftError:
        return True, time.process_time() - start_time
    return False, time.process_time() - start_time


def time_commands():
    """Yield the wall time of each command's process on a default simulated subject, with --force and with checks."""
    commands = {
        "regions": "regions sim-001/low_dose.nii.gz --labels sim-001/labels.nii.gz -o table.csv",
        "project": "project sim-001/activity.nii.gz --mu-map sim-001/mu_map.nii.gz --counts 1e8 -o scan.hs",
        "reconstruct": "reconstruct scan.hs --size 129 --mu-map sim-001/mu_map.nii.gz -o image.nii",
    }
    with tempfile.TemporaryDirectory() as directory:
        petlift.simulate(directory, subjects=1)
        for name, command in commands.items():
            arguments = [sys.executable, "-m", "petlift", *command.split(), "--overwrite"]
            forced_s, checked_s = (
                min(measure_process(arguments + flags, directory)[0] for _ in range(4)) for flags in (["--force"], [])
            )
            yield name, f"{forced_s:.2f}", f"{checked_s:.2f}"


def main(cohort, *check_names):
    outcomes_by_check = {}
    for seed, case in enumerate(read_cohort(cohort)):
        rng = np.random.default_rng(seed)
        direction = rng.normal(size=3)
        shifts_mm = np.outer([0, SHIFT_MM], direction / np.linalg.norm(direction))
        for name, (check_alignment, image, get_scan) in build_check_inputs(case, rng).items():
            if name in check_names or not check_names:
                outcomes = [run_check(check_alignment, image, get_scan(), shift_mm) for shift_mm in shifts_mm]
                outcomes_by_check.setdefault(name, []).append(outcomes)
                if outcomes[0][0] or not outcomes[1][0]:
                    print(
                        f"{case.subject}, {name}: {'false positive' if outcomes[0][0] else 'false negative'}",
                        file=sys.stderr,
                    )
    rows = []
    for name, outcomes in outcomes_by_check.items():
        rejections, cpu_times_s = np.array(outcomes).transpose(2, 1, 0)
        rejection_counts = (f"{count:.0f}" for count in rejections.sum(axis=1))
        rows.append(
            (name, len(outcomes), *rejection_counts, f"{np.median(cpu_times_s[0]):.2f}", f"{cpu_times_s[0].max():.2f}")
        )
    print_table(
        ("Check", "Scans", "Rejected when aligned", f"Rejected at {SHIFT_MM} mm", "Median, s", "Maximum, s"), rows
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print_table(("Command", "With --force, s", "With the checks, s"), time_commands())
