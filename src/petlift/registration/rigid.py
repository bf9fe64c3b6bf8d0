"""Multi-start, multi-resolution rigid and affine registration."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from petlift.core.arrays import Array, Mask
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.registration.image_alignment import verify_registration
from petlift.registration.itk_backend import ItkImagePair, MetricAndTransform, to_affine_transform, to_matrix_mm
from petlift.registration.optimizer import transform_points
from petlift.runtime.errors import AlignmentError
from petlift.runtime.threads import map_in_threads
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.head_mask import find_largest_component
from petlift.transforms.resampling import downsample_volume, smooth_volume

logger = logging.getLogger(__name__)

_SEARCH_SAMPLE_COUNT = 4_000


@dataclass(frozen=True)
class RegistrationResult:
    """A rigid or affine transform, and the similarity that it reaches."""

    fixed_to_moving: Array
    """The 4 x 4 map from positions in the fixed image to the matching positions in the moving image."""
    similarity: float
    """The correlation, or for two contrasts the mutual information in nats."""

    def transform_volume(self, volume: Volume) -> Volume:
        """Map `volume` from the moving image's coordinates to the fixed image's. Only its affine changes."""
        return replace(volume, affine=np.linalg.inv(self.fixed_to_moving) @ volume.affine)

    def compute_max_displacement_mm(self, mask: Mask, grid: Grid) -> float:
        """Return the largest displacement over every seventh voxel of `mask`, which is on `grid`."""
        points_mm = grid.to_mm(np.argwhere(mask)[::7])
        return float(np.linalg.norm(transform_points(self.fixed_to_moving - np.eye(4), points_mm), axis=1).max())


def register_volumes(
    moving_volume: Volume,
    fixed_volume: Volume,
    *,
    affine: bool,
    has_same_contrast: bool,
    voxel_mm: float = 2.0,
    fixed_is_atlas: bool = False,
) -> RegistrationResult:
    """Register `moving_volume` to `fixed_volume`, over the latter's foreground and a margin around it.

    The coarsest level is rigid and has several starts, because the images may share a frame of reference or be far
    apart, and only one may include the neck. The best start is refined at the finer levels.

    Args:
        moving_volume: The image to transform.
        fixed_volume: The image that defines the target coordinates.
        affine: Refine with 12 degrees of freedom instead of 6.
        has_same_contrast: Maximise the correlation instead of the mutual information.
        voxel_mm: The voxel size of the finest level. The other two have 2 and 4 times this size.
        fixed_is_atlas: Refine without the margin, which would match the edge of a skull-stripped brain with the scalp.
    """
    levels = [ItkImagePair.from_volumes(fixed_volume, moving_volume, factor * voxel_mm) for factor in (4, 2, 1)]
    transform = _select_best_transform(
        lambda initial_transform: levels[0].optimize_transform(initial_transform, has_same_contrast=has_same_contrast),
        levels[0].create_initial_transforms(),
    )
    return _refine_transform(
        levels if fixed_is_atlas else levels[1:],
        transform,
        affine=affine,
        has_same_contrast=has_same_contrast,
        include_margin=not fixed_is_atlas,
    )


def register_to_pet(mr: Volume, pet: Volume, *, affine: bool = False) -> RegistrationResult:
    """Register `mr` to `pet`. Raise `AlignmentError` if the result fails `verify_registration`.

    The coarsest level of `register_volumes` does not resolve the skull, and would match the PET's brain with the MR's
    scalp, so this starts at 4 mm. The starts are the identity, the alignment of the centres of mass, and the alignment
    of the two brain masks. Each is optimised inside the brain, and then with a margin.
    """
    registration = _search_pet_registration(mr, pet, affine=affine)
    return _verify_and_correct(registration, mr, pet, image_names=("The MR", "the PET"), affine=affine)


def register_to_t1(t2: Volume, t1: Volume) -> RegistrationResult:
    """Register another MR contrast rigidly to `t1`. Raise `AlignmentError` if it fails `verify_registration`."""
    registration = register_volumes(t2, t1, affine=False, has_same_contrast=False)
    return _verify_and_correct(registration, t2, t1, image_names=("The T2", "the T1"), affine=False)


def _verify_and_correct(
    registration: RegistrationResult,
    moving_volume: Volume,
    fixed_volume: Volume,
    *,
    image_names: tuple[str, str],
    affine: bool,
) -> RegistrationResult:
    registered_volume = registration.transform_volume(moving_volume)
    correction = verify_registration(registered_volume, fixed_volume, image_names=image_names, affine=affine)
    return replace(registration, fixed_to_moving=registration.fixed_to_moving @ np.linalg.inv(correction))


def _search_pet_registration(mr: Volume, pet: Volume, *, affine: bool) -> RegistrationResult:
    mr, coarse_pet = _normalize_mr(mr), downsample_volume(pet.compute_mean_frame(), 4, apply_smoothing=False)
    search_level, fine_level = (ItkImagePair.from_volumes(pet, mr, voxel_mm) for voxel_mm in (4, 2))
    initial_transforms = search_level.create_initial_transforms()[:2]
    pet_brain = coarse_pet.with_array(np.float32(1) * find_largest_component(compute_foreground_mask(coarse_pet, 0.5)))

    def align_brain_masks(mr_brain: Volume) -> sitk.Transform:
        mask_level = ItkImagePair.from_volumes(pet_brain, mr_brain, 8)
        centering_transform = mask_level.create_initial_transforms()[1]
        return mask_level.optimize_transform(
            centering_transform, has_same_contrast=True, sample_count=_SEARCH_SAMPLE_COUNT
        )[1]

    def optimize_start(initial_transform: sitk.Transform) -> MetricAndTransform:
        _, transform = search_level.optimize_transform(
            initial_transform, has_same_contrast=False, include_margin=False, sample_count=_SEARCH_SAMPLE_COUNT
        )
        return search_level.optimize_transform(transform, has_same_contrast=False, sample_count=_SEARCH_SAMPLE_COUNT)

    brain_transforms = map_in_threads(align_brain_masks, _estimate_brain_masks(mr))
    transform = _select_best_transform(optimize_start, [*initial_transforms, *brain_transforms])
    levels = [search_level, fine_level] if affine else [fine_level]
    return _refine_transform(levels, transform, affine=affine, has_same_contrast=False, include_margin=True)


def _estimate_brain_masks(normalized_mr: Volume) -> Iterator[Volume]:
    """Yield soft brain masks: the largest component of bright tissue that is thicker than a scalp, dilated again."""
    for threshold, min_depth_mm in ((0.6, 6), (0.75, 4)):
        depth_mm = ndimage.distance_transform_edt(normalized_mr.array > threshold, normalized_mr.grid.voxel_mm)
        if (core_mask := depth_mm > min_depth_mm).any():
            soft_mask = smooth_volume(normalized_mr.with_array(np.float32(1) * find_largest_component(core_mask)), 20)
            yield soft_mask.with_array(np.minimum(soft_mask.array, 0.3))


def _normalize_mr(mr: Volume) -> Volume:
    """Remove the bias field, and clip fat to 1.2 times the brain's intensity, or it would blur over the skull."""
    mr = downsample_volume(mr.compute_mean_frame(), 2, apply_smoothing=False)
    array = np.maximum(mr.array, 0)
    head_mask = array >= 0.5 * np.median(array[array >= array.mean()])
    relative_values = array / (np.median(array[head_mask]) or 1)
    local_sums, local_weights = (
        smooth_volume(mr.with_array(head_mask * values), 50).array
        for values in (np.minimum(relative_values, 2), np.float32(1))
    )
    return mr.with_array(np.minimum(relative_values * (local_weights + 0.01) / (local_sums + 0.01), 1.2))


def _select_best_transform(
    optimize_start: Callable[[sitk.Transform], MetricAndTransform], initial_transforms: Sequence[sitk.Transform]
) -> sitk.Transform:
    return max(map_in_threads(optimize_start, initial_transforms), key=lambda result: result[0])[1]


def _refine_transform(
    levels: Sequence[ItkImagePair],
    transform: sitk.Transform,
    *,
    affine: bool,
    has_same_contrast: bool,
    include_margin: bool,
) -> RegistrationResult:
    if affine:
        transform = to_affine_transform(transform)
    for level in levels:
        similarity, transform = level.optimize_transform(
            transform, has_same_contrast=has_same_contrast, include_margin=include_margin
        )
    if similarity < 0:
        raise AlignmentError("The images cannot be registered: they overlap too little. Check that they are a pair.")
    logger.info(
        "%s registration reached a %s of %.3f",
        "Affine" if affine else "Rigid",
        "correlation" if has_same_contrast else "mutual information",
        similarity,
    )
    return RegistrationResult(to_matrix_mm(transform), similarity)
