"""Reading of an Interfile image in the dialect of STIR or of Siemens' reconstruction tools."""

import re
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array
from petlift.core.grid import LPS_TO_RAS
from petlift.core.limits import check_image_shape
from petlift.core.position import Position
from petlift.core.units import BQ_PER_ML_FACTORS, Modality, Unit, parse_unit
from petlift.core.validation import build_acquisition
from petlift.core.volume import Volume
from petlift.io.interfile.header import InterfileHeader
from petlift.io.interfile.metadata import extract_siemens_metadata, extract_stir_metadata
from petlift.runtime.errors import FileReadError, MetadataError, wrap_read_errors

_AXES = (1, 2, 3)
_TRANSAXIAL_ORIENTATION = [1, 0, 0, 0, 1, 0]
_EXPORT_HINT = "Export it as DICOM or NIfTI from the program that wrote it."


def read_interfile_image(path: Path) -> Volume:
    """Return the image whose header is at `path`, in patient coordinates. The default patient position is HFS."""
    header = InterfileHeader.from_file(path)
    is_siemens = bool(header.get_text("SMS-MI header name space") or header.get_text("scale factor (mm/pixel) [1]"))
    _check_is_image(header, is_siemens)
    shape = [header.get_integer(f"matrix size [{axis}]") for axis in _AXES]
    frame_count = header.get_integer("number of time frames", 1)
    check_image_shape((*shape, frame_count))
    voxel_mm = _read_voxel_size_mm(header, is_siemens)
    patient_position = header.get_patient_position()
    array = _read_frames(header, shape, frame_count)
    if is_siemens:
        volume = Volume(array, _compute_siemens_affine(header, shape, voxel_mm))
        metadata = extract_siemens_metadata(header)
    else:
        if patient_position not in (None, "HFS", "HFP", "FFS", "FFP"):
            raise MetadataError(
                f"{path} has a patient position that is incomplete, or neither supine nor prone. Set "
                "'patient orientation' to head_in or feet_in, and 'patient rotation' to supine or prone."
            )
        scanner_volume = Volume(array, _compute_stir_affine(header, shape, voxel_mm))
        volume = Position(patient_position or "HFS").to_patient(scanner_volume)
        metadata = extract_stir_metadata(header, frame_count)
    acquisition = build_acquisition(metadata, frame_count)
    if patient_position is None:
        acquisition = acquisition.with_rule("posture", "the position is taken as head first and supine")
    unit = parse_unit(header.get_text("quantification units"))
    modality = (
        Modality.PET if unit in BQ_PER_ML_FACTORS else Modality.OTHER if unit == Unit.PER_CM else Modality.UNKNOWN
    )
    return replace(volume, unit=unit, modality=modality, acquisition=acquisition)


def _check_is_image(header: InterfileHeader, is_siemens: bool) -> None:
    path = header.path
    if "mainheader" in header.get_normalized_text("SMS-MI header name space"):
        raise FileReadError(f"{path} is a main header, which only lists other headers. Pass the *.v.hdr of one frame.")
    axis_labels = [header.get_normalized_text(f"matrix axis label [{axis}]") for axis in _AXES]
    data_type = header.get_normalized_text("PET data type") or header.get_normalized_text("data format")
    if axis_labels != ["x", "y", "z"] and (axis_labels[2] or data_type not in ("", "image")):
        raise FileReadError(
            f"{path} describes a sinogram, list-mode or normalisation data, not an image with the axes x, y and z."
        )
    if header.get_normalized_text("compression") == "on":
        raise FileReadError(f"{path} is compressed. Decompress it first.")
    count_keys = ("number of gates", "number of time windows", "number of image data types")
    if (image_count := max(header.get_integer(key, 1) for key in count_keys)) != 1:
        raise FileReadError(f"{path} contains {image_count} gates or parametric images, not 1. Split it first.")
    has_stir_keys = (
        data_type == "image" or header.get_text("first pixel offset (mm) [1]") or path.suffix.lower() == ".hv"
    )
    is_stir = has_stir_keys and "castor" not in header.get_normalized_text("version of keys")
    if not (is_siemens or is_stir):
        raise FileReadError(
            f"{path} does not specify which side is left, because its Interfile dialect is neither STIR's nor "
            f"Siemens'. {_EXPORT_HINT}"
        )


def _read_voxel_size_mm(header: InterfileHeader, is_siemens: bool) -> Array:
    keys = [f"{'scale' if is_siemens else 'scaling'} factor (mm/pixel) [{axis}]" for axis in _AXES]
    for key in keys:
        if header.get_float(key) <= 0:
            raise header.create_invalid_field_error(key)
    return np.array([header.get_float(key) for key in keys])


def _read_frames(header: InterfileHeader, shape: list[int], frame_count: int) -> Array:
    """Return the rescaled values, with the axes (x, y, z, frame)."""
    dtype, data_path = header.get_dtype(), header.find_data_file()
    frame_byte_count = prod(shape) * dtype.itemsize
    offsets, next_offset = [], header.get_integer("data offset in bytes", 0)
    for frame_number in range(1, frame_count + 1):
        offsets.append(header.get_integer(f"data offset in bytes [{frame_number}]", next_offset))
        next_offset = offsets[-1] + frame_byte_count
    expected_byte_count, file_byte_count = max(offsets) + frame_byte_count, data_path.stat().st_size
    if not (min(offsets) >= 0 and expected_byte_count == file_byte_count >= frame_count * frame_byte_count):
        raise header.create_data_size_error(file_byte_count, expected_byte_count)
    with wrap_read_errors(f"the data of {header.path}"):
        array = np.empty((frame_count, *shape[::-1]), np.float32)
        for frame_number, (values, offset) in enumerate(zip(array, offsets, strict=True), 1):
            stored_values = np.fromfile(data_path, dtype, values.size, offset=offset).reshape(values.shape)
            slopes = _get_slopes(header, frame_number)
            values[:] = stored_values * slopes[:, None, None] + header.get_float("image intercept", 0)
    return array.T


def _get_slopes(header: InterfileHeader, frame_number: int) -> Array:
    """Return one slope for the frame, or one per plane. STIR repeats a common slope as 'quantification units'."""
    for key in (f"image scaling factor [{frame_number}]", "image scaling factor", "image slope"):
        if header.get_text(key) and (slopes := header.get_floats(key)) != [1]:
            return np.array(slopes)
    is_numeric = re.fullmatch(r"[\d.]+([eE][+-]?\d+)?", header.get_text("quantification units"))
    return np.array([header.get_float("quantification units", 1) if is_numeric else 1.0])


def _compute_stir_affine(header: InterfileHeader, shape: list[int], voxel_mm: Array) -> Array:
    """Return the affine to scanner coordinates, whose y axis points up. STIR's points down."""
    default_origin_mm = np.array([-(shape[0] // 2), -(shape[1] // 2), 0]) * voxel_mm
    affine = np.diag([*voxel_mm, 1.0])
    affine[:3, 3] = [
        header.get_float(f"first pixel offset (mm) [{axis}]", default_origin_mm[axis - 1]) for axis in _AXES
    ]
    return np.diag([1, -1, 1, 1]) @ affine


def _compute_siemens_affine(header: InterfileHeader, shape: list[int], voxel_mm: Array) -> Array:
    """Return the affine to RAS. The voxel axes point left, posterior and inferior for either direction of the bed."""
    is_transaxial = (
        not header.get_text("image orientation") or header.get_floats("image orientation") == _TRANSAXIAL_ORIENTATION
    )
    if not (is_transaxial and header.get_patient_position() in (None, "HFS")):
        raise MetadataError(
            f"{header.path} is a Siemens image that is not transaxial, head first and supine, so the order of its "
            f"planes is unknown. {_EXPORT_HINT}"
        )
    if header.get_text("image info [1]"):  # Per plane: the index, z, x and y, followed by statistics.
        _, first_z_mm, x_mm, y_mm = header.get_floats("image info [1]", count=4)
        z_mm = max(first_z_mm, header.get_floats(f"image info [{shape[2]}]", count=4)[1])
    else:
        x_mm, y_mm = (
            -shape[i] / 2 * voxel_mm[i] - header.get_float(f"gantry offset (mm) [{i + 1}]", 0) for i in (0, 1)
        )
        bed_start_mm = header.get_float("start horizontal bed position (mm)", 0)
        is_ascending = header.get_float("end horizontal bed position (mm)", bed_start_mm) > bed_start_mm
        y_mm -= header.get_float("start vertical bed position (mm)", 0)
        z_mm = bed_start_mm + is_ascending * (shape[2] - 1) * voxel_mm[2]
    lps_affine = np.diag([*voxel_mm * (1, 1, -1), 1.0])
    lps_affine[:3, 3] = x_mm, y_mm, z_mm
    return LPS_TO_RAS @ lps_affine
