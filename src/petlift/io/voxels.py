"""Reading the voxel data of a nibabel image from a plain or gzipped file."""

from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from isal import igzip

from petlift.core.arrays import Array
from petlift.core.limits import check_image_shape
from petlift.runtime.errors import FileReadError

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage

_MAX_DEFLATE_RATIO = 1032


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def open_image_file(path: Path) -> BufferedIOBase:
    """Open `path` for binary reading. Gzip is decompressed by ISA-L, which is about three times as fast as zlib."""
    return igzip.open(path) if is_gzipped(path) else path.open("rb")


def check_stored_size(path: Path, byte_count: int) -> None:
    """Raise `EOFError` if the file is too small to contain `byte_count` bytes of data."""
    if byte_count > path.stat().st_size * (_MAX_DEFLATE_RATIO if is_gzipped(path) else 1):
        raise EOFError


def read_voxels(image: "SpatialImage", stream: BufferedIOBase, path: Path, dtype: type | None = np.float32) -> Array:
    """Return the voxels of `image`, which reads from `stream`, as an array that is not memory-mapped.

    The header's shape is checked against the file size before any memory is allocated.
    """
    check_image_shape(image.shape)
    stored_dtype = image.get_data_dtype()
    if stored_dtype.kind not in "iuf":
        raise FileReadError(f"{path} must have one real value per voxel, got the RGB or complex type {stored_dtype}.")
    check_stored_size(path, prod(map(int, image.shape)) * stored_dtype.itemsize)
    array: Array = np.asarray(image.dataobj, dtype)
    stream.read(2**20)  # gzip verifies its checksum only at the end of the stream.
    return array if is_gzipped(path) else array.copy("K")
