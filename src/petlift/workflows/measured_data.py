"""Reading a scan's prompts and correction sinograms."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlift.core.array_backend import Device, get_array_namespace, move_to_device, to_numpy
from petlift.core.arrays import Array, Float32Array
from petlift.core.paths import StrPath
from petlift.core.sinogram import Sinogram
from petlift.core.volume import Volume
from petlift.corrections.attenuation import compute_attenuation_factors
from petlift.corrections.normalization import find_active_rows, has_summed_ring_pairs
from petlift.corrections.randoms import smooth_delayeds
from petlift.io.interfile.sinograms import SinogramFile
from petlift.runtime.errors import DataError

_MAX_EFFICIENCY_TO_MEDIAN = 1e6


@dataclass(frozen=True, kw_only=True)
class CorrectionFiles:
    """The arguments of `reconstruct` that have these names."""

    multiplicative: StrPath | None
    normalisation: StrPath | None
    additive: StrPath | None
    additive_corrected: bool

    @property
    def has_efficiency_factors(self) -> bool:
        return self.multiplicative is not None or self.normalisation is not None


class MeasuredData:
    """The prompts on the active LORs among `lor_indices`, and their corrections, which broadcast against them.

    `notes` records each assumption that was made for a missing correction.
    """

    def __init__(self, sinogram_file: SinogramFile, correction_files: CorrectionFiles, lor_indices: Array) -> None:
        self._sinogram_file, self._correction_files = sinogram_file, correction_files
        self.notes: dict[str, str] = {}
        prompts = sinogram_file.read(lor_indices)
        if not (min_count := prompts.values.min()) >= 0:
            raise DataError(
                f"{sinogram_file.header.path} has negative or NaN values, with a minimum of {min_count:g}. "
                "Use the prompts, and pass the scatter and randoms as `additive`."
            )
        if not (active_mask := find_active_rows(prompts)).all():
            prompts = Sinogram(prompts.scanner, prompts.lines[active_mask], to_numpy(prompts.values)[active_mask])
        self.prompts = prompts
        self.efficiency, self._additive = self._read_efficiency(), self._read_additive()

    def build_corrections(self, mu: Volume | None, device: Device = None) -> tuple[Sinogram, Sinogram]:
        """Return the multiplicative and additive sinograms, for an attenuation map in scanner coordinates."""
        factors, background = move_to_device(device, self.efficiency), move_to_device(device, self._additive)
        if mu:
            factors = compute_attenuation_factors(mu, self.prompts.scanner, self.prompts.lines, device) * factors
        if self._correction_files.additive_corrected:
            background = background * factors
        multiplicative, additive = (
            self.prompts.with_values(get_array_namespace(values).broadcast_to(values, self.prompts.values.shape))
            for values in (factors, background)
        )
        return multiplicative, additive

    def _read_efficiency(self) -> Array:
        files, sinogram_file = self._correction_files, self._sinogram_file
        efficiency = np.ones(1, np.float32)
        if files.multiplicative is not None:
            efficiency = self._read_correction(files.multiplicative)
            median = np.median(efficiency[::50][efficiency[::50] > 0])
            if not efficiency.max() <= _MAX_EFFICIENCY_TO_MEDIAN * median:
                raise DataError(
                    f"{files.multiplicative} has values up to {efficiency.max():.3g} with a median of {median:.3g}, as "
                    "normalisation factors have in crystal gaps. Pass it as `normalisation`."
                )
        if files.normalisation is not None:
            divisors = self._read_correction(files.normalisation)
            efficiency = np.divide(efficiency, divisors, out=divisors, where=divisors > 0)
        if files.has_efficiency_factors or sinogram_file.calibration:
            return efficiency
        if sinogram_file.layout.is_raw_counts or has_summed_ring_pairs(self.prompts):
            self.notes["efficiency"] = "With no normalisation, all active crystal pairs are assumed equally efficient."
            return sinogram_file.scanner.ring_pair_counts.astype(np.float32)
        return efficiency

    def _read_additive(self) -> Array:
        """Return the scatter and randoms from the given file, or else from a Siemens file's delayeds, or else zero."""
        if self._correction_files.additive is not None:
            return self._read_correction(self._correction_files.additive)
        if not self._sinogram_file.has_scan_data("randoms"):
            return np.zeros(1, np.float32)
        self.notes["additive"] = "The randoms are the file's delayed counts, smoothed. Scatter is not corrected."
        return smooth_delayeds(self._sinogram_file.read(self.prompts.lines, "randoms"))

    def _read_correction(self, path: StrPath) -> Float32Array:
        """Return the values of the sinogram at `path` on the LORs of the prompts."""
        correction_file = SinogramFile.open(Path(path))
        expected, actual = self._sinogram_file.scanner, correction_file.scanner
        expected_shape, actual_shape = (
            (scanner.view_count, scanner.radial_bins, scanner.plane_count) for scanner in (expected, actual)
        )
        if actual_shape != expected_shape or actual.segments != expected.segments:
            raise DataError(
                f"{path} has other views, bins or segments than the prompts: {actual_shape} views, radial bins and "
                f"planes in {len(actual.segments)} segments, against {expected_shape} in {len(expected.segments)}. "
                "Create it from the header of the prompts."
            )
        values = to_numpy(correction_file.read(self.prompts.lines).values)
        if not (values.min() >= 0 and 0 < values.max() < np.inf):
            raise DataError(
                f"{path} must be finite, not negative, and not all 0, "
                f"got values from {values.min():g} to {values.max():g}."
            )
        return values
