"""Limits on input sizes. Readers check them before they allocate memory."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

from petlift.runtime.errors import FileReadError, MetadataError, ResourceError

MAX_VOXEL_COUNT = 2**30
"""Per image, summed over its frames: 4 GiB in float32."""
MAX_FRAME_COUNT = 4096
MAX_AXIS_LENGTH = 8192
VOXEL_SIZE_RANGE_MM = (0.01, 200)
MAX_FILE_COUNT = 250_000
"""Per DICOM directory or zip archive."""
MAX_FILE_BYTES = 2**32
"""Per DICOM file, after decompression."""
MAX_UNZIPPED_BYTES = 2**36
MAX_TEXT_BYTES = 2**26


def check_voxel_count(shape: Sequence[int]) -> None:
    if prod(map(int, shape)) > MAX_VOXEL_COUNT:
        raise ResourceError(
            f"{_describe_shape(shape)} is past the limit of {MAX_VOXEL_COUNT:,}. Crop it or split its frames."
        )


def check_image_shape(shape: Sequence[int]) -> None:
    """Check `shape` against the limits. Axes after (x, y, z) are frame axes."""
    check_voxel_count(shape)
    description = _describe_shape(shape)
    if min(shape, default=0) <= 0:
        raise FileReadError(f"{description} is empty, or its header is damaged. Export it again.")
    if prod(shape[3:]) > MAX_FRAME_COUNT:
        raise ResourceError(f"{description} is past the limit of {MAX_FRAME_COUNT:,} frames. Split it.")
    if max(shape[:3]) > MAX_AXIS_LENGTH:
        raise ResourceError(f"{description} is past the limit of {MAX_AXIS_LENGTH:,} along one side. Crop it.")


def _describe_shape(shape: Sequence[int]) -> str:
    return f"An image of {' x '.join(map(str, shape))} voxels"


def check_voxel_size(voxel_mm: Sequence[float], source: object) -> None:
    min_size_mm, max_size_mm = VOXEL_SIZE_RANGE_MM
    if not (min_size_mm <= min(voxel_mm) and max(voxel_mm) <= max_size_mm):
        raise MetadataError(
            f"{source} has voxels of {' x '.join(f'{size_mm:.3g}' for size_mm in voxel_mm)} mm, past the limits of "
            f"{min_size_mm} and {max_size_mm} mm. Correct the voxel size or its unit in the header."
        )


def check_text_file_size(path: Path) -> Path:
    """Return `path` if the table or JSON file there has at most `MAX_TEXT_BYTES` bytes."""
    if (byte_count := path.stat().st_size) > MAX_TEXT_BYTES:
        raise ResourceError(
            f"{path} has {byte_count:,} bytes, which is past the limit of {MAX_TEXT_BYTES // 2**20} MiB for a text "
            "file. Check the path."
        )
    return path
