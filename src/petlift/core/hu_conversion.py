"""Conversion between Hounsfield units and linear attenuation coefficients at 511 keV."""

from dataclasses import replace

import numpy as np

from petlift.core.arrays import Array, DeviceArrayT
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError, MetadataError

WATER_MU_PER_CM = 0.096
AIR_HU = -1000
BONE_THRESHOLD_HU = 300
"""Voxels above this value are classified as bone."""

_SCALE_MESSAGE = (
    f"The attenuation map is not in 1/cm as its unit states: soft tissue must be near {WATER_MU_PER_CM}. Rescale it."
)

# kVp: (slope, intercept, breakpoint in HU) of the bone segment. Carney et al., Med Phys 33(4), 2006.
_BONE_SEGMENTS = {
    80: (3.64e-5, 6.26e-2, 50),
    100: (4.43e-5, 5.44e-2, 52),
    110: (4.92e-5, 4.88e-2, 43),
    120: (5.10e-5, 4.71e-2, 47),
    130: (5.51e-5, 4.24e-2, 37),
    140: (5.64e-5, 4.08e-2, 30),
}
_KVP_RANGE = (70, 150)


def convert_hu_to_mu_per_cm(hu: DeviceArrayT, *, kvp: float = 120) -> DeviceArrayT:
    """Convert an array or a tensor from HU to 1/cm at 511 keV, by Carney's bilinear curve.

    The parameters are interpolated between the published tube voltages, and clamped outside them.
    """
    if not _KVP_RANGE[0] <= kvp <= _KVP_RANGE[1]:
        raise MetadataError(
            f"There is no attenuation curve for {kvp:g} kVp. The tube voltage must be from {_KVP_RANGE[0]} to "
            f"{_KVP_RANGE[1]} kVp."
        )
    parameters = zip(*_BONE_SEGMENTS.values(), strict=True)
    slope, intercept, breakpoint_hu = (float(np.interp(kvp, list(_BONE_SEGMENTS), values)) for values in parameters)
    hu_above_air = (hu - AIR_HU).clip(min=0)
    soft_tissue_mu = WATER_MU_PER_CM / 1000 * hu_above_air
    return soft_tissue_mu + (hu >= breakpoint_hu) * (slope * hu_above_air + intercept - soft_tissue_mu)


def mu_map(ct: Volume, *, kvp: float | None = None) -> Volume:
    """Convert a CT to an attenuation map at 511 keV, by the bilinear curve of Carney et al. 2006.

    The curve is not linear, so convert before resampling.

    Args:
        ct: An image in HU.
        kvp: The tube voltage, from 70 to 150. The default is `ct.acquisition.kvp`, or 120 if that is None.

    Returns:
        The map in 1/cm, on the grid of `ct`.

    Raises:
        MetadataError: `ct` is not in HU, or the tube voltage is out of range.
    """
    kvp = kvp or ct.acquisition.kvp or 120
    array = convert_hu_to_mu_per_cm(ct.to_unit(Unit.HU).array, kvp=kvp)
    acquisition = replace(ct.acquisition, kvp=kvp).with_rule("conversion", _describe_curve(kvp))
    return replace(ct, array=array, unit=Unit.PER_CM, modality=Modality.OTHER, acquisition=acquisition)


def _describe_curve(kvp: float) -> str:
    lower_kvp = max((voltage for voltage in _BONE_SEGMENTS if voltage <= kvp), default=min(_BONE_SEGMENTS))
    upper_kvp = min((voltage for voltage in _BONE_SEGMENTS if voltage >= kvp), default=max(_BONE_SEGMENTS))
    if lower_kvp != upper_kvp:
        return f"Interpolated for {kvp:g} kVp between the {lower_kvp} and {upper_kvp} kVp curves of Carney et al. 2006."
    return f"The {lower_kvp} kVp curve of Carney et al. 2006{f', the nearest to {kvp:g} kVp' * (lower_kvp != kvp)}."


def convert_mu_to_hu_at_120_kvp(mu_per_cm: Array) -> Array:
    """Apply the inverse of the 120 kVp curve."""
    slope, intercept, _ = _BONE_SEGMENTS[120]
    return np.maximum(mu_per_cm * (1000 / WATER_MU_PER_CM), (mu_per_cm - intercept) / slope) + AIR_HU


def check_mu_map_scale(mu_per_cm: Array, message: str = _SCALE_MESSAGE) -> None:
    """Raise `DataError` with `message` if the median attenuation, excluding air and foam, is far from that of water."""
    values = mu_per_cm[mu_per_cm > 0]
    tissue_values = values[values > 0.3 * np.percentile(values, 99)] if values.size else values
    if not (tissue_values.size and 0.065 < np.median(tissue_values) < 0.16):
        raise DataError(message)


def has_ct_values(array: Array) -> bool:
    """Return whether much of a 3D `array` is near the CT number of air. That rejects an image, but sets no unit."""
    subsample = array[::2, ::2, ::2]
    return bool(np.mean(np.abs(subsample - AIR_HU) < 100) > 0.15 and np.mean(subsample) < 0)
