"""Full-reference image quality metrics, over the voxels of a mask that are finite in both images."""

import numpy as np

from petlift.core.arrays import Array, Mask, compute_bounding_box
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError


def _extract_valid_values(image: Volume, reference: Volume, mask: Mask) -> tuple[Array, Array]:
    if not image.grid.has_same_geometry(reference.grid):
        raise DataError(
            f"The image and its reference are on different grids, of shapes {image.grid.shape} and "
            f"{reference.grid.shape}. Resample one onto the grid of the other."
        )
    if mask.shape != image.grid.shape:
        raise DataError(f"The mask must be on the image's grid, with the shape {image.grid.shape}, got {mask.shape}.")
    if not mask.any():
        raise DataError("The mask is empty. It must contain at least one voxel.")
    mask = mask.astype(bool)
    values = image.to_unit(reference.unit).array[mask].astype(np.float64)
    reference_values = reference.array[mask].astype(np.float64)
    valid_mask = np.isfinite(values) & np.isfinite(reference_values)
    if not valid_mask.any():
        raise DataError("Every voxel in the mask is NaN in the image or in its reference.")
    return (values, reference_values) if valid_mask.all() else (values[valid_mask], reference_values[valid_mask])


def nmse(image: Volume, reference: Volume, mask: Mask) -> float:
    """Compute the normalised mean squared error (Wang et al. 2018, equation 6).

    Args:
        image: The image to evaluate. It is converted to the unit of `reference`.
        reference: The ground truth, on the same grid.
        mask: The voxels to include. Voxels that are not finite in both images are excluded.

    Returns:
        `|reference - image|^2 / |reference|^2`.

    Raises:
        DataError: The grids or shapes differ, or `mask` contains no valid voxel.
        MetadataError: The units differ by more than a constant factor.
    """
    values, reference_values = _extract_valid_values(image, reference, mask)
    return float(np.sum((reference_values - values) ** 2) / np.sum(reference_values**2))


def psnr_db(image: Volume, reference: Volume, mask: Mask, *, joint_range: bool = False) -> float:
    """Compute the peak signal-to-noise ratio (Wang et al. 2018, equation 5).

    Args:
        image: The image to evaluate. It is converted to the unit of `reference`.
        reference: The ground truth, on the same grid.
        mask: The voxels to include. Voxels that are not finite in both images are excluded.
        joint_range: Take R as the larger of the two images' ranges, as the paper prints it. Noise then increases R.

    Returns:
        `10 log10(R^2 / mean squared error)`, where R is the range of `reference` in `mask`.

    Raises:
        DataError: The grids or shapes differ, or `mask` contains no valid voxel.
        MetadataError: The units differ by more than a constant factor.
    """
    values, reference_values = _extract_valid_values(image, reference, mask)
    data_range = max(np.ptp(reference_values), np.ptp(values) if joint_range else 0)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(data_range**2 / np.mean((reference_values - values) ** 2)))


def bias(image: Volume, reference: Volume, mask: Mask) -> float:
    """Compute the relative error of the mean.

    Args:
        image: The image to evaluate. It is converted to the unit of `reference`.
        reference: The ground truth, on the same grid.
        mask: The voxels to include. Voxels that are not finite in both images are excluded.

    Returns:
        `mean(image) / mean(reference) - 1`, so 0.01 is an overestimate of 1%.

    Raises:
        DataError: The grids or shapes differ, or `mask` contains no valid voxel.
        MetadataError: The units differ by more than a constant factor.
    """
    values, reference_values = _extract_valid_values(image, reference, mask)
    return float(values.mean() / reference_values.mean() - 1)


def compute_mean_absolute_error(image: Volume, reference: Volume, mask: Mask) -> float:
    values, reference_values = _extract_valid_values(image, reference, mask)
    return float(np.abs(values - reference_values).mean())


def compute_dice_coefficient(first_mask: Mask, second_mask: Mask) -> float:
    return 2 * int((first_mask & second_mask).sum()) / max(int(first_mask.sum() + second_mask.sum()), 1)


def ssim(image: Volume, reference: Volume, mask: Mask) -> float:
    """Compute the structural similarity index (Wang et al. 2004).

    Args:
        image: The image to evaluate. It is converted to the unit of `reference`.
        reference: The ground truth, on the same grid.
        mask: The voxels to include. Voxels that are not finite in both images are excluded.

    Returns:
        The mean SSIM in `mask`, with the range of `reference` in `mask` as the data range.

    Raises:
        DataError: The grids or shapes differ, or `mask` contains no valid voxel.
        MetadataError: The units differ by more than a constant factor.
    """
    from scipy import ndimage
    from skimage.metrics import structural_similarity

    _, reference_values = _extract_valid_values(image, reference, mask)
    box = compute_bounding_box(mask, margin_voxels=5)
    arrays = [volume.array[box] for volume in (image.to_unit(reference.unit), reference)]
    if not (valid_mask := np.isfinite(arrays[0]) & np.isfinite(arrays[1])).all():
        # Windows next to NaN voxels need values there, and nearest-neighbour filling adds no edge.
        nearest_indices = tuple(
            ndimage.distance_transform_edt(~valid_mask, return_distances=False, return_indices=True)
        )
        arrays = [array[nearest_indices] for array in arrays]
    _, ssim_map = structural_similarity(
        *arrays,
        data_range=np.ptp(reference_values),
        gaussian_weights=True,
        win_size=3,
        use_sample_covariance=False,
        full=True,
    )
    return float(ssim_map[mask[box].astype(bool) & valid_mask].mean())
