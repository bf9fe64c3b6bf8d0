"""`petlift project`: the sinogram of an image."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlift.core.array_backend import move_to_device, select_physics_device, to_numpy
from petlift.core.arrays import Vector3
from petlift.core.paths import StrPath
from petlift.core.position import Position
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.corrections.attenuation import compute_attenuation_factors
from petlift.io.image_input import ImageInput, check_same_patient
from petlift.io.images import load_volume
from petlift.io.interfile.sinograms import Calibration, check_sinogram_output, write_sinogram
from petlift.io.protected_inputs import ProtectedInputs
from petlift.io.scanners import load_scanner
from petlift.operators.acquisition_model import AcquisitionModel
from petlift.operators.projector import Projector
from petlift.runtime.errors import ArgumentError, DataError
from petlift.simulation.counts import draw_counts
from petlift.transforms.masked_background import clear_masked_background
from petlift.transforms.scanner_coordinates import crop_to_axial_fov, select_isocenter_mm, transform_to_scanner_grid
from petlift.workflows.attenuation_input import check_alignment_options, load_attenuation_map

logger = logging.getLogger(__name__)

_MAX_TOTAL_COUNTS = 1e13
_ALIGNMENT_HINT = (
    "Check that both are in the same coordinates. Pass `register=True` to align them, or `force=True` to use the map "
    "unchanged."
)


def project(
    image: Volume | StrPath,
    output: StrPath | None = None,
    *,
    scanner: Scanner | str | Path = "mmr",
    span: int | None = None,
    max_ring_difference: int | None = None,
    mu_map: Volume | StrPath | None = None,
    register: bool = False,
    force: bool = False,
    resolution_mm: float = 0.0,
    counts: float | None = None,
    posture: str = "HFS",
    isocentre_mm: Vector3 | None = None,
    series: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    overwrite: bool = False,
) -> Sinogram:
    """Compute the line integrals of an image along every LOR of a scanner. Crystal gaps are filled.

    Args:
        image: A static image, on any grid.
        output: An Interfile header (`*.hs`) to write, in STIR's dialect.
        scanner: A `Scanner`, a key of `SCANNERS`, a JSON file of a `Scanner`'s fields, or an Interfile header.
        span: Overrides the scanner's span.
        max_ring_difference: Overrides the scanner's maximum ring difference.
        mu_map: An attenuation map in 1/cm, or a CT, in the image's coordinates.
        register: Register `mu_map` to the image. Otherwise a misaligned map is refused.
        force: Use `mu_map` with no alignment check, and record that in the header.
        resolution_mm: The FWHM of a Gaussian PSF; 0 for none.
        counts: Scale the sinogram to this total, and draw Poisson counts.
        posture: The patient position: HFS, HFP, FFS or FFP.
        isocentre_mm: The isocentre in the image's coordinates. The default is their origin if the FOV then contains the
            activity, and otherwise the centre of the image.
        series: The DICOM series to read, if there are several.
        seed: The seed of the Poisson counts.
        device: `cpu`, `cuda`, `cuda:N` or `auto`.
        overwrite: Replace `output` if it exists.

    Returns:
        The sinogram, in the image's unit x mm or in counts, on the LORs that cross the image.
    """
    check_alignment_options(mu_map, register=register, force=force)
    inputs = {"the image": ImageInput(image, Modality.PET, series), "`mu_map`": ImageInput(mu_map, Modality.CT)}
    if output is not None:
        scanner_file = None if isinstance(scanner, Scanner) or not Path(scanner).is_file() else scanner
        output_files = [output, Path(output).with_suffix(".s")] if Path(output).suffix != ".s" else []
        ProtectedInputs(images=inputs.values(), files=[scanner_file]).check_outputs(files=output_files)
        check_sinogram_output(Path(output), overwrite=overwrite)
    if not (counts is None or 0 < counts < _MAX_TOTAL_COUNTS):
        raise ArgumentError(f"`counts` must be > 0 and < {_MAX_TOTAL_COUNTS:g}, got {counts:g}.")
    scanner, torch_device = (
        _configure_scanner(load_scanner(scanner), span, max_ring_difference),
        select_physics_device(device),
    )
    volume = load_volume(image, Modality.PET, series)
    if volume.is_dynamic:
        raise DataError(f"The image is dynamic, with {volume.frame_count} frames. Project one frame at a time.")
    volume = clear_masked_background(volume)
    position = Position(posture.upper(), isocentre_mm or select_isocenter_mm(volume, scanner))
    activity = transform_to_scanner_grid(volume, position)
    grid = activity.grid
    lor_indices = scanner.lines_within(np.linalg.norm(grid.corners_mm[:, :2], axis=1).max() + max(grid.voxel_mm))
    projector = Projector(scanner, grid, lines=lor_indices, resolution_mm=resolution_mm)
    attenuation = None
    if mu_map is not None:
        mu = load_attenuation_map(mu_map)
        check_same_patient(inputs)
        if not force:
            mu = _align_mu_map(mu, position.to_patient(crop_to_axial_fov(activity, scanner)), register=register)
        mu = transform_to_scanner_grid(mu, position)
        attenuation = compute_attenuation_factors(mu, scanner, lor_indices, torch_device)
    logger.info("Projecting %s voxels along %d LORs x %d planes", grid.shape, *projector.projection_shape)
    model = AcquisitionModel(projector, attenuation=attenuation)
    values = to_numpy(model.forward(move_to_device(torch_device, activity.array)))
    if not values.any():
        raise DataError(
            f"No LOR of the scanner crosses any activity with the isocentre at {position.isocentre_mm}. "
            "Check the image and `isocentre_mm`."
        )
    sinogram, gain = Sinogram(scanner, lor_indices, values), 1.0
    if counts:
        if not (min_value := volume.array.min()) >= 0:
            raise DataError(f"`counts` needs an image with no negative values, got a minimum of {min_value:g}.")
        gain = counts / float(values.sum(dtype=np.float64))
        sinogram = draw_counts(sinogram, np.random.default_rng(seed), scale=gain)
    if output is not None:
        calibration = Calibration(unit=volume.unit, gain=gain, attenuated=mu_map is not None, forced=force)
        write_sinogram(sinogram, Path(output), position=position, calibration=calibration, overwrite=overwrite)
    return sinogram


def _configure_scanner(scanner: Scanner, span: int | None, max_ring_difference: int | None) -> Scanner:
    if span is not None:
        scanner = replace(scanner, span=span, segment_ends=())
    if max_ring_difference is not None:
        scanner = replace(scanner, max_ring_difference=max_ring_difference)
    return replace(scanner, gap_period=0)


def _align_mu_map(mu: Volume, activity: Volume, *, register: bool) -> Volume:
    from petlift.registration.mu_map_alignment import align_mu_map

    return align_mu_map(mu, activity, register=register, hint=_ALIGNMENT_HINT, check_coverage=True)[0]
