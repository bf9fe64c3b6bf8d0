"""The simulated subject of `petlift demo`, and the image metrics of its scans."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from petlift.core.volume import Volume
from petlift.metrics.image import nmse, psnr_db
from petlift.simulation.heads import load_builtin_head
from petlift.simulation.labels import BRAIN_LABELS, Label, compute_label_mask
from petlift.simulation.lesions import Lesion, insert_lesions
from petlift.simulation.subjects import Subject, draw_subject

DEMO_LESION_DIAMETER_MM = 10
DEMO_LESION_CONTRAST = 3

_LESION_OFFSET_MM = (-25, 5, 16)
"""From the centroid of the white matter to the left centrum semiovale."""

DemoScores = dict[tuple[str, str], tuple[float, float]]
"""PSNR in dB and NMSE, by the names of the image and of its reference."""


def draw_demo_subject(rng: np.random.Generator) -> Subject:
    """Return a random variant of the built-in head with one hot lesion."""
    subject = draw_subject(load_builtin_head(), rng)
    assert subject.labels
    grid = subject.labels.grid
    center_mm = grid.to_mm(np.argwhere(subject.labels.array == Label.WHITE).mean(axis=0)) + np.array(_LESION_OFFSET_MM)
    lesions = (Lesion(tuple(center_mm.tolist()), diameter_mm=DEMO_LESION_DIAMETER_MM, contrast=DEMO_LESION_CONTRAST),)
    insert_lesions(subject.activity.array, grid, lesions)
    return replace(subject, lesions=lesions)


def compute_demo_scores(images: Mapping[str, Volume]) -> DemoScores:
    """Compare `low_dose`, `estimate` and `full_dose` with `full_dose` and `noise_free`, in the brain of `labels`."""
    brain_mask = compute_label_mask(images["labels"].array, BRAIN_LABELS)
    return {
        (image_name, reference_name): (
            psnr_db(images[image_name], images[reference_name], brain_mask),
            nmse(images[image_name], images[reference_name], brain_mask),
        )
        for reference_name in ("full_dose", "noise_free")
        for image_name in ("low_dose", "estimate", "full_dose")
        if image_name != reference_name
    }
