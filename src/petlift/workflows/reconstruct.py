"""`petlift reconstruct`: an image from a sinogram."""

import logging
from pathlib import Path

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.array_backend import move_to_device, select_physics_device, to_numpy
from petlift.core.arrays import Vector3
from petlift.core.grid import Grid
from petlift.core.paths import StrPath
from petlift.core.position import Position
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.io.interfile.sinograms import Calibration, SinogramFile
from petlift.io.protected_inputs import ProtectedInputs
from petlift.operators.field_of_view import compute_fov_radius_mm, compute_required_margin
from petlift.reconstruction.osem import Osem
from petlift.reconstruction.uncorrected import reconstruct_uncorrected
from petlift.registration.forced_alignment import ALIGNMENT_NOT_CHECKED_SUFFIX
from petlift.runtime.errors import ArgumentError, DataError
from petlift.simulation.counts import thin_counts
from petlift.transforms.scanner_coordinates import transform_to_scanner_grid
from petlift.workflows.attenuation_input import check_alignment_options, load_attenuation_map
from petlift.workflows.measured_data import CorrectionFiles, MeasuredData
from petlift.workflows.output import ImageOutput

logger = logging.getLogger(__name__)

_SAMPLED_VIEW_COUNT = 20
_MAX_BACKGROUND_TO_PROMPTS = 1.02
_ALIGNMENT_HINT = (
    "Check `posture` and `isocentre_mm`, the centre of the scanner in the map's coordinates. If the patient moved, "
    "pass `register=True`. To use the map unchanged, pass `force=True`."
)


def reconstruct(
    sinogram: StrPath,
    output: StrPath | None = None,
    *,
    size: int | None = None,
    voxel_mm: float | None = None,
    slice_mm: float | None = None,
    iterations: int = 3,
    subsets: int = 21,
    fwhm_mm: float = 2.0,
    resolution_mm: float = 0.0,
    mu_map: Volume | StrPath | None = None,
    register: bool = False,
    force: bool = False,
    multiplicative: StrPath | None = None,
    normalisation: StrPath | None = None,
    additive: StrPath | None = None,
    additive_corrected: bool = False,
    keep: float = 1.0,
    calibration: float | None = None,
    posture: str | None = None,
    isocentre_mm: Vector3 | None = None,
    seed: int = 0,
    device: str = "cpu",
    overwrite: bool = False,
) -> Volume:
    """Reconstruct a sinogram by ordinary-Poisson OSEM.

    The model is `prompts = multiplicative / normalisation * attenuation * (A image) + additive`.

    Args:
        sinogram: The Interfile header of the prompts.
        output: A NIfTI file to write.
        size: The transaxial matrix size. The default covers all radial bins. If the activity extends beyond the grid,
            the image is cropped from a larger reconstruction.
        voxel_mm: The transaxial voxel size. The default is the radial bin size.
        slice_mm: The slice thickness. The default is half the ring pitch.
        iterations: The number of passes over all subsets.
        subsets: The number of subsets of views.
        fwhm_mm: The FWHM of the Gaussian post-filter; 0 for none.
        resolution_mm: The FWHM of the PSF model; 0 for none.
        mu_map: An attenuation map in 1/cm, or a CT, in patient coordinates.
        register: Register `mu_map` to the activity. Otherwise a misaligned map is refused.
        force: Use `mu_map` with no alignment check, and record that in the sidecar.
        multiplicative: A sinogram of efficiencies, which multiply the expected trues.
        normalisation: A sinogram of normalisation factors, which divide the expected trues, as in STIR.
        additive: A sinogram of the expected scatter and randoms, in counts.
        additive_corrected: Whether `additive` is STIR's additive term, corrected for attenuation and normalisation.
        keep: Thin the counts to this fraction, which gives a low-dose scan on the scale of the full scan.
        calibration: Bq/mL per unit of the uncalibrated image.
        posture: The patient position, HFS, HFP, FFS or FFP. The default is the header's.
        isocentre_mm: The isocentre in patient coordinates (RAS). The default is the header's, or else the origin.
        seed: The seed of the thinning.
        device: `cpu`, `cuda`, `cuda:N` or `auto`.
        overwrite: Replace `output` if it exists.

    Returns:
        The image in patient coordinates. It is in Bq/mL only if it is calibrated. Its `acquisition.rules` list every
        assumption.
    """
    if not (calibration is None or 0 < calibration < np.inf):
        raise ArgumentError(f"`calibration` must be finite and > 0, got {calibration:g}.")
    check_alignment_options(mu_map, register=register, force=force)
    sinogram_file, torch_device = SinogramFile.open(Path(sinogram)), select_physics_device(device)
    image_output = None if output is None else ImageOutput(path=Path(output), overwrite=overwrite)
    if image_output:
        ProtectedInputs(images=[mu_map]).check_outputs(images=[output])
        image_output.check_writable()
    grid = _create_grid(sinogram_file, size, voxel_mm, slice_mm)
    stated_posture = posture or sinogram_file.posture
    position = Position((stated_posture or "HFS").upper(), isocentre_mm or sinogram_file.isocentre_mm)
    patient_mu = None if mu_map is None else load_attenuation_map(mu_map)
    mu = patient_mu and transform_to_scanner_grid(patient_mu, position)
    correction_files = CorrectionFiles(
        multiplicative=multiplicative,
        normalisation=normalisation,
        additive=additive,
        additive_corrected=additive_corrected,
    )
    margin = _estimate_margin(sinogram_file, correction_files, grid, mu if additive_corrected else None)
    padded_grid = _create_grid(sinogram_file, grid.shape[0] + 2 * margin, voxel_mm, slice_mm) if margin else grid
    lor_indices = sinogram_file.scanner.lines_within(compute_fov_radius_mm(padded_grid))
    data = MeasuredData(sinogram_file, correction_files, lor_indices)
    logger.info("Reconstructing %d LORs x %d planes on %s voxels", *data.prompts.values.shape, padded_grid.shape)
    factors, background = data.build_corrections(mu, torch_device)
    if additive is not None:
        _check_background_total(float(background.values.sum()), float(data.prompts.values.sum()))
    if patient_mu and not force:
        from petlift.registration.mu_map_alignment import align_mu_map, check_mu_map_coverage

        nac_image = position.to_patient(reconstruct_uncorrected(data.prompts, data.efficiency, background))
        patient_mu, offset = align_mu_map(patient_mu, nac_image, register=register, hint=_ALIGNMENT_HINT)
        if register:
            data.notes["alignment"] = f"The attenuation map was moved by {offset}."
            factors, background = data.build_corrections(transform_to_scanner_grid(patient_mu, position), torch_device)
    prompts = data.prompts if keep == 1 else thin_counts(data.prompts, keep, np.random.default_rng(seed))
    prompts = prompts.with_values(move_to_device(torch_device, to_numpy(prompts.values)))
    image = Osem(factors, background, padded_grid, subsets=subsets, resolution_mm=resolution_mm).reconstruct(
        prompts, iterations=iterations, fwhm_mm=fwhm_mm, scale=keep
    )
    if patient_mu and not force:
        check_mu_map_coverage(patient_mu, position.to_patient(image), hint=_ALIGNMENT_HINT)
    notes, array = data.notes, image.array
    if margin:
        notes["grid"] = (
            f"There are counts outside the grid, so the image is cropped from a {padded_grid.shape[0]}-voxel matrix."
        )
        array = array[margin:-margin, margin:-margin]
    if not stated_posture:
        notes["posture"] = "The header gives no patient position, so it is taken as head first and supine."

    stored_calibration, has_efficiency_factors = sinogram_file.calibration, correction_files.has_efficiency_factors
    unit, gain = Unit.PROPORTIONAL_COUNTS, 1.0
    if calibration:
        unit, gain = Unit.BQ_PER_ML, calibration
    elif stored_calibration and stored_calibration.attenuated == (mu is not None) and not has_efficiency_factors:
        unit, gain = stored_calibration.unit, 1 / stored_calibration.gain
    else:
        notes["unit"] = "There is no calibration, so the image is not in Bq/mL. Pass `calibration` if you know it."
    method = f"OP-OSEM {iterations}i{subsets}s, {fwhm_mm:g} mm filter" + f", {keep:.0%} of the counts" * (keep != 1)
    acquisition = Acquisition(
        scanner_model=sinogram_file.scanner.name,
        reconstruction=method,
        attenuation_corrected=mu is not None or _is_attenuation_free(stored_calibration, has_efficiency_factors),
        rules=notes,
    )
    result = position.to_patient(Volume(array * np.float32(gain), grid.affine, unit, Modality.PET, acquisition))
    if image_output:
        description = f"Reconstructed by petlift: {method}" + ALIGNMENT_NOT_CHECKED_SUFFIX * force
        image_output.write_volume(result, title="", description=description)
    return result


def _create_grid(sinogram_file: SinogramFile, size: int | None, voxel_mm: float | None, slice_mm: float | None) -> Grid:
    for parameter_name, spacing_mm in {"voxel_mm": voxel_mm, "slice_mm": slice_mm}.items():
        if not (spacing_mm is None or 0.2 <= spacing_mm <= 20):
            raise ArgumentError(f"`{parameter_name}` must be from 0.2 to 20 mm, got {spacing_mm:g}.")
    if not (size is None or 4 <= size <= 1024):
        raise ArgumentError(f"`size` must be from 4 to 1,024 voxels, got {size}.")
    scanner, voxel_mm = sinogram_file.scanner, voxel_mm or sinogram_file.layout.voxel_mm
    return scanner.grid(size or 2 * int(scanner.fov_radius_mm / voxel_mm) + 1, voxel_mm, slice_mm)


def _estimate_margin(
    sinogram_file: SinogramFile, correction_files: CorrectionFiles, grid: Grid, mu: Volume | None
) -> int:
    """Return the padding in voxels that `grid` needs to contain the activity, from a sample of the views."""
    scanner = sinogram_file.scanner
    if compute_fov_radius_mm(grid) >= scanner.fov_radius_mm - grid.voxel_mm[0]:
        return 0
    lor_indices, view_step = (
        scanner.lines_within(scanner.fov_radius_mm),
        max(scanner.view_count // _SAMPLED_VIEW_COUNT, 1),
    )
    sample = MeasuredData(
        sinogram_file, correction_files, lor_indices[lor_indices // scanner.radial_bins % view_step == 0]
    )
    return compute_required_margin(sample.prompts, sample.build_corrections(mu)[1], grid)


def _check_background_total(background_total: float, prompts_total: float) -> None:
    if not background_total < _MAX_BACKGROUND_TO_PROMPTS * prompts_total:
        raise DataError(
            f"The additive sinogram has more counts than the prompts, {background_total:.4g} against "
            f"{prompts_total:.4g}. For STIR's additive term, pass `additive_corrected=True`."
        )


def _is_attenuation_free(stored_calibration: Calibration | None, has_efficiency_factors: bool) -> bool | None:
    """Return whether an image that was reconstructed with no map is free of attenuation, or None if that is unknown."""
    if stored_calibration:
        return not stored_calibration.attenuated
    return None if has_efficiency_factors else False  # The user's factors may include attenuation.
