"""Simulation of T1- and T2-weighted MR images from tissue labels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Float32Array, Vector3
from petlift.core.grid import Grid
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.simulation.labels import (
    BRAIN_LABELS,
    Label,
    build_label_lookup_table,
    compute_label_mask,
    has_structure_labels,
)
from petlift.simulation.random_fields import draw_log_uniform, draw_smooth_field
from petlift.transforms.separable import create_gaussian_operator, create_resampling_operator

MrWeighting = Literal["t1", "t2"]

# The minimum and maximum water signal of each tissue over common sequences, relative to white matter. Air has no
# signal, and cortical bone almost none. Fat is a separate component, because the chemical shift displaces it.
_WATER_SIGNAL_RANGES = {
    "white": {"t1": (1.0, 1.0), "t2": (1.0, 1.0)},
    "grey": {"t1": (0.5, 0.92), "t2": (1.15, 1.6)},
    "csf": {"t1": (0.05, 0.55), "t2": (2.2, 4.0)},
    "muscle": {"t1": (0.4, 0.95), "t2": (0.3, 0.8)},
    "skin": {"t1": (0.35, 1.1), "t2": (0.4, 1.0)},
    "skull": {"t1": (0.0, 0.12), "t2": (0.0, 0.1)},
    "vessels": {"t1": (0.1, 1.1), "t2": (0.1, 1.2)},
    "around_fat": {"t1": (0.3, 0.5), "t2": (0.2, 0.5)},
    "dura": {"t1": (0.2, 0.8), "t2": (0.3, 0.9)},
    "marrow": {"t1": (0.25, 0.7), "t2": (0.3, 0.8)},
    "eye": {"t1": (0.1, 0.55), "t2": (2.2, 4.0)},
    "mucosa": {"t1": (0.5, 1.0), "t2": (1.2, 2.8)},
    "teeth": {"t1": (0.0, 0.15), "t2": (0.0, 0.15)},
    "cartilage": {"t1": (0.4, 0.9), "t2": (0.6, 1.5)},
    "thin_bone": {"t1": (0.05, 0.35), "t2": (0.05, 0.4)},
    "spinal_cord": {"t1": (0.75, 1.0), "t2": (0.9, 1.2)},
}
_WHITE_MATTER_WEIGHTS = {
    "caudate": 0.1,
    "putamen": 0.3,
    "thalamus": 0.5,
    "pallidum": 0.85,
    "ventral_diencephalon": 0.75,
    "brain_stem": 0.85,
    "choroid_plexus": -0.2,
}
"""The position of a structure's signal between grey matter (0) and white matter (1), which myelin and iron set."""
_ZERO_MARROW_HU = 1450
"""The CT number at which the marrow fraction of bone reaches 0."""


@dataclass(frozen=True, kw_only=True)
class MrSequence:
    """The contrast, resolution and artefacts of an MR acquisition. The defaults describe a typical 3D scan at 1 mm.

    Attributes:
        signal: The water signal by `Label.structure_name`, relative to white matter.
        fat_signal: The signal of fat, relative to white matter.
        fat_shift_mm: The chemical shift displacement of fat.
        voxel_mm: The acquired voxel size.
        blur_mm: The FWHM of the Gaussian PSF.
        bias_field_sd: The standard deviation of the logarithm of the bias field.
        noise_sd: The standard deviation of the noise in the real and imaginary channels, relative to white matter.
    """

    signal: dict[str, float]
    fat_signal: float = 1.8
    fat_shift_mm: Vector3 = (0.0, 0.0, 1.0)
    voxel_mm: Vector3 = (1.0, 1.0, 1.0)
    blur_mm: float = 1.0
    bias_field_sd: float = 0.1
    noise_sd: float = 0.02


def build_default_sequence(weighting: MrWeighting) -> MrSequence:
    """Return a sequence in which each tissue's signal is the midpoint of its range."""
    return MrSequence(
        signal={tissue: float(np.mean(ranges[weighting])) for tissue, ranges in _WATER_SIGNAL_RANGES.items()}
    )


def draw_random_sequence(weighting: MrWeighting, rng: np.random.Generator) -> MrSequence:
    """Draw a sequence from the clinical range for `weighting`, which includes fat suppression and thick slices."""
    voxel_mm, shift_mm = [rng.uniform(0.9, 1.4)] * 3, [0.0] * 3
    if rng.random() < 0.4:
        voxel_mm[rng.choice(3, p=(0.15, 0.1, 0.75))] = rng.uniform(2.5, 6.5)
    shift_mm[rng.integers(3)] = rng.normal(0, 1.2)
    return MrSequence(
        signal={tissue: rng.uniform(*ranges[weighting]) for tissue, ranges in _WATER_SIGNAL_RANGES.items()},
        fat_signal=rng.uniform(0.25, 0.9) if rng.random() < 0.12 else draw_log_uniform(rng, 1.1, 3.2),
        fat_shift_mm=(shift_mm[0], shift_mm[1], shift_mm[2]),
        voxel_mm=(voxel_mm[0], voxel_mm[1], voxel_mm[2]),
        blur_mm=rng.uniform(0.5, 2.4),
        bias_field_sd=rng.uniform(0.03, 0.22),
        noise_sd=draw_log_uniform(rng, 0.005, 0.06),
    )


def draw_signal_lookup_tables(
    sequence: MrSequence, has_structures: bool, rng: np.random.Generator
) -> tuple[Float32Array, Float32Array]:
    """Return one subject's water and fat signals, indexed by label. With `has_structures`, the nuclei differ."""
    water_signals = {tissue: signal * rng.lognormal(0, 0.04) for tissue, signal in sequence.signal.items()}
    if has_structures:
        gray_signal, contrast = water_signals["grey"], water_signals["white"] - water_signals["grey"]
        for name, weight in _WHITE_MATTER_WEIGHTS.items():
            water_signals[name] = gray_signal + contrast * (weight + rng.normal(0, 0.07))
    water_lookup_table = build_label_lookup_table(water_signals)
    fat_lookup_table = sequence.fat_signal * build_label_lookup_table(
        {"grey": 0, "fat": 1, "around_fat": 0.4, "marrow": rng.uniform(0.15, 0.9)}
    )
    return water_lookup_table, fat_lookup_table


def simulate_mr_image(labels: Volume, ct: Volume, sequence: MrSequence, grid: Grid, rng: np.random.Generator) -> Volume:
    """Return a magnitude image with Rician noise, resampled to `grid`. The intensity of white matter is about 1,000."""
    water_lookup_table, fat_lookup_table = draw_signal_lookup_tables(sequence, has_structure_labels(labels.array), rng)
    marrow_indices = np.nonzero(labels.array == Label.MARROW)
    marrow_fractions = np.clip(1 - ct.array[marrow_indices] / _ZERO_MARROW_HU, 0, 1)

    acquisition_grid = _draw_acquisition_grid(sequence, grid, rng)
    signal = np.zeros(acquisition_grid.shape, np.float32)
    for lookup_table, shift_mm in ((water_lookup_table, (0, 0, 0)), (fat_lookup_table, sequence.fat_shift_mm)):
        component_signal, shifted_grid = lookup_table[labels.array], labels.grid.translate_origin(np.array(shift_mm))
        component_signal[marrow_indices] *= marrow_fractions
        signal += create_resampling_operator(shifted_grid, acquisition_grid).compose_operator(
            create_gaussian_operator(shifted_grid, sequence.blur_mm)
        )(component_signal)

    log_texture = _draw_log_texture(labels, acquisition_grid, rng)
    signal *= np.exp(log_texture + sequence.bias_field_sd * draw_smooth_field(acquisition_grid, 80, rng))
    real_noise, imaginary_noise = sequence.noise_sd * rng.standard_normal((2, *acquisition_grid.shape), np.float32)
    magnitude = np.hypot(signal + real_noise, imaginary_noise)
    array = np.rint(1000 * create_resampling_operator(acquisition_grid, grid)(magnitude))
    return Volume(array, grid.affine, modality=Modality.MR, acquisition=Acquisition(scanner_model="simulated MR"))


def _draw_acquisition_grid(sequence: MrSequence, output_grid: Grid, rng: np.random.Generator) -> Grid:
    """Return a grid that covers `output_grid`, with a random sub-voxel offset along each axis where it is coarser."""
    # Voxels finer than those of `output_grid` would only be averaged again.
    voxel_mm = np.maximum(sequence.voxel_mm, output_grid.voxel_mm)
    min_corner_mm, max_corner_mm = output_grid.corners_mm[[0, -1]]
    min_corner_mm = min_corner_mm - (voxel_mm > output_grid.voxel_mm) * rng.uniform(0, voxel_mm)
    return Grid.from_bounds(min_corner_mm, max_corner_mm, tuple(voxel_mm))


def _draw_log_texture(labels: Volume, grid: Grid, rng: np.random.Generator) -> Float32Array:
    """Return the logarithm of a multiplicative tissue texture, whose amplitude in the brain is 20% of that outside."""
    brain_fraction = create_resampling_operator(labels.grid, grid)(compute_label_mask(labels.array, BRAIN_LABELS))
    amplitude = rng.uniform(0.04, 0.16) * (1 - 0.8 * brain_fraction)
    return amplitude * (draw_smooth_field(grid, 4, rng) + draw_smooth_field(grid, 14, rng))
