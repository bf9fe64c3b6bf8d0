"""The PET error from a wrong attenuation map: simulate with the true map, and reconstruct with the wrong one."""

from dataclasses import replace

import numpy as np

from petlift.core.arrays import Array
from petlift.core.scanner import BIOGRAPH_MMR, Scanner
from petlift.core.sinogram import Sinogram
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.corrections.attenuation import compute_attenuation_factors
from petlift.corrections.normalization import compute_plane_efficiency
from petlift.operators.acquisition_model import AcquisitionModel
from petlift.operators.field_of_view import compute_fov_mask, create_fov_projector
from petlift.operators.projector import Projector
from petlift.reconstruction.expectation_maximization import ExpectationMaximization
from petlift.reconstruction.objective import PoissonObjective
from petlift.reconstruction.subsets import OrderedSubsets
from petlift.transforms.separable import create_resampling_operator

_FOV_DIAMETER_MM = 267
_ITERATION_COUNT, _SUBSET_COUNT, _POST_FILTER_FWHM_MM = 3, 21, 2.0


class NoiselessScan:
    """The expected 3D trues of a head with `center_mm` at the isocentre. All grids must be RAS-aligned."""

    def __init__(self, activity: Volume, mu: Volume, center_mm: Array, scanner: Scanner = BIOGRAPH_MMR) -> None:
        self._activity, self._scanner = activity, scanner
        self._grid = scanner.grid(round(_FOV_DIAMETER_MM / scanner.bin_mm))
        # The shift is a whole number of voxels, so that an image with the scanner's sampling is not interpolated.
        offset_mm, voxel_mm = activity.affine[:3, 3] - self._grid.affine[:3, 3], np.array(self._grid.voxel_mm)
        shift_mm = offset_mm + np.rint((center_mm - offset_mm) / voxel_mm) * voxel_mm
        self._patient_grid = self._grid.translate_origin(shift_mm)
        projector = create_fov_projector(scanner, self._grid, psf_fwhm_mm=scanner.resolution_mm)
        self._reconstruction_projector = projector.without_psf()
        image = self._resample_to_scanner(activity).array * compute_fov_mask(self._grid)
        self._prompts = Sinogram(scanner, projector.lines, self._create_model(projector, mu).forward(image))

    def reconstruct_with_mu_map(self, mu: Volume) -> Volume:
        """Return the OSEM image with attenuation correction by `mu`, on the grid of the activity."""
        subsets = OrderedSubsets(self._create_model(self._reconstruction_projector, mu), _SUBSET_COUNT)
        image = ExpectationMaximization().reconstruct(
            PoissonObjective(subsets, self._prompts), iterations=_ITERATION_COUNT, fwhm_mm=_POST_FILTER_FWHM_MM
        )
        resampler = create_resampling_operator(self._patient_grid, self._activity.grid)
        return self._activity.with_array(resampler(image.array))

    def _resample_to_scanner(self, volume: Volume) -> Volume:
        array = create_resampling_operator(volume.grid, self._patient_grid)(volume.array)
        return replace(volume, array=array, affine=self._grid.affine)

    def _create_model(self, projector: Projector, mu: Volume) -> AcquisitionModel[Projector]:
        scanner_mu = self._resample_to_scanner(mu.to_unit(Unit.PER_CM))
        attenuation = compute_attenuation_factors(scanner_mu, self._scanner, projector.lines)
        return AcquisitionModel(projector, attenuation=attenuation, efficiency=compute_plane_efficiency(self._scanner))
