"""Accuracy of `segment` beside an affine template fit: `python -m benchmarks.segmentation DATA WORK_DIRECTORY [val]`.

The templates are made from the training heads, and match the tracer. Each cell has the best of their variants.
"""

import sys
from collections import defaultdict
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np

import petlift
from benchmarks.segmentation_scans import iterate_subjects
from benchmarks.timing import measure_median_time_s, measure_process, print_table
from petlift import Unit, Volume
from petlift.metrics.image import compute_dice_coefficient
from petlift.registration.rigid import register_volumes
from petlift.segmentation.classes import SEGMENTATION_LABEL_NAMES, TISSUE_CLASSES, Contrast, convert_numbers_to_classes
from petlift.segmentation.composites import resolve_composites
from petlift.segmentation.contrast import detect_brain_contrast
from petlift.segmentation.label_catalog import LabelCatalog
from petlift.simulation.freesurfer import FREESURFER_NUMBERS
from petlift.simulation.labels import UPTAKE_BQ_PER_ML, Tracer, compute_cortex_mask
from petlift.simulation.segmented_heads import SEGMENTED_HEAD_GRID
from petlift.transforms.resampling import downsample_volume, resample_volume, smooth_volume
from scripts.train_segmentation_model import HEAD_NUMBERS_BY_SPLIT, load_head_variants
from tests.segmentation.scenes import create_whole_body_pet

REGIONS = [[value] for value, name in SEGMENTATION_LABEL_NAMES.items() if "Vent" not in name or "VentralDC" in name]
COMPOSITES = [
    sorted(composite.label_values)
    for composite in resolve_composites(
        LabelCatalog(list(SEGMENTATION_LABEL_NAMES), SEGMENTATION_LABEL_NAMES), ["dementia"]
    )[0]
]
REFERENCE_LABELS = [8, 47]
TISSUE_INTENSITIES = np.float32(
    [0] + [1 if "White" in name else 0.1 if "-Vent" in name else 0.6 for name, *_ in TISSUE_CLASSES[1:]]
)


class TemplateFitter:
    """Two templates in standard space: the majority vote of the training heads, and the first of them alone."""

    def __init__(self, data_directory, work_directory):
        self.heads = np.stack(
            [load_head_variants(number, data_directory, work_directory)[0] for number in HEAD_NUMBERS_BY_SPLIT["train"]]
        )
        self.label_images = [
            vote_labels(FREESURFER_NUMBERS.astype(np.int16)[self.heads]),
            FREESURFER_NUMBERS[self.heads[0]],
        ]
        self.brain_fractions = smooth_volume(Volume(self.label_images[0] > 0, SEGMENTED_HEAD_GRID.affine), 10)
        self.get_template = cache(self.build_template)

    def build_template(self, tracer):
        """Return the mean image of the training heads for `tracer`."""
        is_positive_cortex = (tracer == Tracer.AMYLOID_POSITIVE) & compute_cortex_mask(np.arange(256))
        lookup_table = UPTAKE_BQ_PER_ML[tracer] * (1 + 0.8 * is_positive_cortex)
        mean_image = Volume(sum(lookup_table[labels] for labels in self.heads), SEGMENTED_HEAD_GRID.affine)
        return downsample_volume(mean_image, 2)

    def register_whole_template(self, image, tracer):
        """Return the map from standard space to `image`, fitted over the head in `image`."""
        template = self.get_template(tracer)
        registration = register_volumes(template, image, affine=True, has_same_contrast=True, voxel_mm=2.5)
        return np.linalg.inv(registration.fixed_to_moving)

    def register_stripped_template(self, image, tracer):
        """Return the map from standard space to `image`, fitted over the brain in the template."""
        template = self.get_template(tracer)
        brain = template.with_array(template.array * (resample_volume(self.brain_fractions, template.grid).array > 0.3))
        registration = register_volumes(
            image, brain, affine=True, has_same_contrast=True, voxel_mm=3, fixed_is_atlas=True
        )
        return registration.fixed_to_moving

    def fit_to_pet(self, pet, tracer):
        transforms = [self.register_whole_template(pet, tracer), self.register_stripped_template(pet, tracer)]
        return self.resample_templates(transforms, pet.grid)

    def fit_to_true_labels(self, true_labels):
        """Fit the tissues themselves, because registration to a T1 with a neck and a bias field often fails."""
        template, target = (
            downsample_volume(Volume(TISSUE_INTENSITIES[convert_numbers_to_classes(numbers)[0]], affine), 2)
            for numbers, affine in (
                (self.label_images[0], SEGMENTED_HEAD_GRID.affine),
                (true_labels.array, true_labels.affine),
            )
        )
        registration = register_volumes(template, target, affine=True, has_same_contrast=True, voxel_mm=3)
        return self.resample_templates([np.linalg.inv(registration.fixed_to_moving)], true_labels.grid)

    def resample_templates(self, transforms, grid):
        return [
            resample_volume(Volume(labels, transform @ SEGMENTED_HEAD_GRID.affine, Unit.LABEL), grid)
            for transform, labels in product(transforms, self.label_images)
        ]


def vote_labels(label_stack):
    """Return the most frequent label of each voxel, among those of its most frequent tissue class."""
    brain_mask = label_stack.any(axis=0)
    labels = label_stack[:, brain_mask]
    tissues = convert_numbers_to_classes(labels)[0]
    votes = [20 * (tissues == tissues[index]).sum(0) + (labels == labels[index]).sum(0) for index in range(len(labels))]
    result = np.zeros_like(label_stack[0])
    result[brain_mask] = np.take_along_axis(labels, np.argmax(votes, axis=0)[None], 0)[0]
    return result


def compute_suvr_errors_percent(pet, labels, true_labels, regions):
    """Return the signed error of each region. One that `labels` lack counts as 100%."""

    def compute_suvrs(label_volume):
        values = label_volume.array.ravel()
        counts, sums = (np.bincount(values, weights, minlength=2100) for weights in (None, pet.array.ravel()))
        means = np.array([sums[region].sum() / max(counts[region].sum(), 1) for region in [*regions, REFERENCE_LABELS]])
        return means[:-1] / means[-1]

    true_suvrs = compute_suvrs(true_labels)
    return 100 * (compute_suvrs(labels)[true_suvrs > 0] / true_suvrs[true_suvrs > 0] - 1)


def score_labels(pet, labels, true_labels):
    """Return the mean absolute SUVR errors of regions and composites, and the hippocampal and mean Dice."""
    tissues, true_tissues = (convert_numbers_to_classes(volume.array)[0] for volume in (labels, true_labels))
    return [
        *(
            np.abs(compute_suvr_errors_percent(pet, labels, true_labels, regions)).mean() if pet else np.nan
            for regions in (REGIONS, COMPOSITES)
        ),
        np.mean([compute_dice_coefficient(labels.array == value, true_labels.array == value) for value in (17, 53)]),
        np.mean(
            [
                compute_dice_coefficient(tissues == index, true_tissues == index)
                for index in range(1, len(TISSUE_CLASSES))
            ]
        ),
    ]


def list_conditions(specification):
    """Return the row name and the image name of each scan of a subject that the table includes."""
    tracer_name = specification.tracer.value.removesuffix("-positive")
    suffix = ", severe atrophy" * (specification.atrophy == "severe")
    conditions = [(tracer_name + suffix, "full_dose"), (f"T1{suffix}", "t1")]
    if tracer_name in ("fdg", "amyloid") and not suffix:
        conditions.append((f"{tracer_name}, quarter dose", "low_dose"))
    return conditions


def print_accuracy_table(data_directory, work_directory, split):
    fitter, scores = TemplateFitter(data_directory, work_directory), defaultdict(list)
    for specification, images in iterate_subjects(split, data_directory, work_directory):
        for row_name, image_name in list_conditions(specification):
            image, is_pet = images[image_name], image_name != "t1"
            result = petlift.segment(image)
            true_labels = images["pet_labels" if is_pet else "t1_labels"]
            templates = (
                fitter.fit_to_pet(image, specification.tracer) if is_pet else fitter.fit_to_true_labels(true_labels)
            )
            label_images = [result.labels, *templates]
            scores[row_name].append(
                [[*score_labels(is_pet and image, labels, true_labels), result.confidence] for labels in label_images]
            )
    rows = []
    for row_name, row_scores in sorted(scores.items()):
        own_scores, *template_scores = np.mean(row_scores, axis=0)
        best_scores = [*np.min(template_scores, axis=0)[:2], *np.max(template_scores, axis=0)[2:]]
        cells = [f"{own:.3g} ({best:.3g})" for own, best in zip(own_scores[:4], best_scores, strict=False)]
        worst_error = np.max(row_scores, axis=0)[0, 0]
        rows.append([row_name, len(row_scores), *cells, f"{worst_error:.3g}", f"{own_scores[4]:.2f}"])
    header = ["Image", "Scans", "SUVR error, % (template)", "Composites, %", "Hippocampal Dice", "Mean Dice"]
    print_table([*header, "Worst scan's SUVR error, %", "Confidence"], rows)


def print_contrast_table(data_directory, work_directory, split):
    """Classify each image without its metadata, whole and skull-stripped."""
    expected_contrasts = {"low_dose": Contrast.PET, "t1": Contrast.T1, "t2": Contrast.T2, "flair": Contrast.FLAIR}
    outcomes = defaultdict(list)
    for _, images in iterate_subjects(split, data_directory, work_directory):
        brain_mask = Volume(images["t1_labels"].array > 0, images["t1_labels"].affine)
        for name, expected_contrast in expected_contrasts.items():
            image = Volume(images[name].array, images[name].affine)
            outcomes[name].append(detect_brain_contrast(image) == expected_contrast)
            if name in ("low_dose", "t1"):
                stripped_image = image.with_array(image.array * (resample_volume(brain_mask, image.grid).array > 0.3))
                outcomes[f"{name}, skull-stripped"].append(detect_brain_contrast(stripped_image) == expected_contrast)
    print_table(["Image", "Scans", "Correct"], ([name, len(row), sum(row)] for name, row in outcomes.items()))


def print_speed_table(data_directory, work_directory, split):
    subject_directory = work_directory.resolve() / f"head{HEAD_NUMBERS_BY_SPLIT[split][0]}-0"
    pet = petlift.read_image(subject_directory / "full_dose.nii")
    petlift.write_image(create_whole_body_pet(pet), body_path := subject_directory / "body.nii", overwrite=True)
    paths = {
        "Real brain PET": data_directory.resolve() / "brain-pet/subject.nii.gz",
        "Simulated mMR brain": subject_directory / "full_dose.nii",
        "Simulated T1": subject_directory / "t1.nii",
        "Simulated whole body": body_path,
    }

    def measure_command(*arguments):
        command = [sys.executable, "-m", "petlift", *arguments, "--overwrite"]
        return min(measure_process(command, work_directory) for _ in range(3))

    def generate_rows():
        for name, path in paths.items():
            duration_s, memory_gb = measure_command("segment", path, "-o", "labels.nii.gz")
            function_duration_s = measure_median_time_s(partial(petlift.segment, path), 1)
            # The fastest `denoise` skips its input checks.
            denoise_s = (
                measure_command("denoise", path, "-o", "estimate.nii.gz", "--force")[0] if "T1" not in name else 0
            )
            shape = " x ".join(map(str, petlift.read_image(path).grid.shape))
            yield [name, shape, *(f"{value:.1f}" for value in (duration_s, function_duration_s, memory_gb, denoise_s))]

    print_table(["Image", "Voxels", "Command, s", "Function, s", "Peak memory, GB", "`denoise`, s"], generate_rows())


def main(data_directory, work_directory, split="test"):
    for print_results in (print_accuracy_table, print_contrast_table, print_speed_table):
        print_results(data_directory, work_directory, split)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
