"""Alignment checks of two images of the same anatomy, in their header coordinates and after a registration."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.registration.appearance_models import build_intensity_model
from petlift.registration.offset import Offset, measure_fit, measure_offset
from petlift.registration.sampling import CoarseImage, ImageDownsampler
from petlift.runtime.errors import AlignmentError
from petlift.transforms.head_mask import fill_slice_holes

logger = logging.getLogger(__name__)

REALIGN_HINT = "Register the cohort with `petlift prepare` and `realign=True`."
MIN_IMAGE_FIT = 0.05
"""The R squared below which the offset between two images is unreliable."""

_MIN_REGION_ML = 150
"""A smaller object, such as a rodent's head, has too few voxels at the resolution of the checks."""
_INTERIOR_DEPTH_MM = 35
_INTERIOR_BAND_MM = (8, 20)
_MAX_AFFINE_FIT_GAIN = 3.5
"""A subject's own T1 gives up to 3, and a T1 that is 10% too large or too small gives 5 or more."""
_MIN_INTERIOR_FIT = 0.07
"""Simulated heads give 0.19 or more, at any dose and for any tracer. A head on a phantom gives under 0.02."""


def measure_image_offset(image: Volume, scan: Volume) -> Offset:
    """Return the offset of a PET, MR or attenuation `image` from a `scan` of the same anatomy, in any contrast."""
    return _measure_intensity_offset(image, ImageDownsampler(scan))


def check_image_alignment(image: Volume, scan: Volume, *, image_names: tuple[str, str], hint: str) -> None:
    """Raise `AlignmentError`, with `hint` as the correction, if `image` has a significant offset from `scan`."""
    _check_offset(measure_image_offset(image, scan), image_names, hint)


def check_case_alignment(images: Mapping[str, Volume], reference_column: str) -> None:
    """Raise `AlignmentError` if any of a case's `images`, by column, is misaligned with that in `reference_column`."""
    if not (columns := [column for column in images if column != reference_column]):
        return
    reference_downsampler = ImageDownsampler(images[reference_column])
    for column in columns:
        offset = _measure_intensity_offset(images[column], reference_downsampler)
        _check_offset(offset, (column, reference_column), REALIGN_HINT)


def register_image(image: Volume, scan: Volume, *, image_names: tuple[str, str]) -> Offset:
    """Return the offset of `image` from a `scan` of the same contrast. Raise `AlignmentError` if the fit is poor."""
    offset = measure_image_offset(image, scan)
    if not offset.fit >= MIN_IMAGE_FIT:
        raise AlignmentError(
            f"{image_names[0]} cannot be registered to {image_names[1]}: the best fit has an R squared of "
            f"{offset.fit:.0%}, and the minimum is {MIN_IMAGE_FIT:.0%}. Check that both show the same subject."
        )
    return offset


def verify_registration(registered_image: Volume, scan: Volume, *, image_names: tuple[str, str], affine: bool) -> Array:
    """Check that `registered_image`, an image of a head, fits the `scan` to which it was registered.

    The fit is measured inside the head, because the outline of any round object fits a scalp.

    Returns:
        A 4 x 4 correction: the identity, unless the best fit has a significant offset from the registration.

    Raises:
        AlignmentError: The fit is poor, or the registration is rigid and the heads differ in size.
    """
    model = build_intensity_model(registered_image)
    coarse_scan = CoarseImage.from_volume(scan, model.object_points_mm)
    if model.region_mask.sum() * model.grid.voxel_ml < _MIN_REGION_ML:
        logger.info("Registration not verified: the object is smaller than %d mL", _MIN_REGION_ML)
        return np.eye(4)
    offset = measure_offset(model, coarse_scan, affine=affine, is_local=True)
    if offset.is_significant:
        model = build_intensity_model(offset.transform_volume(registered_image))
    padded_mask = np.pad(fill_slice_holes(model.region_mask), 1)
    depth_mm = ndimage.distance_transform_edt(padded_mask, model.grid.voxel_mm)[1:-1, 1:-1, 1:-1]
    interior_model = replace(model, region_mask=depth_mm > _INTERIOR_DEPTH_MM)
    fit = (
        measure_fit(interior_model, coarse_scan, _INTERIOR_BAND_MM)
        or measure_fit(model, coarse_scan, _INTERIOR_BAND_MM)
        or 0
    )
    if not fit >= _MIN_INTERIOR_FIT:
        raise AlignmentError(
            f"{image_names[0]} does not fit {image_names[1]}: after registration, R squared inside the head is "
            f"{fit:.0%}, and the minimum is {_MIN_INTERIOR_FIT:.0%}. Check that both show the same head. Crop a "
            "whole-body scan to the head."
        )
    if not affine:
        check_residual_scale(measure_offset(interior_model, coarse_scan, affine=True, is_local=True), image_names[0])
    return offset.transform if offset.is_significant else np.eye(4)


def check_residual_scale(offset: Offset, image_name: str) -> None:
    """Raise `AlignmentError` if the affine `offset` left by a rigid registration is large, as for a template."""
    scale_factor = float(np.cbrt(np.linalg.det(offset.transform[:3, :3])))
    if offset.is_significant and offset.fit_gain > _MAX_AFFINE_FIT_GAIN:
        raise AlignmentError(
            f"{image_name} differs from the scan in size or shape (scale factor {scale_factor:.2f}), and a rigid "
            f"registration leaves an offset of {offset.distance_mm:.0f} mm. Use this subject's own image. "
            "`petlift regions` can fit a template with `affine=True`."
        )


def _measure_intensity_offset(image: Volume, scan_downsampler: ImageDownsampler) -> Offset:
    model = build_intensity_model(image)
    return measure_offset(model, scan_downsampler.downsample_image(model.object_points_mm))


def _check_offset(offset: Offset, image_names: tuple[str, str], hint: str) -> None:
    if offset.is_significant:
        raise AlignmentError(f"{image_names[0]} is out of alignment with {image_names[1]} by {offset}. {hint}")
