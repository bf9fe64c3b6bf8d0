"""Transfer syntaxes, and the decompression of DICOM pixel data."""

import io
import logging
from collections.abc import Mapping

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import pixel_array

from petlift.core.arrays import Array
from petlift.io.dicom.files import FileEntry
from petlift.io.subprocess_reader import run_in_subprocess
from petlift.runtime.errors import FileReadError

logger = logging.getLogger(__name__)

_DECODABLE_SYNTAXES = {
    *uid.UncompressedTransferSyntaxes,
    *uid.RLETransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
}
"""The transfer syntaxes that pydicom decodes by itself or with GDCM."""
_DECOMPRESS_HINT = "Export it uncompressed, or convert it with `gdcmconv --raw`."


def check_pixel_data(image: Dataset, frame_count: int, location: str) -> None:
    """Raise `FileReadError` for an unsupported transfer syntax, and `EOFError` for truncated PixelData."""
    syntax = _get_transfer_syntax(image)
    if syntax == uid.JPEGExtended12Bit and image.BitsStored != 8:
        raise FileReadError(
            f"{location} is compressed as lossy 12-bit JPEG (JPEG Extended), which petlift cannot decode. "
            f"{_DECOMPRESS_HINT}"
        )
    if syntax not in _DECODABLE_SYNTAXES:
        syntax_name = syntax.name if syntax.is_valid else "an invalid UID"
        raise FileReadError(
            f"{location} has a transfer syntax that petlift cannot decode: {syntax_name}. {_DECOMPRESS_HINT}"
        )
    min_byte_count = 1 if syntax.is_compressed else frame_count * image.Rows * image.Columns * image.BitsAllocated // 8
    if len(image.PixelData) < min_byte_count:
        raise EOFError


def decompress_images(images_by_file: Mapping[FileEntry, Dataset]) -> None:
    """Decompress the PixelData of each compressed image in place, in a subprocess that isolates a codec's crash."""
    compressed_files = [file for file, image in images_by_file.items() if _get_transfer_syntax(image).is_compressed]
    if not compressed_files:
        return
    logger.info("Decompressing %d DICOM files", len(compressed_files))
    file_buffers = []
    for file in compressed_files:
        with file.open_stream() as stream:
            file_buffers.append(np.frombuffer(stream.read(), np.uint8))
    for file, stored_values in zip(compressed_files, run_in_subprocess(_decode_pixels, *file_buffers), strict=True):
        set_uncompressed_pixels(images_by_file[file], stored_values)


def set_uncompressed_pixels(image: Dataset, stored_values: Array) -> None:
    """Replace PixelData by `stored_values` in little-endian order, and set the transfer syntax to match."""
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.add_new("PixelData", "OW", stored_values.astype(stored_values.dtype.newbyteorder("<")).tobytes())


def _get_transfer_syntax(image: Dataset) -> uid.UID:
    """Return the transfer syntax, after setting DICOM's default in a file that has no meta information."""
    return image.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value


def _decode_pixels(*file_buffers: Array) -> list[Array]:
    return [pixel_array(pydicom.dcmread(io.BytesIO(buffer.data), force=True)) for buffer in file_buffers]
