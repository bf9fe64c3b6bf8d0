"""Recognition of the contrast of a brain image from its voxels."""

import logging

import numpy as np
import torch

from petlift.core.arrays import Float32Array
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.segmentation.classes import CONTRASTS, MR_CONTRASTS, Contrast
from petlift.segmentation.inputs import (
    CLASSIFIER_Z_RANGE_MM,
    SEGMENTER_GRID,
    compress_dynamic_range,
    compute_standard_input,
)
from petlift.segmentation.localization import locate_brain
from petlift.segmentation.model import load_segmentation_networks

logger = logging.getLogger(__name__)

_SLICE_COUNT = 12


def detect_brain_contrast(image: Volume) -> Contrast | None:
    """Return the contrast of the brain in a finite 3D `image`, or None if it shows no brain."""
    if (location := locate_brain(image)) is None:
        return None
    return classify_contrast(compute_standard_input(image, location.standard_to_image), image.modality)


def classify_contrast(standard_input: Float32Array, modality: Modality) -> Contrast:
    """Return the most probable contrast of those that the header's `modality` permits."""
    if modality == Modality.PET:
        return Contrast.PET
    z_mm = np.linspace(*CLASSIFIER_Z_RANGE_MM, _SLICE_COUNT)
    slice_indices = np.searchsorted(SEGMENTER_GRID.compute_axis_coordinates_mm(2), z_mm)
    slices = np.moveaxis(standard_input[..., slice_indices], 2, 0)
    # A slice outside the FOV has no weight.
    weights = np.mean(slices > compress_dynamic_range(np.array(0.3)), axis=(1, 2)) ** 2 + 1e-9
    slice_probabilities = load_segmentation_networks().classifier(torch.from_numpy(slices)).softmax(1).numpy()
    probabilities = np.average(slice_probabilities, axis=0, weights=weights)
    logger.info("Probabilities of %s: %s", ", ".join(CONTRASTS), probabilities.round(3).tolist())
    if modality == Modality.MR:
        probabilities *= [contrast in MR_CONTRASTS for contrast in CONTRASTS]
    return CONTRASTS[int(probabilities.argmax())]
