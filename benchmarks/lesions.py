"""Lesion contrast and ROI bias of a denoiser: `python -m benchmarks.lesions DATA WORK [MODEL [SUBJECT...]]`.

Targets at quarter dose: 90% contrast recovery for 10 mm lesions, ROI bias under 1%, and no more false lesions than in
the full-dose scan. Each head is scanned several times with and without lesions, which are invisible in MR.

Each value is a method's output minus its input, divided by the noise-free activity. This cancels the input's noise,
which the methods mostly preserve at these scales.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

import petlift
from benchmarks.brainweb import TEST_SUBJECTS
from benchmarks.comparison import apply_model
from benchmarks.timing import print_table
from petlift.denoising.baselines import fit_gaussian_filter
from petlift.evaluation.lesion_recovery import LESION_TYPES
from petlift.metrics.lesions import count_false_lesions
from petlift.simulation.heads import build_head_from_labels
from petlift.simulation.labels import BRAIN_LABELS, compute_label_mask
from petlift.simulation.lesions import draw_lesions, insert_lesions
from petlift.simulation.scans import simulate_scans
from petlift.simulation.subjects import draw_subject

REPEAT_COUNT = 2
LESION_COUNT = 30
DENOISING_METHODS = ("Best Gaussian", "Model")


def generate_scan_pairs(data_directory, work_directory, subject_number):
    """Yield, for each repeat, the (lesion type, lesion) pairs and the head's images without and with those lesions."""
    rng = np.random.default_rng(subject_number)
    labels = petlift.read_image(Path(data_directory) / "brainweb" / f"subject{subject_number}_labels.nii.gz")
    control_subject = draw_subject(build_head_from_labels(labels), rng)
    assert control_subject.labels
    grid, brain_mask = control_subject.activity.grid, compute_label_mask(control_subject.labels.array, BRAIN_LABELS)

    def load_or_simulate_scans(subject, scan_name):
        directory = Path(work_directory) / f"lesions-{subject_number}-{scan_name}"
        if not directory.exists():
            scan_rng = np.random.default_rng([subject_number, *scan_name.encode()])
            for column, image in simulate_scans(subject, petlift.Protocol(), scan_rng).items():
                petlift.write_image(image, directory / f"{column}.nii")
        return {path.stem: petlift.read_image(path) for path in directory.glob("*.nii")}

    for repeat_index in range(REPEAT_COUNT):
        random_lesions = draw_lesions(LESION_COUNT, brain_mask, grid, rng)
        typed_lesions = [
            (lesion_type, replace(lesion, diameter_mm=diameter_mm, contrast=contrast))
            for lesion, (lesion_type, (diameter_mm, contrast)) in zip(random_lesions, cycle(LESION_TYPES.items()))
        ]
        activity = control_subject.activity.array.copy()
        insert_lesions(activity, grid, tuple(lesion for _, lesion in typed_lesions))
        lesion_subject = replace(control_subject, activity=control_subject.activity.with_array(activity))
        yield (
            typed_lesions,
            load_or_simulate_scans(control_subject, f"{repeat_index}-without"),
            load_or_simulate_scans(lesion_subject, f"{repeat_index}-with"),
        )


def apply_methods(images: dict[str, petlift.Volume], model):
    """Return output minus input for each of `DENOISING_METHODS`, and the false-lesion counts.

    The counts are for the input, each of those methods, and the full-dose scan.
    """
    low_dose, truth = images["low_dose"], images["noise_free"]
    brain_mask = compute_label_mask(images["labels"].array, BRAIN_LABELS)
    estimates = fit_gaussian_filter(low_dose, truth, brain_mask)(low_dose), apply_model(model, low_dose, images["t1"])
    changes = np.array([estimate.array - low_dose.array for estimate in estimates])
    false_lesion_counts = [
        count_false_lesions(image, truth, brain_mask) for image in (low_dose, *estimates, images["full_dose"])
    ]
    return changes, false_lesion_counts


def main(data_directory, work_directory, model_name="default", *subject_numbers):
    model = petlift.load_model(model_name)
    false_lesion_counts = []
    # Each array holds the summed change of each method, and then the summed noise-free activity.
    sums_by_lesion_type = defaultdict(lambda: np.zeros(3))
    sums_by_region = defaultdict(lambda: np.zeros(3))
    for subject_number in subject_numbers or TEST_SUBJECTS:
        scan_pairs = generate_scan_pairs(data_directory, work_directory, int(subject_number))
        for typed_lesions, control_images, lesion_images in scan_pairs:
            control_changes, control_counts = apply_methods(control_images, model)
            lesion_changes, lesion_counts = apply_methods(lesion_images, model)
            false_lesion_counts += [control_counts, lesion_counts]
            truth = control_images["noise_free"]
            contrast_changes = lesion_changes - control_changes
            added_activity = lesion_images["noise_free"].array - truth.array
            for lesion_type, lesion in typed_lesions:
                mask = lesion.compute_mask(truth.grid)
                sums_by_lesion_type[lesion_type] += [*contrast_changes[:, mask].sum(1), added_activity[mask].sum()]
            for label in BRAIN_LABELS:
                mask = control_images["labels"].array == label
                sums_by_region[label.structure_name] += [*control_changes[:, mask].sum(1), truth.array[mask].sum()]
    print_table(
        ("Lesion", *DENOISING_METHODS),
        (
            (lesion_type, *(f"{1 + change / activity:.0%}" for change in changes))
            for lesion_type, (*changes, activity) in sums_by_lesion_type.items()
        ),
    )
    print_table(
        ("Region", *DENOISING_METHODS),
        (
            (region_name, *(f"{change / activity:+.1%}" for change in changes))
            for region_name, (*changes, activity) in sums_by_region.items()
        ),
    )
    print_table(
        ("", "Input", *DENOISING_METHODS, "Full dose"),
        [(f"False lesions in {len(false_lesion_counts)} scans", *np.sum(false_lesion_counts, axis=0))],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
