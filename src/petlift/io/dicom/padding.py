"""Encoding of missing voxels as the PixelPaddingValue, because integer DICOM pixels cannot be NaN."""

from collections.abc import Iterable, Iterator

import numpy as np
from pydicom import Dataset
from pydicom.pixels import pixel_array

from petlift.core.arrays import Array, Mask
from petlift.io.dicom.derived import set_pixels

_PADDING_VALUES = {"PT": -1, "CT": -1024}
"""By modality. Software that ignores PixelPaddingValue displays these as zero activity and as air."""
_EMPTY_SLICE_SLOPE = "1e-12"


def mark_missing_voxels(images: Iterable[Dataset], missing_mask: Mask) -> Iterator[Dataset]:
    """Yield `images` with the padding value in `missing_mask`. A valid voxel with that stored value is incremented.

    Args:
        images: Signed 16-bit slices, ordered by frame and then by position.
        missing_mask: Of shape (x, y, z) or (x, y, z, frame), in the orientation of `images`.
    """
    frame_masks = missing_mask.T.reshape(-1, *missing_mask.shape[2::-1])
    slice_masks = (slice_mask for frame_mask in frame_masks for slice_mask in frame_mask)
    for image, slice_mask in zip(images, slice_masks, strict=True):
        stored_values, padding_value = pixel_array(image), _PADDING_VALUES[image.Modality]
        slope = _EMPTY_SLICE_SLOPE if image.Modality == "PT" and not stored_values.any() else str(image.RescaleSlope)
        valid_values = stored_values + (stored_values == padding_value)
        set_pixels(image, np.where(slice_mask, np.int16(padding_value), valid_values), slope=slope)
        image.add_new("PixelPaddingValue", "SS", padding_value)
        yield image


def restore_missing_voxels(image: Dataset, stored_values: Array, values: Array) -> None:
    """Set `values` to NaN where petlift stored padding. A scanner's padding only marks the outside of its FOV."""
    padding_value = _PADDING_VALUES.get(image.Modality)
    if padding_value is None or image.get("PixelPaddingValue") != padding_value:
        return
    if any(item.get("Manufacturer") == "petlift" for item in image.get("ContributingEquipmentSequence") or ()):
        values[stored_values == padding_value] = np.nan
