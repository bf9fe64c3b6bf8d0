"""NMSE of a denoiser on the simulated test heads: `python -m benchmarks.brainweb DATA WORK [MODEL]`.

Targets: at quarter dose, half the squared error of the oracle Gaussian filter and 1 dB less than BM4D's; at every
dose, no more error than either or than the input. No training scan of a bundled model has any of these protocols.
"""

import sys
from dataclasses import replace
from pathlib import Path

import petlift
from benchmarks.comparison import COMPARISON_HEADER, compute_nmse_values, format_comparison
from benchmarks.timing import print_table
from petlift.datasets.manifest import read_manifest
from petlift.simulation.labels import BRAIN_LABELS, compute_label_mask

TEST_SUBJECTS = (47, 48, 49, 50)

_HIGH_RESOLUTION_SCANNER = replace(petlift.BIOGRAPH_MMR, resolution_mm=3.6)
CONDITIONS = {
    "25%": ({}, "fdg", TEST_SUBJECTS),
    "2%": ({"dose": 0.02}, "fdg", (47,)),
    "5%": ({"dose": 0.05}, "fdg", (48,)),
    "10%": ({"dose": 0.1}, "fdg", (49,)),
    "50%": ({"dose": 0.5}, "fdg", (50,)),
    "100%": ({"dose": 1}, "fdg", (47,)),
    "25%, 250 ps, resolution modelling, no filter": (
        {
            "scanner": _HIGH_RESOLUTION_SCANNER,
            "timing_ps": 250,
            "resolution_modelling": True,
            "iterations": 5,
            "fwhm_mm": 0,
        },
        "fdg",
        (48,),
    ),
    "25%, FBP, 5 mm filter, 4 mm slices": ({"method": "fbp", "fwhm_mm": 5, "slice_mm": 4}, "fdg", (49,)),
    "25%, amyloid": ({}, "amyloid", (50,)),
    "25%, striatal, 3 mm voxels": ({"voxel_mm": 3}, "striatal", (47,)),
}
"""Overrides of the default protocol, the tracer and the BrainWeb subjects. A condition's index determines its seed."""


def generate_test_images(data_directory, work_directory, condition):
    """Yield each head's low-dose scan, noise-free image, brain mask and T1. The simulation is cached."""
    protocol_overrides, tracer, subject_numbers = CONDITIONS[condition]
    cohort_directory = Path(work_directory) / "".join(filter(str.isalnum, condition))
    if not cohort_directory.exists():
        petlift.simulate(
            cohort_directory,
            anatomy=[
                Path(data_directory) / "brainweb" / f"subject{number}_labels.nii.gz" for number in subject_numbers
            ],
            tracers=[tracer],
            protocol=petlift.Protocol(**protocol_overrides),
            seed=47 + list(CONDITIONS).index(condition),
        )
    for case in read_manifest(cohort_directory):
        low_dose, truth, labels, t1 = map(case.read_image, ("low_dose", "noise_free", "labels", "t1"))
        yield low_dose, truth, compute_label_mask(labels.array, BRAIN_LABELS), t1


def main(data_directory, work_directory, model_name="default"):
    model = petlift.load_model(model_name)

    def score_condition(condition):
        nmse_rows = [
            compute_nmse_values(low_dose, truth, brain_mask, model, work_directory, t1)
            for low_dose, truth, brain_mask, t1 in generate_test_images(data_directory, work_directory, condition)
        ]
        return condition, len(nmse_rows), *format_comparison(nmse_rows)

    print_table(("Dose and protocol", "Heads", *COMPARISON_HEADER), map(score_condition, CONDITIONS))


if __name__ == "__main__":
    main(*sys.argv[1:])
