"""Reading ECAT 7 images.

nibabel supplies the header layouts. Its own reader is not used, because its affine mirrors the image unless the
header states a head-first position.
"""

from io import BufferedIOBase
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from nibabel.ecat import BLOCK_SIZE, hdr_dtype, subhdr_dtype

from petlift.core.acquisition import DecayCorrection
from petlift.core.decay_reference import DecayEvidence, FrameTiming
from petlift.core.grid import Grid
from petlift.core.limits import MAX_FRAME_COUNT, check_image_shape
from petlift.core.quantities import Quantity
from petlift.core.units import Modality, Unit, parse_unit
from petlift.core.validation import HeaderMetadata, build_acquisition
from petlift.core.volume import Volume
from petlift.io.voxels import check_stored_size, open_image_file
from petlift.runtime.errors import FileReadError, ResourceError, wrap_read_errors

_IMAGE_FILE_TYPES = (0, 2, 6, 7, 10)  # 0 is unset.
_DTYPE_BY_CODE = {1: "u1", 2: "<i2", 3: "<i4", 5: "{}f4", 6: "{}i2", 7: "{}i4"}
_HEAD_FIRST_SUPINE = 3
_UNSTATED_POSITIONS = (0, 8)  # 0 also means feet first and prone, but is the value of a field that was never set.
_FRAME_NUMBER_MASK = 0x1FF
_DELETED_STATUSES = (-1, 3)
_CALIBRATED_STATUS = 1
_NORMALIZED_BIT, _ATTENUATION_BITS, _DECAY_BIT = 1, 2 | 4, 512

ByteOrder = Literal["<", ">"]
EcatRecord = dict[str, Any]


def read_ecat(path: Path) -> Volume:
    """Read an image whose axes run to the left, posterior and inferior. The format has no origin, so it is centred."""
    with wrap_read_errors(str(path)), open_image_file(path) as stream:
        block = stream.read(BLOCK_SIZE)
        if not block.startswith(b"MATRIX"):
            raise FileReadError(
                f"{path} is not an ECAT 7 file. If it is Interfile data, put its *.hv or *.v.hdr header in the same "
                "directory."
            )
        byte_order: ByteOrder = ">" if _parse_record(block, hdr_dtype, ">")["sw_version"] < 256 else "<"
        header = _parse_record(block, hdr_dtype, byte_order)
        _check_supported(header, path)
        offsets = _read_frame_offsets(stream, byte_order, path)
        subheaders = [
            _parse_record(_read_bytes(stream, offset, BLOCK_SIZE), subhdr_dtype, byte_order) for offset in offsets
        ]
        shape, voxel_mm = _get_sampling(subheaders[0])
        if any(_get_sampling(subheader) != (shape, voxel_mm) for subheader in subheaders):
            raise FileReadError(f"{path} has frames with different matrix or voxel sizes. Split it by frame.")
        check_image_shape((*shape, len(subheaders)))
        check_stored_size(path, prod(shape) * len(subheaders))
        calibration_factor, unit = _get_calibration(header)
        array = np.empty((len(subheaders), *shape[::-1]), np.float32)
        for frame_array, subheader, offset in zip(array, subheaders, offsets, strict=True):
            if subheader["data_type"] not in _DTYPE_BY_CODE:
                raise FileReadError(
                    f"{path} has the unsupported ECAT data type {subheader['data_type']}, "
                    f"expected one of {list(_DTYPE_BY_CODE)}."
                )
            dtype = np.dtype(_DTYPE_BY_CODE[subheader["data_type"]].format(byte_order))
            stored_values = np.frombuffer(
                _read_bytes(stream, offset + BLOCK_SIZE, frame_array.size * dtype.itemsize), dtype
            )
            frame_array[:] = stored_values.reshape(frame_array.shape) * (subheader["scale_factor"] * calibration_factor)
        acquisition = build_acquisition(_extract_metadata(header, subheaders), len(subheaders))
        if header["patient_orientation"] != _HEAD_FIRST_SUPINE:
            acquisition = acquisition.with_rule("posture", "the position is taken as head first and supine")
        affine = np.diag([-1, -1, -1, 1]) @ Grid.create_centered(shape, voxel_mm).affine
        return Volume(array.T, affine, unit, Modality.PET, acquisition)


def _read_bytes(stream: BufferedIOBase, offset: int, byte_count: int) -> bytes:
    stream.seek(offset)
    if len(content := stream.read(byte_count)) < byte_count:
        raise EOFError
    return content


def _parse_record(block: bytes, dtype: np.dtype[np.void], byte_order: ByteOrder) -> EcatRecord:
    values = np.frombuffer(block, dtype.newbyteorder(byte_order), 1)[0].item()
    decoded_values = (
        value.split(b"\0")[0].decode("latin-1") if isinstance(value, bytes) else value for value in values
    )
    return dict(zip(dtype.names or (), decoded_values, strict=True))


def _check_supported(header: EcatRecord, path: Path) -> None:
    if header["file_type"] not in _IMAGE_FILE_TYPES:
        raise FileReadError(
            f"{path} has the ECAT file type {header['file_type']}, which is not an image. "
            "Use the reconstructed *.v file."
        )
    if header["patient_orientation"] not in (_HEAD_FIRST_SUPINE, *_UNSTATED_POSITIONS):
        raise FileReadError(
            f"{path} has the ECAT patient orientation {header['patient_orientation']}, not {_HEAD_FIRST_SUPINE} (head "
            "first, supine), so it does not define the left-right orientation. Convert it to NIfTI, and verify the "
            "orientation against an anatomical image."
        )


def _read_frame_offsets(stream: BufferedIOBase, byte_order: ByteOrder, path: Path) -> list[int]:
    """Return the byte offset of each frame's subheader, by frame number, from the circular list of directory blocks."""
    matrices: list[tuple[int, int]] = []
    block_number, visited_blocks = 2, set[int]()
    while block_number >= 2 and block_number not in visited_blocks:
        visited_blocks.add(block_number)
        if len(visited_blocks) > MAX_FRAME_COUNT:
            raise ResourceError(f"{path} is past the limit of {MAX_FRAME_COUNT:,} frames. Split it.")
        block = _read_bytes(stream, (block_number - 1) * BLOCK_SIZE, BLOCK_SIZE)
        (_, block_number, _, row_count), *rows = np.frombuffer(block, f"{byte_order}i4").reshape(-1, 4).tolist()
        matrices += [
            (matrix_id, start_block)
            for matrix_id, start_block, _, status in rows[:row_count]
            if status not in _DELETED_STATUSES
        ]
    matrices.sort()
    for (matrix_id, _), (next_id, _) in pairwise(matrices):
        if matrix_id == next_id or matrix_id & ~_FRAME_NUMBER_MASK != next_id & ~_FRAME_NUMBER_MASK:
            raise FileReadError(
                f"{path} has separate matrices for gates, bed positions or planes. Export one ungated, merged volume."
            )
    return [(start_block - 1) * BLOCK_SIZE for _, start_block in matrices]


def _get_sampling(subheader: EcatRecord) -> tuple[tuple[int, int, int], tuple[float, float, float]]:
    """Return the shape, and the voxel size in millimetres."""
    x_mm, y_mm, z_mm = (10 * subheader[f"{axis}_pixel_size"] for axis in "xyz")
    if not min(x_mm, y_mm, z_mm) > 0:
        raise ValueError(f"Pixel sizes must be > 0, got {x_mm}, {y_mm} and {z_mm} mm.")
    return (subheader["x_dimension"], subheader["y_dimension"], subheader["z_dimension"]), (x_mm, y_mm, z_mm)


def _get_calibration(header: EcatRecord) -> tuple[float, Unit]:
    """Return the calibration factor, and the unit of the values after it is applied.

    Programs disagree on whether the factor applies to a file that is not marked as calibrated. It is applied, as in
    dcm2niix and nibabel, and the unit is then unknown.
    """
    factor, status = header["ecat_calibration_factor"], header["calibration_unitS"]
    if not 0 < factor < np.inf:
        return 1.0, Unit.UNKNOWN
    is_reliable = status == _CALIBRATED_STATUS or factor == 1
    return factor, parse_unit(header["data_units"]) if is_reliable else Unit.UNKNOWN


def _extract_metadata(header: EcatRecord, subheaders: list[EcatRecord]) -> HeaderMetadata:
    """Return the metadata, with times relative to the scan start. The time of day is omitted: ECAT has no time zone."""
    timings = [
        FrameTiming(
            subheader["frame_start_time"] / 1000, subheader["frame_duration"] / 1000, subheader["decay_corr_fctr"]
        )
        for subheader in subheaders
    ]
    has_frame_times = all(timing.duration_s for timing in timings)
    has_decay_factors = any(subheader["decay_corr_fctr"] not in (0, 1) for subheader in subheaders)
    correction_flags = subheaders[0]["corrections_applied"]
    has_flags = bool(correction_flags & _NORMALIZED_BIT)  # Offline reconstructions leave the flags at 0.
    decay_correction: DecayCorrection | None = None
    if correction_flags & _DECAY_BIT:
        decay_correction = "START"
    elif has_flags and not has_decay_factors:
        decay_correction = "NONE"
    scan_start_s, dose_start_s = header["scan_start_time"], header["dose_start_time"]
    return HeaderMetadata(
        tracer=header["radiopharmaceutical"],
        radionuclide=header["isotope_name"],
        half_life=[Quantity(header["isotope_halflife"], "s")],
        injected_activity=[Quantity(header["dosage"], "Bq")],  # A value in MBq or mCi is out of range.
        weight=[Quantity(header["patient_weight"])],
        height=[Quantity(header["patient_height"])],
        sex=header["patient_sex"],
        attenuation_corrected=True if correction_flags & _ATTENUATION_BITS else False if has_flags else None,
        frame_starts_s=[timing.start_s for timing in timings if has_frame_times],
        frame_durations_s=[timing.duration_s or 0 for timing in timings if has_frame_times],
        injection_records={"the dose start time": float(dose_start_s - scan_start_s)}
        if scan_start_s and dose_start_s
        else {},
        injection_may_be_default=True,
        decay_correction=decay_correction,
        decay_evidence=[DecayEvidence("the scan start time", 0.0)] if has_decay_factors and has_frame_times else [],
        frame_timings=timings if has_decay_factors and has_frame_times else [],
    )
