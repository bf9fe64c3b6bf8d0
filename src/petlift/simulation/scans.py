"""Simulation of the PET, MR, CT and ground-truth images of a subject under a protocol."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.array_backend import Device
from petlift.core.arrays import Float32Array, Mask
from petlift.core.decay import FLUORINE_18_HALF_LIFE_S, compute_effective_duration_s
from petlift.core.grid import Grid
from petlift.core.hu_conversion import AIR_HU
from petlift.core.scanner import BIOGRAPH_MMR
from petlift.core.sinogram import Sinogram
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.operators.field_of_view import compute_fov_mask
from petlift.reconstruction.osem import Osem
from petlift.simulation.counts import ExpectedCounts, draw_counts, expected_counts
from petlift.simulation.fbp_noise import compute_fbp_noise
from petlift.simulation.labels import compute_brain_mask
from petlift.simulation.lesions import build_lesion_labels
from petlift.simulation.mr import MrWeighting, build_default_sequence, draw_random_sequence, simulate_mr_image
from petlift.simulation.protocol import Protocol
from petlift.simulation.subjects import Subject
from petlift.simulation.tof_noise import compute_tof_noise_ratio
from petlift.transforms.resampling import resample_volume
from petlift.transforms.separable import (
    create_gaussian_operator,
    create_interpolation_operator,
    create_rebinning_operator,
)

logger = logging.getLogger(__name__)

_CT_FWHM_MM = 1.2


@dataclass(frozen=True)
class _PetFrame:
    prompts: Sinogram
    start_s: float
    duration_s: float
    count_fraction: float = 1
    """The expected counts relative to those of the full-dose scan."""
    uptake_factor: float = 1.0
    """The uptake relative to that of the full-dose scan."""


def simulate_scans(
    subject: Subject, protocol: Protocol, rng: np.random.Generator, device: Device = None
) -> dict[str, Volume]:
    """Return the images of `subject` on the grid of `protocol`, by manifest column.

    The PET images are in Bq/mL, decay-corrected to the start of the full-dose scan. The sinograms stay on `device`.
    """
    grid = _create_grid(protocol, *_get_voxel_and_slice_mm(protocol))
    images = _resample_ground_truth(subject, grid) | _simulate_anatomical_images(subject, protocol, grid, rng)
    if not protocol.pet:
        return images
    is_skull_stripped = protocol.skull_strip and "brain_mask" in images
    output_mask = images["brain_mask"].array > 0 if is_skull_stripped else compute_fov_mask(grid)
    return _simulate_pet_images(subject, protocol, grid, output_mask, rng, device) | images


def _get_voxel_and_slice_mm(protocol: Protocol) -> tuple[float, float]:
    scanner = protocol.scanner
    return protocol.voxel_mm or scanner.bin_mm, protocol.slice_mm or protocol.voxel_mm or scanner.slice_mm


def _create_grid(protocol: Protocol, voxel_mm: float, slice_mm: float) -> Grid:
    return protocol.scanner.grid(round(protocol.field_mm / voxel_mm), voxel_mm, slice_mm)


def _rebin_volume(volume: Volume, grid: Grid) -> Volume:
    return replace(volume, array=create_rebinning_operator(volume.grid, grid)(volume.array), affine=grid.affine)


def _resample_ground_truth(subject: Subject, grid: Grid) -> dict[str, Volume]:
    images = {"activity": _rebin_volume(subject.activity, grid), "mu_map": _rebin_volume(subject.mu_map, grid)}
    if subject.labels:
        images["labels"] = resample_volume(subject.labels, grid)
        images["brain_mask"] = compute_brain_mask(images["labels"])
    if subject.lesions:
        images["lesions"] = Volume(build_lesion_labels(grid, subject.lesions), grid.affine, Unit.LABEL, Modality.OTHER)
    return images


def _simulate_anatomical_images(
    subject: Subject, protocol: Protocol, grid: Grid, rng: np.random.Generator
) -> dict[str, Volume]:
    if not (subject.ct and subject.labels):
        return {}
    images = {}
    for weighting in get_args(MrWeighting):
        sequence = (
            draw_random_sequence(weighting, rng) if protocol.mr == "random" else build_default_sequence(weighting)
        )
        images[weighting] = simulate_mr_image(subject.labels, subject.ct, sequence, grid, rng)
    # The operators pad with zero, so the CT numbers are offset to make that air.
    hu_above_air = create_rebinning_operator(subject.ct.grid, grid).compose_operator(
        create_gaussian_operator(subject.ct.grid, _CT_FWHM_MM)
    )(subject.ct.array - AIR_HU)
    acquisition = Acquisition(scanner_model="simulated CT", kvp=120)
    return images | {"ct": Volume(np.rint(hu_above_air) + AIR_HU, grid.affine, Unit.HU, Modality.CT, acquisition)}


def _simulate_pet_images(
    subject: Subject, protocol: Protocol, grid: Grid, output_mask: Mask, rng: np.random.Generator, device: Device
) -> dict[str, Volume]:
    scanner = protocol.scanner
    voxel_mm, slice_mm = _get_voxel_and_slice_mm(protocol)
    # The LORs undersample voxels much finer than their spacing, so those are interpolated, as on clinical scanners.
    reconstruction_grid = _create_grid(protocol, max(voxel_mm, 0.75 * scanner.bin_mm), max(slice_mm, scanner.slice_mm))
    projection_grid = _create_grid(
        protocol, min(scanner.bin_mm, BIOGRAPH_MMR.bin_mm), min(scanner.slice_mm, BIOGRAPH_MMR.slice_mm)
    )
    psf_fwhm_mm = scanner.resolution_mm if protocol.resolution_mm is None else protocol.resolution_mm
    applied_psf_mm = 0.0 if subject.is_psf_blurred else psf_fwhm_mm
    logger.info(
        "Simulating PET: %s on a %s grid, dose fraction %.3g, PSF FWHM %.1f mm",
        protocol.method.upper(),
        reconstruction_grid.shape,
        protocol.dose,
        psf_fwhm_mm,
    )
    mean_counts = expected_counts(
        _rebin_volume(subject.activity, projection_grid),
        replace(scanner, resolution_mm=applied_psf_mm),
        mu=_rebin_volume(subject.mu_map, projection_grid),
        duration_s=protocol.duration_s,
        device=device,
    )
    reconstruct_prompts = _create_reconstructor(
        subject,
        protocol,
        mean_counts,
        reconstruction_grid,
        applied_psf_mm=applied_psf_mm,
        modeled_psf_mm=psf_fwhm_mm if protocol.resolution_modelling else 0.0,
    )
    interpolation_operator = create_interpolation_operator(reconstruction_grid, grid)
    noise_free_array = reconstruct_prompts(mean_counts.prompts, 1)
    tof_noise_ratio = None
    if protocol.timing_ps:
        tof_noise_ratio = compute_tof_noise_ratio(noise_free_array, reconstruction_grid, protocol.timing_ps)

    def build_image(array: Float32Array, frame: _PetFrame) -> Volume:
        if tof_noise_ratio is not None:
            array = noise_free_array + tof_noise_ratio * (array - noise_free_array)
        array = interpolation_operator(array) * output_mask * np.float32(frame.uptake_factor)
        return Volume(array, grid.affine, Unit.BQ_PER_ML, Modality.PET, _build_pet_acquisition(protocol, frame))

    frames = _draw_frames(mean_counts.prompts, protocol, rng)
    images = {
        column: build_image(reconstruct_prompts(frame.prompts, frame.count_fraction), frame)
        for column, frame in frames.items()
    }
    return images | {"noise_free": build_image(noise_free_array, frames["full_dose"])}


def _draw_frames(mean_prompts: Sinogram, protocol: Protocol, rng: np.random.Generator) -> dict[str, _PetFrame]:
    """Draw the low-dose and full-dose prompts, by manifest column. `mean_prompts` is the full-dose expectation."""
    full_duration_s = protocol.duration_s
    if protocol.low_dose == "thinned":
        # A Poisson sample and its sum with an independent one are distributed as a binomial thinning and its source.
        low_dose_prompts = draw_counts(mean_prompts, rng, scale=protocol.dose)
        remaining_prompts = draw_counts(mean_prompts, rng, scale=1 - protocol.dose)
        full_dose_prompts = low_dose_prompts.with_values(low_dose_prompts.values + remaining_prompts.values)
        low_dose_frame = _PetFrame(low_dose_prompts, 0.0, full_duration_s, protocol.dose)
    else:
        start_s, duration_s, uptake_factor = full_duration_s, full_duration_s * protocol.dose, 1 + protocol.uptake_drift
        integrate_decay = partial(compute_effective_duration_s, half_life_s=FLUORINE_18_HALF_LIFE_S)
        count_fraction = uptake_factor * integrate_decay(start_s, duration_s) / integrate_decay(0, full_duration_s)
        low_dose_prompts = draw_counts(mean_prompts, rng, scale=count_fraction)
        full_dose_prompts = draw_counts(mean_prompts, rng)
        low_dose_frame = _PetFrame(low_dose_prompts, start_s, duration_s, count_fraction, uptake_factor)
    return {"low_dose": low_dose_frame, "full_dose": _PetFrame(full_dose_prompts, 0, full_duration_s)}


def _create_reconstructor(
    subject: Subject,
    protocol: Protocol,
    mean_counts: ExpectedCounts,
    grid: Grid,
    *,
    applied_psf_mm: float,
    modeled_psf_mm: float,
) -> Callable[[Sinogram, float], Float32Array]:
    """Return a function from prompts and their `count_fraction` to a post-filtered image on `grid`.

    `applied_psf_mm` is the FWHM of the PSF that blurs the activity, and `modeled_psf_mm` that in the model of OSEM.
    """
    axial_fwhm_mm = protocol.fwhm_mm if protocol.axial_fwhm_mm is None else protocol.axial_fwhm_mm
    fwhm_mm = (protocol.fwhm_mm, protocol.fwhm_mm, axial_fwhm_mm)
    if protocol.method == "fbp":
        activity_grid = subject.activity.grid
        blurred_activity = create_rebinning_operator(activity_grid, grid).compose_operator(
            create_gaussian_operator(activity_grid, float(np.hypot(applied_psf_mm, grid.voxel_mm[0])))
        )(subject.activity.array)
        post_filter = create_gaussian_operator(grid, fwhm_mm)
        return lambda prompts, count_fraction: post_filter(
            blurred_activity + compute_fbp_noise(prompts, mean_counts, grid, scale=count_fraction)
        )
    osem = Osem(
        mean_counts.multiplicative, mean_counts.additive, grid, subsets=protocol.subsets, resolution_mm=modeled_psf_mm
    )
    return lambda prompts, count_fraction: (
        osem.reconstruct(prompts, iterations=protocol.iterations, fwhm_mm=fwhm_mm, scale=count_fraction).array
    )


def _build_pet_acquisition(protocol: Protocol, frame: _PetFrame) -> Acquisition:
    return Acquisition(
        scanner_model=f"simulated {protocol.scanner.name}",
        reconstruction=protocol.method.upper(),
        radionuclide="F18",
        half_life_s=FLUORINE_18_HALF_LIFE_S,
        decay_correction="START",
        decay_reference_s=0.0,
        frame_starts_s=(frame.start_s,),
        frame_durations_s=(frame.duration_s,),
        attenuation_correction="true attenuation map",
    )
