"""Reading a label image as integers."""

import logging
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array
from petlift.core.paths import StrPath
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.io.formats import detect_image_format
from petlift.io.images import load_volume
from petlift.runtime.errors import DataError

logger = logging.getLogger(__name__)

_LABEL_LIMIT = 2**24
"""float32 represents every integer below this."""
_INTEGER_TOLERANCE = 0.01
_FULL_RANGE_STEP_COUNTS = (255, 32_767, 65_535)


def read_labels(source: Volume | StrPath) -> Volume:
    """Return a 3D label image as int32, with NaN as background (0).

    A writer that scales labels to the range of an integer type moves each by up to half a quantization step, which
    is rounded off. A larger deviation from an integer means that the labels were interpolated, and raises `DataError`.
    """
    volume = load_volume(source)
    image_name = "The label image" if isinstance(source, Volume) else str(source)
    if volume.is_dynamic:
        raise DataError(f"{image_name} has {volume.frame_count} frames. Labels must be one 3D image.")
    array = np.where(np.isnan(volume.array), 0, volume.array)
    values = np.unique(array).astype(np.float64)
    labels = np.rint(values)
    if not (labels[0] >= 0 and labels[-1] < _LABEL_LIMIT):
        raise DataError(
            f"{image_name} has values from {values[0]:g} to {values[-1]:g}. Labels must be whole numbers from 0 to "
            f"{_LABEL_LIMIT - 1:,}."
        )
    rounding_errors = np.abs(values - labels)
    if rounding_errors.max() >= _INTEGER_TOLERANCE:
        step = _read_quantization_step(source) or _infer_quantization_step(values)
        if not step < 1:
            raise DataError(
                f"{image_name} is stored with a slope of {step:.3g}, which must be < 1 to distinguish "
                "consecutive labels. Save the original labels as int32."
            )
        if rounding_errors.max() >= step / 2 + _INTEGER_TOLERANCE:
            raise DataError(
                f"{image_name} has the value {values[rounding_errors.argmax()]:g}, and labels must be whole numbers. "
                "If they were interpolated, resample them again by nearest neighbour."
            )
        logger.info("Rounded labels that were stored with a quantization step of %.3g", step)
    if not labels[-1] > 0:
        raise DataError(f"{image_name} is all 0. Labels must be whole numbers, with at least one value > 0.")
    label_array = array if array.dtype.kind in "iu" else np.rint(array)
    return Volume(label_array.astype(np.int32), volume.affine, Unit.LABEL, Modality.OTHER)


def _read_quantization_step(source: Volume | StrPath) -> float:
    """Return the slope that a file applies to its stored integers, or 0 if it states none."""
    if isinstance(source, Volume) or detect_image_format(Path(source)) != "nifti":
        return 0
    from petlift.io.nifti import read_nifti_slope

    return read_nifti_slope(Path(source))


def _infer_quantization_step(values: Array) -> float:
    """Return the step below 1 with which sorted `values` span a whole integer type, or 0 if they do not."""
    for step_count in _FULL_RANGE_STEP_COUNTS:
        step = float(np.ptp(values)) / step_count
        if 0 < step < 1:
            step_indices = (values - values[0]) / step
            if np.abs(step_indices - np.rint(step_indices)).max() < _INTEGER_TOLERANCE:
                return step
    return 0
