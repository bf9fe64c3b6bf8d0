"""Simulated dynamic brain scans with known rigid motion, and the residual displacement after a correction."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from petlift import BIOGRAPH_MMR, Acquisition, Grid, Modality, Osem, Unit, Volume, draw_counts, expected_counts
from petlift.core.decay import compute_effective_duration_s, get_half_life_s
from petlift.registration.optimizer import transform_points
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.scenes import build_small_head

FRAME_DURATIONS_S = (10,) * 6 + (30,) * 2 + (60,) * 3 + (150,) * 2 + (300,) * 4 + (600,) * 3
SCANNER_GRID = BIOGRAPH_MMR.grid(128, BIOGRAPH_MMR.bin_mm, BIOGRAPH_MMR.slice_mm)
COARSE_GRID = Grid.create_centered((60, 68, 56), (3.4, 3.4, 3.4))
RADIONUCLIDES = {"fdg": "F18", "reversible": "C11"}

# Each tissue's labels in the built-in head and in SynthSeg's numbering. Other non-zero labels are soft tissue.
_TISSUE_LABELS = {
    "air": ((0,), (0,)),
    "soft_tissue": ((), ()),
    "csf": ((1,), (4, 5, 14, 15, 24, 43, 44, 72, 506)),
    "bone": ((7, 11), (515, 516)),
    "blood": ((8,), (502, 514)),
    "white": ((3,), (2, 7, 16, 28, 41, 46, 60, 77, 85, 512, 530)),
    "cortex": ((2, *range(22, 30)), (3, 42)),
    "hippocampus": ((20, 21), (17, 18, 53, 54)),
    "striatum": ((30, 31), (11, 12, 13, 26, 50, 51, 52, 58)),
    "thalamus": ((32, 33), (10, 49)),
    "cerebellum": ((34, 35), (8, 47)),
}
# K1, k2 and k3 per minute, and the blood volume fraction. The values are plausible, but are not measured.
_KINETICS = {
    "fdg": {
        "soft_tissue": (0.025, 0.15, 0.015, 0.03), "bone": (0.01, 0.15, 0.015, 0.02), "blood": (0, 1, 0, 1),
        "white": (0.045, 0.12, 0.03, 0.025), "cortex": (0.1, 0.13, 0.065, 0.05),
        "hippocampus": (0.09, 0.14, 0.05, 0.05), "striatum": (0.11, 0.13, 0.07, 0.04),
        "thalamus": (0.12, 0.15, 0.06, 0.05), "cerebellum": (0.13, 0.18, 0.05, 0.06),
    },
    "reversible": {
        "soft_tissue": (0.015, 0.06, 0, 0.03), "bone": (0.008, 0.08, 0, 0.02), "blood": (0, 1, 0, 1),
        "white": (0.04, 0.1, 0, 0.025), "cortex": (0.12, 0.27, 0, 0.05), "hippocampus": (0.1, 0.22, 0, 0.05),
        "striatum": (0.13, 0.06, 0, 0.04), "thalamus": (0.14, 0.24, 0, 0.05), "cerebellum": (0.13, 0.33, 0, 0.06),
    },
}  # fmt: skip
_BOLUS_ARRIVAL_S = 16
_PEAK_BRAIN_BQ_PER_ML = 22_000
_NOISE_SCALE = 170.0
"""Matches the noise of `simulate_osem_scan` in late frames, at 6 mm FWHM. Early frames are up to 1.7 times noisier."""


@dataclass(frozen=True)
class DynamicScan:
    scan: Volume
    transforms: np.ndarray
    """The true map from the tissue image's coordinates to those of each frame."""
    brain_points_mm: np.ndarray

    def compute_residuals_mm(self, applied_transforms):
        """Return each frame's mean displacement over the brain, after correction, from the brain in the mean frame."""
        residual_transforms = np.linalg.inv(applied_transforms) @ self.transforms
        points_mm = np.array([transform_points(transform, self.brain_points_mm) for transform in residual_transforms])
        weights = np.maximum(self.scan.array.sum(axis=(0, 1, 2)), 0) * self.scan.acquisition.frame_durations_s
        return np.linalg.norm(points_mm - np.average(points_mm, axis=0, weights=weights), axis=2).mean(axis=1)


def convert_to_tissues(labels, *, is_synthseg):
    """Return the indices into `_TISSUE_LABELS` of a label image, with its brain centred on the origin."""
    lookup_table = np.ones(int(labels.array.max()) + 1000, np.uint8)
    for tissue_index, tissue_labels in enumerate(_TISSUE_LABELS.values()):
        lookup_table[list(tissue_labels[is_synthseg])] = tissue_index
    tissues = Volume(lookup_table[labels.array.astype(int)], labels.affine, Unit.LABEL)
    return replace(tissues, affine=tissues.grid.translate_origin(-_sample_brain_mm(tissues).mean(axis=0)).affine)


@cache
def build_builtin_tissues():
    """Return the tissues of the built-in head at 2 mm, with a superior sagittal sinus and two carotid arteries."""
    tissues = convert_to_tissues(build_small_head()[2], is_synthseg=False)
    x, y, z = tissues.grid.mesh_mm()
    sinus_mask = (np.abs(x) < 5) & (np.hypot(y, z) > 65) & (z > -20) & (tissues.array == _get_tissue_index("csf"))
    carotid_mask = (np.hypot(np.abs(x) - 16, y - 28) < 3) & (z < -28) & (tissues.array > 0)
    return tissues.with_array(np.where(sinus_mask | carotid_mask, _get_tissue_index("blood"), tissues.array))


def create_transform(rotation_degrees=(0, 0, 0), translation_mm=(0, 0, 0)):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", rotation_degrees, degrees=True).as_matrix()
    transform[:3, 3] = translation_mm
    return transform


MOVEMENT = create_transform((4, -2, 4), (5, -6, 6))


def draw_motion(pattern, seed):
    """Return transforms that reach 10 mm and 6 degrees in three `steps` or in a random `walk`, or that are `still`."""
    frame_count = len(FRAME_DURATIONS_S)
    if pattern == "still":
        return np.tile(np.eye(4), (frame_count, 1, 1))
    rng = np.random.default_rng([seed, 2])
    increments = rng.standard_normal((frame_count, 2, 3))
    increments[0] = 0
    if pattern == "steps":
        increments[1 + rng.permutation(frame_count - 1)[3:]] = 0
    poses = increments.cumsum(axis=0)
    poses *= (np.array([6, 10]) / np.linalg.norm(poses, axis=2).max(axis=0))[:, None]
    return np.array([create_transform(*pose) for pose in poses])


def simulate_dynamic_scan(
    tissues, transforms, *, tracer="fdg", dose=1.0, seed=0, grid=SCANNER_GRID, frame_indices=slice(None)
):
    """Simulate the frames with a PSF and the correlated noise of a reconstruction, but without projection."""
    rng, frames = np.random.default_rng(seed), []
    acquisition, curves = _build_acquisition(tracer, frame_indices), _compute_curves(tracer)[frame_indices]
    # The isotropic PSF and the width of a voxel commute with the motion, so the fine image is blurred first.
    fwhm_mm = float(np.hypot(5, 0.68 * grid.voxel_mm[0]))
    timing = zip(acquisition.frame_starts_s, acquisition.frame_durations_s, strict=True)
    for transform, activities, (start_s, duration_s) in zip(transforms, curves, timing, strict=True):
        blurred_activity = smooth_volume(Volume(activities[tissues.array], tissues.affine), fwhm_mm)
        point_grid = Grid(grid.shape, np.linalg.inv(transform) @ grid.affine)
        frame = Volume(_sample_volume(blurred_activity, point_grid), grid.affine)
        exposure_s = dose * compute_effective_duration_s(start_s, duration_s, acquisition.half_life_s)
        frames.append(frame.array + _draw_noise(frame, exposure_s, rng))
    return _assemble_scan(frames, grid, acquisition, tissues, transforms)


@cache
def simulate_late_frames():
    """Return FDG frames of 5, 5, 10 and 10 minutes, in the second of which the head is displaced by `MOVEMENT`."""
    transforms = [np.eye(4), MOVEMENT, np.eye(4), np.eye(4)]
    return simulate_dynamic_scan(build_builtin_tissues(), transforms, grid=COARSE_GRID, frame_indices=slice(15, 19))


def simulate_osem_scan(tissues, transforms, *, tracer="fdg", dose=1.0, seed=0):
    """Project each frame on an mMR, draw Poisson counts, and reconstruct them with OSEM (3 x 21, 2 mm post-filter).

    The attenuation map moves with the head, so the residuals exclude the effect of a mismatched map.
    """
    rng, frames, acquisition = np.random.default_rng(seed), [], _build_acquisition(tracer, slice(None))
    mu_by_tissue = np.float32([{"air": 0, "bone": 0.14}.get(name, 0.096) for name in _TISSUE_LABELS])
    timing = zip(acquisition.frame_starts_s, acquisition.frame_durations_s, strict=True)
    for transform, activities, (start_s, duration_s) in zip(transforms, _compute_curves(tracer), timing, strict=True):
        activity, mu_map = (
            resample_volume(Volume(values[tissues.array], transform @ tissues.affine, unit), SCANNER_GRID)
            for values, unit in ((activities, Unit.BQ_PER_ML), (mu_by_tissue, Unit.PER_CM))
        )
        counts = expected_counts(activity, BIOGRAPH_MMR, mu=mu_map, duration_s=1, half_life_s=acquisition.half_life_s)
        osem = Osem(counts.multiplicative, counts.additive, SCANNER_GRID)
        exposure_s = dose * compute_effective_duration_s(start_s, duration_s, acquisition.half_life_s)
        prompts = draw_counts(counts.prompts, rng, scale=exposure_s)
        frames.append(osem.reconstruct(prompts, iterations=3, fwhm_mm=2, scale=exposure_s).array)
    return _assemble_scan(frames, SCANNER_GRID, acquisition, tissues, transforms)


def _get_tissue_index(name):
    return list(_TISSUE_LABELS).index(name)


def _sample_brain_mm(tissues):
    indices = np.argwhere(tissues.array >= _get_tissue_index("white"))
    return tissues.grid.to_mm(np.random.default_rng(0).choice(indices, 2000))


def _sample_volume(volume, grid):
    return ndimage.affine_transform(volume.array, np.linalg.inv(volume.affine) @ grid.affine, 0, grid.shape, order=1)


def _build_acquisition(tracer, frame_indices):
    durations_s = np.array(FRAME_DURATIONS_S, float)
    return Acquisition(
        radionuclide=RADIONUCLIDES[tracer],
        half_life_s=get_half_life_s(RADIONUCLIDES[tracer]),
        decay_correction="START",
        decay_reference_s=0.0,
        frame_starts_s=tuple((durations_s.cumsum() - durations_s)[frame_indices].tolist()),
        frame_durations_s=tuple(durations_s[frame_indices].tolist()),
    )


@cache
def _compute_curves(tracer):
    """Return the mean activity in Bq/mL by frame and tissue, from a bolus and an irreversible two-tissue model."""
    times_min = np.arange(sum(FRAME_DURATIONS_S)) / 60
    elapsed_min = np.maximum(times_min - _BOLUS_ARRIVAL_S / 60, 0)
    blood = (850 * elapsed_min - 43) * np.exp(-4.1 * elapsed_min)
    blood = np.maximum(blood + 22 * np.exp(-0.12 * elapsed_min) + 21 * np.exp(-0.01 * elapsed_min), 0)
    blood[elapsed_min == 0] = 0.01  # Background counts.
    plasma = blood * (np.exp(-elapsed_min / 40) if tracer == "reversible" else 1)
    curves = []
    for name in _TISSUE_LABELS:
        k1, k2, k3, blood_fraction = _KINETICS[tracer].get(name, (0, 1, 0, 0))
        response = k1 / (k2 + k3) * (k3 + k2 * np.exp(-(k2 + k3) * times_min))
        curves.append(np.convolve(plasma, response)[: len(plasma)] / 60 + blood_fraction * blood)
    starts_s = np.cumsum((0, *FRAME_DURATIONS_S[:-1]))
    means = np.add.reduceat(np.array(curves).T, starts_s) / np.array(FRAME_DURATIONS_S)[:, None]
    return (means * _PEAK_BRAIN_BQ_PER_ML / means[:, _get_tissue_index("white") :].max()).astype(np.float32)


def _draw_noise(frame, exposure_s, rng):
    """Draw ramp-filtered noise whose variance grows with the activity and towards the ends of the axial FOV."""
    (nx, ny, _), (x_mm, y_mm, _) = frame.grid.shape, frame.grid.voxel_mm
    frequencies = np.hypot(fft.fftfreq(nx, x_mm)[:, None], fft.rfftfreq(ny, y_mm))
    amplitudes = np.sqrt(frequencies + 0.01).astype(np.float32)[..., None]
    spectrum = fft.rfft2(rng.standard_normal(frame.grid.shape, np.float32), axes=(0, 1))
    noise = smooth_volume(frame.with_array(fft.irfft2(spectrum * amplitudes, (nx, ny), axes=(0, 1))), 4).array
    z_mm = frame.grid.compute_axis_coordinates_mm(2)
    sensitivities = np.maximum(1 - np.abs(z_mm) / SCANNER_GRID.corners_mm[:, 2].max(), 0.05)
    variances = (frame.array + smooth_volume(frame, 30).array) / (sensitivities * exposure_s * frame.grid.voxel_ml)
    return (_NOISE_SCALE * noise * np.sqrt(np.maximum(variances, 0))).astype(np.float32)


def _assemble_scan(frames, grid, acquisition, tissues, transforms):
    array = np.moveaxis(np.array(frames), 0, 3)
    scan = Volume(array, grid.affine, Unit.BQ_PER_ML, Modality.PET, acquisition)
    return DynamicScan(scan, np.asarray(transforms), _sample_brain_mm(tissues))
