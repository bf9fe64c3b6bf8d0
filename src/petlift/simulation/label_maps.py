"""Source anatomies from label maps in BrainWeb's or FreeSurfer's numbering."""

import logging
from dataclasses import replace

import numpy as np

from petlift.core.arrays import Array
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.simulation.freesurfer import convert_freesurfer_numbers
from petlift.simulation.head_repair import repair_head
from petlift.simulation.heads import (
    STANDARD_GRID,
    SourceAnatomy,
    add_skull_and_scalp,
    build_head_from_labels,
    iterate_region_masks,
    load_builtin_head,
    round_label_values,
)
from petlift.simulation.labels import BRAIN_LABELS, UNPARCELLATED_CORTEX_LABELS, Label, compute_label_mask, find_labels
from petlift.simulation.parcellation import Parcellation, assign_parcels
from petlift.simulation.standard_space import estimate_standard_transform
from petlift.simulation.structures import CORTEX_REGION_NAMES, SIDES
from petlift.transforms.resampling import resample_volume

logger = logging.getLogger(__name__)

_MIN_BONE_ML = 150


def build_head_from_label_map(volume: Volume, parcellation: Parcellation | None = None) -> SourceAnatomy:
    """Return a source anatomy from a label map in either numbering, or raise `DataError` if it is in neither.

    BrainWeb's labels end at 11, and a FreeSurfer segmentation has labels up to 54 at least, so none is both.
    `parcellation` applies only to a FreeSurfer segmentation without parcels of its own.
    """
    if np.rint(volume.array.max()) <= Label.MARROW:
        return build_head_from_labels(volume)
    numbers = round_label_values(volume).astype(np.int32)
    native_labels = Volume(convert_freesurfer_numbers(numbers), volume.affine, Unit.LABEL).reorient_to_ras()
    standard_to_native = estimate_standard_transform(native_labels)
    standard_labels = replace(native_labels, affine=np.linalg.inv(standard_to_native) @ native_labels.affine)
    if np.sum(native_labels.array == Label.SKULL) * native_labels.grid.voxel_ml > _MIN_BONE_ML:
        segmented_head = repair_head(standard_labels)
        # A view, so that the head receives the sides and the parcels too.
        labels = segmented_head.labels[:, : STANDARD_GRID.shape[1], -STANDARD_GRID.shape[2] :]
    else:
        logger.info("The anatomy has no skull label; adding a skull and scalp")
        segmented_head, labels = None, _enclose_brain(resample_volume(standard_labels, STANDARD_GRID).array)
    _assign_white_matter_sides(labels)
    assign_parcels(labels, parcellation)
    _assign_coarse_regions(labels)
    return SourceAnatomy(
        f"labels-{native_labels.compute_voxel_digest()}",
        labels,
        segmented_head=segmented_head,
        native_scale_factors=np.linalg.norm(standard_to_native[:3, :3], axis=0),
    )


def _enclose_brain(labels: Array) -> Array:
    """Add CSF, a skull and a scalp. The CSF fills at least the standard cranium, so wide fissures do not dent it."""
    cranial_mask = compute_label_mask(load_builtin_head().labels, (*BRAIN_LABELS, Label.CSF))
    return add_skull_and_scalp(np.where(cranial_mask & (labels == Label.AIR), np.uint8(Label.CSF), labels))


def _assign_white_matter_sides(labels: Array) -> None:
    """Split the corpus callosum and the unsided lesions at the midline, in place."""
    sided_labels = np.where(STANDARD_GRID.mesh_mm()[0] < 0, *find_labels("cerebral_white_matter")).astype(np.uint8)
    np.copyto(labels, sided_labels, where=labels == Label.WHITE)


def _assign_coarse_regions(labels: Array) -> None:
    """Give the cortex without a parcel the regions of the built-in head, in place."""
    cortex_masks = [labels == label for label in UNPARCELLATED_CORTEX_LABELS]
    for region_name, region_mask in iterate_region_masks(map(str.upper, CORTEX_REGION_NAMES)):
        for side, cortex_mask in zip(SIDES, cortex_masks, strict=True):
            labels[region_mask & cortex_mask] = Label[f"{side.upper()}_{region_name}"]
