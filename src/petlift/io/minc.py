"""Reading MINC 1 and 2 images."""

from pathlib import Path

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array
from petlift.core.limits import check_image_shape
from petlift.core.quantities import CM_PER_UNIT, SECONDS_PER_UNIT, get_unit_factor
from petlift.core.validation import HeaderMetadata, build_acquisition
from petlift.core.volume import Volume
from petlift.io.minc_file import MincVariable, open_minc
from petlift.runtime.errors import FileReadError, wrap_read_errors

_SPATIAL_DIMENSIONS = ("xspace", "yspace", "zspace")
_DEFAULT_VARIABLE = MincVariable(np.zeros(()), (), {})

MincVariables = dict[str, MincVariable]


def read_minc(path: Path) -> Volume:
    """Read an image with the spatial axes in file order, followed by the time axis."""
    with wrap_read_errors(str(path)), open_minc(path) as variables:
        image = variables["image"]
        sizes = dict(zip(image.dimensions, image.data.shape, strict=True))
        spatial_names = [name for name in sizes if name in _SPATIAL_DIMENSIONS]
        has_extra_dimension = any(size != 1 for name, size in sizes.items() if name not in (*spatial_names, "time"))
        if len(spatial_names) != 3 or has_extra_dimension:
            raise FileReadError(
                f"{path} must have the dimensions xspace, yspace and zspace, and no other except time, "
                f"got {len(spatial_names)} spatial dimensions in the shape {image.data.shape}."
            )
        frame_count = sizes.get("time", 1)
        check_image_shape(shape := (*(sizes[name] for name in spatial_names), frame_count))
        axes = [image.dimensions.index(name) for name in spatial_names]
        array = np.moveaxis(_read_real_values(variables), axes, (0, 1, 2)).reshape(shape)
        affine = np.eye(4)
        for axis, name in enumerate(spatial_names):
            variable = variables.get(name, _DEFAULT_VARIABLE)
            direction_cosines = np.array(
                variable.attributes.get("direction_cosines", np.eye(3)[_SPATIAL_DIMENSIONS.index(name)])
            )
            start_mm, step_mm = _read_sampling_mm(variable, f"The {name} dimension of {path}")
            affine[:3, axis] = direction_cosines * step_mm
            affine[:3, 3] += direction_cosines * start_mm
        return Volume(array, affine, acquisition=_read_frame_times(variables, frame_count))


def _read_real_values(variables: MincVariables) -> Array:
    """Map stored integers from their valid range to each slice's real range. A value outside it is missing (NaN)."""
    image = variables["image"]
    stored_values = np.asarray(image.data)
    if stored_values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = stored_values.astype(np.float32)
        values[values <= np.finfo(np.float32).min] = np.nan  # The MINC tools write this for an illegal value.
        return values
    if isinstance(image.data, np.ndarray):  # netCDF has only signed types.
        is_unsigned = image.get_text("signtype", "unsigned" if stored_values.itemsize == 1 else "signed") == "unsigned"
        stored_values = stored_values.view(f">{'u' if is_unsigned else 'i'}{stored_values.itemsize}")
    dtype_limits, attributes = np.iinfo(stored_values.dtype), image.attributes
    default_range = attributes.get("valid_min", dtype_limits.min), attributes.get("valid_max", dtype_limits.max)
    valid_min, valid_max = sorted(map(float, attributes.get("valid_range", default_range)))
    values = stored_values.astype(np.result_type(stored_values.dtype, np.float32))
    if "image-max" in variables:
        real_min, real_max = (_broadcast_to_image(variables[name], image) for name in ("image-min", "image-max"))
        values -= valid_min
        values *= (real_max - real_min) / (valid_max - valid_min or 1)
        values += real_min
    values[(stored_values < valid_min) | (stored_values > valid_max)] = np.nan
    return values.astype(np.float32, copy=False)


def _broadcast_to_image(variable: MincVariable, image: MincVariable) -> Array:
    axes = [image.dimensions.index(name) for name in variable.dimensions]
    if variable.data.shape != tuple(image.data.shape[axis] for axis in axes):
        raise ValueError("The scaling variable does not have the shape of its dimensions.")
    broadcast_axes = [axis for axis in range(len(image.dimensions)) if axis not in axes]
    return np.expand_dims(np.asarray(variable.data, float).transpose(np.argsort(axes)), broadcast_axes)


def _read_sampling_mm(variable: MincVariable, description: str) -> tuple[float, float]:
    """Return the first coordinate and the step of a spatial dimension."""
    cm_per_unit = get_unit_factor(variable.get_text("units") or "mm", CM_PER_UNIT)
    if cm_per_unit is None:
        raise FileReadError(f"{description} has an unknown unit. Set its 'units' attribute to mm, cm or m.")
    start_coordinate, step = variable.attributes.get("start", 0.0), variable.attributes.get("step", 1.0)
    if variable.get_text("spacing") == "irregular" and variable.data.size > 1:
        check_image_shape((variable.data.size, 1, 1))
        start_coordinate, step = variable.data[0], (steps := np.diff(variable.data)).mean()
        if not np.allclose(steps, step, rtol=1e-3):
            raise FileReadError(
                f"{description} is unevenly spaced, with steps from {steps.min():g} to {steps.max():g}. "
                "Resample it with mincresample."
            )
    return 10 * cm_per_unit * np.asarray(start_coordinate).item(), 10 * cm_per_unit * np.asarray(step).item()


def _read_frame_times(variables: MincVariables, frame_count: int) -> Acquisition:
    """Return the frame times that the file states. A step of 1 with no width is a converter's placeholder."""
    time_variable, width_variable = (
        variables.get("time", _DEFAULT_VARIABLE),
        variables.get("time-width", _DEFAULT_VARIABLE),
    )
    seconds_per_unit = get_unit_factor(time_variable.get_text("units") or "s", SECONDS_PER_UNIT)
    frame_starts = frame_durations = np.zeros(0)
    if width_variable.data.shape == (frame_count,):
        frame_durations = np.asarray(width_variable.data, float)
    elif "width" in width_variable.attributes:
        frame_durations = np.full(frame_count, width_variable.attributes["width"], float)
    if time_variable.data.shape == (frame_count,) and time_variable.get_text("spacing") != "regular":
        frame_starts = np.asarray(time_variable.data, float)
    elif "step" in time_variable.attributes and (time_variable.attributes["step"] != 1 or frame_durations.size):
        frame_starts = time_variable.attributes.get("start", 0.0) + time_variable.attributes["step"] * np.arange(
            frame_count, dtype=float
        )
    if width_fraction := {"centre": 0.5, "end": 1.0}.get(time_variable.get_text("alignment")):
        frame_starts = (
            frame_starts - width_fraction * frame_durations
            if frame_starts.size == frame_durations.size
            else np.zeros(0)
        )
    if seconds_per_unit is None:
        return Acquisition()
    metadata = HeaderMetadata(
        frame_starts_s=(frame_starts * seconds_per_unit).tolist(),
        frame_durations_s=(frame_durations * seconds_per_unit).tolist(),
    )
    return build_acquisition(metadata, frame_count)
