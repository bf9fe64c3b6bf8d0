"""Attenuation factors from an attenuation map."""

import numpy as np

from petlift.core.array_backend import Device, move_to_device
from petlift.core.arrays import Array, DeviceArray
from petlift.core.hu_conversion import check_mu_map_scale
from petlift.core.sinogram_layout import SinogramLayout
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.operators.acquisition_model import project_attenuation_factors
from petlift.operators.projector import Projector
from petlift.runtime.errors import DataError


def check_mu_map_values(mu_per_cm: Array) -> None:
    """Raise `DataError` for a map that has non-finite voxels, or whose scale is not 1/cm."""
    if non_finite_count := mu_per_cm.size - np.count_nonzero(np.isfinite(mu_per_cm)):
        raise DataError(
            f"The attenuation map has {non_finite_count:,} voxels that are not finite. Set those in air to 0, and fill "
            "those in the body from another map."
        )
    if mu_per_cm.any():
        check_mu_map_scale(mu_per_cm)


def compute_attenuation_factors(
    mu: Volume, layout: SinogramLayout, lor_indices: Array, device: Device = None
) -> DeviceArray:
    """Return `exp(-integral of mu)` for each LOR and plane, from a RAS-aligned map in scanner coordinates."""
    mu_per_cm = mu.to_unit(Unit.PER_CM).array
    check_mu_map_values(mu_per_cm)
    return project_attenuation_factors(Projector(layout, mu.grid, lines=lor_indices), move_to_device(device, mu_per_cm))
