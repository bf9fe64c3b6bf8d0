"""Array types that pass between modules, and small operations on them."""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array = NDArray[Any]
Float32Array = NDArray[np.float32]
DeviceArray: TypeAlias = Union[Array, "torch.Tensor"]
"""A NumPy array, or a PyTorch tensor on any device."""
DeviceArrayT = TypeVar("DeviceArrayT", Array, "torch.Tensor")
Mask = NDArray[np.bool_]
Shape = tuple[int, int, int]
Vector3 = tuple[float, float, float]
BoxSlices = tuple[slice, ...]

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))


def replace_non_finite(array: Array) -> Float32Array:
    """Return `array` with NaN and infinity, which some programs use for the background, replaced by zero."""
    return np.where(np.isfinite(array), array, 0).astype(np.float32, copy=False)


def make_contiguous(array: Array) -> Array:
    """Return `array` in C order. Images from files are in Fortran order; transposing by plane is cache-efficient."""
    if array.ndim < 3 or array.flags.c_contiguous:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for plane_index in range(array.shape[1]):
        result[:, plane_index] = array[:, plane_index].copy("K")
    return result


def compute_bounding_box(mask: Mask, *, margin_voxels: int = 0) -> BoxSlices:
    """Return the smallest box that contains a non-empty `mask`, extended by `margin_voxels` on each side."""
    box = []
    for axis, size in enumerate(mask.shape):
        (indices,) = np.nonzero(mask.any(axis=tuple(index for index in range(mask.ndim) if index != axis)))
        box.append(slice(max(int(indices[0]) - margin_voxels, 0), min(int(indices[-1]) + 1 + margin_voxels, size)))
    return tuple(box)
