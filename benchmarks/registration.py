"""T1-to-PET registration under known motion: `python -m benchmarks.registration SIMULATED_COHORT [rigid|affine]`."""

import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks.timing import print_table
from petlift import PetliftError
from petlift.datasets.cohorts import read_cohort
from petlift.registration.rigid import RegistrationResult, register_to_pet
from petlift.simulation.labels import BRAIN_LABELS, compute_label_mask
from tests.registration.known_motion import draw_rigid_transform


def measure_errors(case, seed, transform_types):
    """Yield the maximum error in the brain in mm, and the time in s, for each of `transform_types`; NaN if rejected."""
    pet, t1, labels = map(case.read_image, ("low_dose", "t1", "labels"))
    motion = draw_rigid_transform(np.random.default_rng(seed))
    for transform_type in transform_types:
        start_time = time.perf_counter()
        try:
            registration = register_to_pet(
                replace(t1, affine=motion @ t1.affine), pet, affine=transform_type == "affine"
            )
        except PetliftError as error:
            print(f"{case.subject}: {error}", file=sys.stderr)
            yield np.nan, np.nan
            continue
        elapsed_s = time.perf_counter() - start_time
        residual = RegistrationResult(np.linalg.inv(motion) @ registration.fixed_to_moving, 0)
        yield (
            residual.compute_max_displacement_mm(compute_label_mask(labels.array, BRAIN_LABELS), labels.grid),
            elapsed_s,
        )


def main(cohort, *transform_types):
    transform_types = transform_types or ("rigid", "affine")
    results = np.array(
        [
            list(measure_errors(case, seed, transform_types))
            for seed, case in enumerate(read_cohort(cohort))
            if "t1" in case.images
        ]
    )
    rows = []
    for transform_type, (errors_mm, times_s) in zip(transform_types, results.transpose(1, 2, 0), strict=True):
        statistics = np.nanmedian(errors_mm), np.nanmax(errors_mm), np.nanmedian(times_s)
        rows.append((transform_type, np.isnan(errors_mm).sum(), *(f"{value:.1f}" for value in statistics)))
    print_table(("Transform", "Rejected", "Median error, mm", "Maximum, mm", "Seconds"), rows)
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
