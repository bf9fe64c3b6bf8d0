"""Simulated scans with true FreeSurfer labels, from projection and reconstruction, which training never uses."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from petlift import Grid, Protocol, read_image, write_image
from petlift.io.labels import read_labels
from petlift.simulation.freesurfer import FREESURFER_NUMBERS
from petlift.simulation.labels import Tracer
from petlift.simulation.mr import draw_random_sequence, simulate_mr_image
from petlift.simulation.protocol import draw_random_protocol
from petlift.simulation.scans import simulate_scans
from petlift.simulation.subjects import draw_subject
from scripts.train_segmentation_model import HEAD_NUMBERS_BY_SPLIT, load_source_anatomy


class SubjectSpecification(NamedTuple):
    tracer: Tracer
    has_random_protocol: bool
    atrophy: str = ""


SPECIFICATIONS = [
    SubjectSpecification(Tracer.FDG, False),
    SubjectSpecification(Tracer.FDG, True, "mild"),
    SubjectSpecification(Tracer.AMYLOID, True),
    SubjectSpecification(Tracer.AMYLOID_POSITIVE, False, "mild"),
    SubjectSpecification(Tracer.FDG, True),
    SubjectSpecification(Tracer.FDG, True, "severe"),
    SubjectSpecification(Tracer.AMYLOID, False),
    SubjectSpecification(Tracer.AMYLOID_POSITIVE, True),
    SubjectSpecification(Tracer.TAU, True, "mild"),
    SubjectSpecification(Tracer.DOPAMINERGIC, True),
    SubjectSpecification(Tracer.AMINO_ACID, True),
]
SPECIFICATION_COUNTS_BY_SPLIT = {"val": 4, "test": len(SPECIFICATIONS)}
IMAGE_NAMES = ("full_dose", "low_dose", "t1", "t2", "flair", "pet_labels", "t1_labels")


def simulate_subject(anatomy, specification, rng):
    subject = draw_subject(
        anatomy,
        rng,
        tracer=specification.tracer,
        has_mci=bool(specification.atrophy),
        has_severe_atrophy=specification.atrophy == "severe",
    )
    protocol = Protocol(dose=0.25, skull_strip=False)
    if specification.has_random_protocol:
        protocol = draw_random_protocol(rng, protocol)
    images = simulate_scans(replace(subject, ct=None), protocol, rng)
    images["t1"] = simulate_mr_image(
        subject.labels, subject.ct, draw_random_sequence("t1", rng), subject.labels.grid, rng
    )
    coarse_grid = Grid.create_centered((140, 170, 120), (1.5, 1.5, 2.0))
    for name in ("t2", "flair"):
        sequence = draw_random_sequence("t2", rng)
        if name == "flair":  # With thick slices, which dilute the contrast between grey and white matter.
            sequence = replace(sequence, signal=sequence.signal | {"csf": 0.15, "eye": 0.15}, voxel_mm=(1, 1, 5.5))
        images[name] = simulate_mr_image(subject.labels, subject.ct, sequence, coarse_grid, rng)
    for name, labels in (("pet_labels", images["labels"]), ("t1_labels", subject.labels)):
        images[name] = labels.with_array(FREESURFER_NUMBERS[labels.array].astype(np.int16))
    return images


def iterate_subjects(split, data_directory, work_directory):
    """Yield the specification and the images of each subject, which are cached in `work_directory`."""
    anatomies = {}
    specifications = enumerate(SPECIFICATIONS[: SPECIFICATION_COUNTS_BY_SPLIT[split]])
    for head_number, (index, specification) in product(HEAD_NUMBERS_BY_SPLIT[split], specifications):
        paths = {name: work_directory / f"head{head_number}-{index}" / f"{name}.nii" for name in IMAGE_NAMES}
        if not all(path.exists() for path in paths.values()):
            if head_number not in anatomies:
                anatomies[head_number] = load_source_anatomy(head_number, data_directory)
            images = simulate_subject(
                anatomies[head_number], specification, np.random.default_rng([head_number, index])
            )
            for name, path in paths.items():
                write_image(images[name], path, overwrite=True)
        yield (
            specification,
            {name: read_labels(path) if name.endswith("labels") else read_image(path) for name, path in paths.items()},
        )
