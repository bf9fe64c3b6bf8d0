"""Source anatomies: labelled heads in standard space, on a common 1 mm grid."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import distribution
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Float32Array, Mask, replace_non_finite
from petlift.core.grid import Grid
from petlift.core.units import BQ_PER_ML_FACTORS, Modality, Unit
from petlift.core.volume import Volume
from petlift.io.images import read_image
from petlift.runtime.errors import AlignmentError, DataError
from petlift.runtime.threads import map_in_threads
from petlift.simulation.labels import BRAIN_LABELS, UPTAKE_BQ_PER_ML, Label, Tracer, compute_label_mask
from petlift.simulation.segmented_heads import SegmentedHead
from petlift.simulation.surfaces import HeadSurfaces, find_surfaces
from petlift.transforms.resampling import resample_volume
from petlift.transforms.separable import (
    create_gaussian_operator,
    create_interpolation_operator,
    create_rebinning_operator,
)

if TYPE_CHECKING:
    from petlift.registration.label_fusion import Atlas

logger = logging.getLogger(__name__)

STANDARD_GRID = Grid((197, 233, 189), np.array([[1, 0, 0, -98], [0, 1, 0, -134], [0, 0, 1, -72], [0, 0, 0, 1]]))
BRAIN_CENTER_MM = np.array([0.0, -18.0, 8.0])
"""The centre of the brain's bounding box in standard space."""

_REGION_ELLIPSOIDS = {
    "FRONTAL": ((25, 48, 22), (42, 40, 48), 0),
    "OCCIPITAL": ((18, -92, 6), (32, 22, 28), 0),
    "TEMPOROPARIETAL": ((52, -54, 22), (22, 26, 34), 0),
    "PRECUNEUS": ((6, -56, 36), (11, 18, 20), 0),
    "CEREBELLUM": ((22, -62, -42), (36, 31, 24), 0),
    "STRIATUM": ((20, 7, 4), (13, 20, 15), 0),
    "THALAMUS": ((11, -19, 7), (11, 15, 10), 0),
    "HIPPOCAMPUS": ((27, -23, -14), (9, 21, 7), -32),
}
"""Centre and semi-axes in mm, and pitch in degrees (positive raises the anterior end), in the right hemisphere.

A region is the grey matter inside its ellipsoid. Where two overlap, the later entry takes precedence.
"""
_LAYER_LABELS_BY_OUTER_DISTANCE_MM = {
    2: Label.CSF,
    4: Label.SKULL,
    6: Label.MARROW,
    8: Label.SKULL,
    11: Label.FAT,
    14: Label.SKIN,
}
_MIN_BRAIN_EXTENT_MM, _MAX_BRAIN_EXTENT_MM = 70, 220
_MAX_CENTER_OFFSET_MM = 12
"""A brain whose centre is within this distance of `BRAIN_CENTER_MM` is assumed to be in standard space."""
_MAX_LABEL_VALUE = 2**24
_MIN_TEMPLATE_CORRELATION = 0.7
_RELABEL_HINT = "Relabel it as BrainWeb does: 0 air, 1 CSF, 2 grey matter, 3 white matter, 4 to 11 other tissues."


@dataclass(frozen=True)
class SourceAnatomy:
    """A head on `STANDARD_GRID` from which subjects are drawn."""

    name: str
    """A unique identifier. It is never derived from a file name, which could identify a patient."""
    labels: Array
    pet_bq_per_ml: Float32Array | None = None
    """A measured PET image, which replaces the uptake assigned by label."""
    segmented_head: SegmentedHead | None = None
    """A real skull, face and neck, which replace the generated ones."""
    native_scale_factors: Array | None = None
    """The size of the real head along each axis relative to `labels`, if they were scaled to standard space."""

    @cached_property
    def surfaces(self) -> HeadSurfaces:
        return find_surfaces(self.labels, STANDARD_GRID)


@cache
def load_builtin_head() -> SourceAnatomy:
    """Return the ICBM152 tissue maps that nilearn distributes, inside a skull and scalp of uniform thickness."""
    gray_fraction, white_fraction = (array / array.max() for array in map_in_threads(_read_icbm152, ("gm", "wm")))
    brain_mask = np.maximum(gray_fraction, white_fraction) > 1 - gray_fraction - white_fraction
    tissue_labels = np.where(gray_fraction > white_fraction, Label.GREY, Label.WHITE) * brain_mask
    return SourceAnatomy("builtin", _add_region_labels(add_skull_and_scalp(tissue_labels.astype(np.uint8))))


@cache
def load_standard_atlas() -> "Atlas":
    """Return an atlas of the ICBM152 T1 image and the brain labels of the built-in head."""
    from petlift.registration.label_fusion import Atlas

    labels = load_builtin_head().labels
    brain_labels = Volume(labels * compute_label_mask(labels, BRAIN_LABELS), STANDARD_GRID.affine, Unit.LABEL)
    return Atlas(Volume(_read_icbm152("t1"), STANDARD_GRID.affine), brain_labels)


def build_head_from_labels(volume: Volume) -> SourceAnatomy:
    """Return a source anatomy from a label image in BrainWeb's numbering, adding a skull and scalp if it has none."""
    label_volume = _convert_to_tissue_labels(volume)
    offset_mm = BRAIN_CENTER_MM - _locate_brain_center_mm(label_volume)
    if np.linalg.norm(offset_mm) > _MAX_CENTER_OFFSET_MM:
        logger.info("Translating the anatomy by %s mm to standard space", np.round(offset_mm, 1).tolist())
        affine = label_volume.affine.copy()
        affine[:3, 3] += offset_mm
        label_volume = replace(label_volume, affine=affine)
    tissue_labels = resample_volume(label_volume, STANDARD_GRID).array
    if not np.any(tissue_labels == Label.SKULL):
        logger.info("The anatomy has no skull label; adding a skull and scalp")
        tissue_labels = add_skull_and_scalp(tissue_labels)
    return SourceAnatomy(f"labels-{label_volume.compute_voxel_digest()}", _add_region_labels(tissue_labels))


def build_head_from_pet(volume: Volume) -> SourceAnatomy:
    """Return a source anatomy with the built-in head's labels and the activity of a brain PET registered to it."""
    from petlift.registration.rigid import register_volumes

    if volume.modality not in (Modality.PET, Modality.UNKNOWN):
        raise DataError(f"`from_pet` must be a PET image, got modality {volume.modality}.")
    if volume.is_dynamic:
        raise DataError("`from_pet` must be a static image, got a dynamic one. Average its frames first.")
    pet = volume.with_array(np.maximum(replace_non_finite(volume.array), 0))
    labels = load_builtin_head().labels
    typical_activity = UPTAKE_BQ_PER_ML[Tracer.FDG][labels]
    coarse_grid = STANDARD_GRID.bin_voxels(4)
    template = Volume(create_rebinning_operator(STANDARD_GRID, coarse_grid)(typical_activity), coarse_grid.affine)
    registration = register_volumes(pet, template, affine=True, has_same_contrast=True, voxel_mm=3)
    logger.info("Registered the PET to the FDG template: correlation %.2f", registration.similarity)
    if not registration.similarity > _MIN_TEMPLATE_CORRELATION:
        raise AlignmentError(
            f"The correlation of `from_pet` with the FDG brain template must be > {_MIN_TEMPLATE_CORRELATION} after "
            f"registration, got {registration.similarity:.2f}. Use a brain scan with cortical uptake, cropped to the "
            "head."
        )
    activity = resample_volume(registration.transform_volume(pet), STANDARD_GRID).array
    brain_mask = np.isin(labels, BRAIN_LABELS)
    # An image in any other unit is scaled to the template's mean activity in the brain.
    bq_per_ml_factor = BQ_PER_ML_FACTORS.get(pet.unit) or float(
        typical_activity[brain_mask].mean() / activity[brain_mask].mean()
    )
    return SourceAnatomy(
        f"pet-{volume.compute_voxel_digest()}", labels, activity * (labels > 0) * np.float32(bq_per_ml_factor)
    )


def _read_icbm152(image_type: str) -> Array:
    # The file is located through the package metadata, because importing nilearn takes two seconds.
    relative_path = f"nilearn/datasets/data/mni_icbm152_{image_type}_tal_nlin_sym_09a_converted.nii.gz"
    return resample_volume(read_image(str(distribution("nilearn").locate_file(relative_path))), STANDARD_GRID).array


def round_label_values(volume: Volume) -> Array:
    """Return the values of an `anatomy` rounded to integers, or raise `DataError` unless it is a label image."""
    rounded_values = np.rint(volume.array)
    is_integral = np.abs(rounded_values - volume.array).max() < 0.1 and rounded_values.min() >= 0
    if volume.is_dynamic or not (is_integral and rounded_values.max() <= _MAX_LABEL_VALUE):
        raise DataError("`anatomy` must be a 3D image of integer labels >= 0. For a PET image, use `from_pet`.")
    return rounded_values


def _convert_to_tissue_labels(volume: Volume) -> Volume:
    """Return `volume` as `uint8` labels, or raise `DataError` unless its values are BrainWeb's tissue labels."""
    rounded_values = round_label_values(volume)
    if not (max_label := rounded_values.max()) <= Label.MARROW:
        raise DataError(f"The labels of `anatomy` must be <= {Label.MARROW}, got {max_label:g}. {_RELABEL_HINT}")
    return Volume(rounded_values.astype(np.uint8), volume.affine, Unit.LABEL)


def _locate_brain_center_mm(label_volume: Volume) -> Array:
    """Return the centre of the grey matter's bounding box, or raise `DataError` if the brain is implausible."""
    subsampled_labels = label_volume.array[::2, ::2, ::2]
    gray_points_mm, white_points_mm = (
        label_volume.grid.to_mm(2 * np.argwhere(subsampled_labels == label)) for label in (Label.GREY, Label.WHITE)
    )
    has_both_tissues = len(gray_points_mm) > 0 and len(white_points_mm) > 0
    if not (has_both_tissues and white_points_mm.var(axis=0).sum() < gray_points_mm.var(axis=0).sum()):
        raise DataError(
            f"In `anatomy`, label 3 (white matter) must be enclosed by label 2 (grey matter). {_RELABEL_HINT}"
        )
    min_corner_mm, max_corner_mm = np.percentile(gray_points_mm, (0.02, 99.98), axis=0)
    extent_mm = max_corner_mm - min_corner_mm
    if not np.all((extent_mm > _MIN_BRAIN_EXTENT_MM) & (extent_mm < _MAX_BRAIN_EXTENT_MM)):
        raise DataError(
            f"The brain in `anatomy` must measure {_MIN_BRAIN_EXTENT_MM} to {_MAX_BRAIN_EXTENT_MM} mm along each axis, "
            f"got {np.round(extent_mm).tolist()} mm. Correct its voxel size."
        )
    return (min_corner_mm + max_corner_mm) / 2


def add_skull_and_scalp(tissue_labels: Array) -> Array:
    """Return the labels with CSF in the sulci and ventricles, and layers of uniform thickness around the brain."""
    coarse_grid = STANDARD_GRID.bin_voxels(2)
    brain_mask = compute_label_mask(tissue_labels, BRAIN_LABELS)
    brain_fraction = create_rebinning_operator(STANDARD_GRID, coarse_grid)(brain_mask)
    envelope_mask = ndimage.binary_fill_holes(create_gaussian_operator(coarse_grid, 12)(brain_fraction) > 0.3)
    distance_mm = create_interpolation_operator(coarse_grid, STANDARD_GRID)(
        create_gaussian_operator(coarse_grid, 4)(ndimage.distance_transform_edt(~envelope_mask, 2))
    )
    layer_labels = np.array([*_LAYER_LABELS_BY_OUTER_DISTANCE_MM.values(), Label.AIR], np.uint8)
    layer_indices = np.digitize(distance_mm, list(_LAYER_LABELS_BY_OUTER_DISTANCE_MM))
    return np.where(tissue_labels > 0, tissue_labels, layer_labels[layer_indices])


def iterate_region_masks(region_names: Iterable[str]) -> Iterator[tuple[str, Mask]]:
    """Yield each of `region_names` with the mask of its two ellipsoids in `_REGION_ELLIPSOIDS`, on `STANDARD_GRID`.

    An ellipsoid is `((|x| - x0) / a)^2 + (u / b)^2 + (v / c)^2 < 1`, where `(u, v)` is `(y - y0, z - z0)` rotated by
    its pitch.
    """
    x, y, z = STANDARD_GRID.mesh_mm()
    for region_name in region_names:
        (x0, y0, z0), (a, b, c), pitch_degrees = _REGION_ELLIPSOIDS[region_name]
        cosine, sine = np.float32(np.cos(np.radians(pitch_degrees))), np.float32(np.sin(np.radians(pitch_degrees)))
        u, v = (y - y0) * cosine + (z - z0) * sine, (z - z0) * cosine - (y - y0) * sine
        yield region_name, ((np.abs(x) - x0) / a) ** 2 < 1 - (u / b) ** 2 - (v / c) ** 2


def _add_region_labels(tissue_labels: Array) -> Array:
    """Return a copy in which the grey matter inside each of `_REGION_ELLIPSOIDS` has its region's label."""
    labels, gray_matter_mask = tissue_labels.copy(), tissue_labels == Label.GREY
    x = STANDARD_GRID.mesh_mm()[0]
    for region_name, ellipsoid_mask in iterate_region_masks(_REGION_ELLIPSOIDS):
        region_mask = gray_matter_mask & ellipsoid_mask
        labels[region_mask & (x < 0)] = Label[f"LEFT_{region_name}"]
        labels[region_mask & (x >= 0)] = Label[f"RIGHT_{region_name}"]
    return labels
