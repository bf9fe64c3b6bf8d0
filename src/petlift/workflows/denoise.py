"""`petlift denoise`: a full-dose estimate of one low-dose scan, or of each scan in a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from petlift.core.paths import StrPath
from petlift.core.provenance import DENOISED_KIND, Provenance, parse_provenance
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.io.atomic import check_output_files
from petlift.io.formats import detect_image_format
from petlift.io.image_input import ImageInput, check_same_patient
from petlift.io.images import load_volume
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.workflows.batch import run_batch
from petlift.workflows.batch_summary import BatchOutcomes
from petlift.workflows.migrations import is_denoising_unchanged
from petlift.workflows.output import ImageOutput, OutputFormat, resolve_source_series
from petlift.workflows.provenance import compute_provenance
from petlift.workflows.report_files import read_report_header
from petlift.workflows.resume import update_output

if TYPE_CHECKING:
    from petlift.denoising.denoiser import Denoiser


def denoise(
    image: Volume | StrPath,
    output: StrPath | None = None,
    *,
    model: "Denoiser | StrPath" = "default",
    mr: Sequence[Volume | StrPath] | Volume | StrPath = (),
    series: str | None = None,
    format: OutputFormat = "nifti",
    like: StrPath | None = None,
    like_series: str | None = None,
    report: bool = False,
    device: str = "auto",
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Volume:
    """Estimate the full-dose image of a low-dose PET scan.

    The frames of a dynamic scan are denoised independently. Values are not clipped, a zero background stays zero, and
    NaN voxels stay NaN.

    Args:
        image: The PET scan or its path.
        output: A NIfTI file, or a directory for DICOM. If None, nothing is written.
        model: A loaded model, a model directory, or the name of a bundled model.
        mr: For an MR-guided model, the guides in the model's order. A misaligned guide is registered to the PET.
        series: Selects a series if `image` is a DICOM export with several PET series.
        format: `nifti` or `dicom`.
        like: For DICOM output, the PET series that supplies the patient and the study. The default is `image`.
        like_series: Selects a series of `like`.
        report: Also write an HTML report beside `output`, with the input, the estimate and their difference.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Skip the checks that the image is an unprocessed head PET within the model's voxel sizes, and skip the
            registration of `mr`. The output's provenance records this.
        overwrite: Replace `output` if it exists.
        progress: Called at the start of each frame.

    Returns:
        The estimate, on the input's grid and in its unit.

    Raises:
        ArgumentError: `report` is set without `output`, or `mr` does not match the model's guides.
        DataError: The image fails the input checks.
        FileReadError: An image or the model cannot be read.
        OutputError: `output` exists and `overwrite` is False, or it would replace an input.
    """
    if report and output is None:
        raise ArgumentError("`report=True` requires `output`, because the report is written beside it.")
    guides = [mr] if isinstance(mr, Volume | str | PathLike) else mr
    image_inputs = [ImageInput(image, Modality.PET, series), *(ImageInput(guide, Modality.MR) for guide in guides)]
    image_output = None
    if output is not None:
        like, like_series = resolve_source_series(image, series, like, like_series)
        image_output = ImageOutput(path=Path(output), format=format, like=like, series=like_series, overwrite=overwrite)
        report_paths = [image_output.build_companion_path(".html")] if report else []
        like_input = ImageInput(like, Modality.PET, like_series)
        protected_inputs = ProtectedInputs(images=[*image_inputs, like_input], models=[model])
        protected_inputs.check_outputs(images=[output], files=report_paths)
        image_output.check_writable()
        check_output_files(*report_paths, overwrite=overwrite)

    inputs = [image_input.read_volume() for image_input in image_inputs]
    denoiser = _resolve_model(model)
    _check_patients(inputs)
    estimate = _denoise_inputs(inputs, denoiser, device=device, force=force, progress=progress)
    provenance = compute_provenance(DENOISED_KIND, denoiser.card, inputs, force=force)
    if image_output:
        image_output.write_estimate(estimate, provenance)
        if report or _read_report_provenance(image_output):  # An existing report would otherwise be stale.
            _write_report(inputs[0], estimate, provenance, image_output)
    return replace(estimate, provenance=provenance)


def denoise_cohort(
    cohort: StrPath,
    output: StrPath,
    *,
    model: "Denoiser | StrPath" = "default",
    series: str | None = None,
    format: OutputFormat = "nifti",
    report: bool = False,
    device: str = "auto",
    force: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> BatchOutcomes:
    """Denoise the low-dose scan of every case in a cohort. The failure of a case does not stop the others.

    A case is skipped if its output has the same model, images, metadata and options, and is recomputed if only its
    metadata or options have changed. The outcomes are also written to `petlift-summary.csv`.

    Args:
        cohort: A CSV manifest, a BIDS data set or a directory of subjects.
        output: The output directory.
        model: A loaded model, a model directory, or the name of a bundled model.
        series: Selects the PET series in each DICOM export for which the cohort specifies none.
        format: `nifti` or `dicom`.
        report: Also write an HTML report beside each estimate.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Skip the input checks and the registration of MR guides, as in `denoise`.
        scheduler: The address of a Dask scheduler that runs the cases. If None, they run in this process.
        overwrite: Recompute every case, and replace existing outputs.
        progress: Called after each case.

    Returns:
        The outcome of each case.

    Raises:
        FileReadError: The cohort or the model cannot be read.
        OutputError: `output` is locked by another run, or an output would replace an input.
    """
    from petlift.runtime.devices import select_device

    denoiser = _resolve_model(model)
    select_device(device)  # An invalid device fails the batch, not each case.
    estimator = partial(_denoise_inputs, denoiser=denoiser, device=device, force=force)

    def denoise_case(case: Case, output_path: Path) -> bool:
        pet_path = case.get_path("low_dose")
        pet_series = case.series.get("low_dose", series if detect_image_format(pet_path) == "dicom" else None)
        pet = replace(case, series={"low_dose": pet_series} if pet_series else {}).read_image("low_dose")
        inputs = [pet, *(case.read_image(column) for column in denoiser.recipe.guides)]
        _check_patients(inputs)
        image_output = ImageOutput(
            path=output_path, format=format, like=pet_path, series=pet_series, overwrite=overwrite
        )
        report_provenance = _read_report_provenance(image_output)
        if report:
            check_output_files(
                image_output.build_companion_path(".html"), overwrite=overwrite or report_provenance is not None
            )
        estimate = update_output(
            image_output,
            inputs,
            compute_provenance(DENOISED_KIND, denoiser.card, inputs, force=force),
            estimator,
            is_legacy_result_valid=partial(is_denoising_unchanged, inputs, denoiser.card.valid_range, force=force),
        )
        if (report or report_provenance) and (stored_provenance := image_output.read_provenance()):
            stored_provenance = replace(stored_provenance, source_digest=None)  # It must not leave DICOM.
            if estimate or report_provenance != stored_provenance:
                _write_report(pet, estimate or load_volume(output_path), stored_provenance, image_output)
        return estimate is not None

    return run_batch(
        denoise_case,
        Path(cohort),
        Path(output),
        column="low_dose",
        bids_label="denoised",
        model=model,
        format=format,
        scheduler=scheduler,
        progress=progress,
    )


def _resolve_model(model: "Denoiser | StrPath") -> "Denoiser":
    # Importing PyTorch takes a second, so it is deferred until the paths have been checked.
    from petlift.denoising.denoiser import Denoiser, load_model

    return model if isinstance(model, Denoiser) else load_model(model)


def _denoise_inputs(
    inputs: Sequence[Volume],
    denoiser: "Denoiser",
    *,
    device: str,
    force: bool,
    progress: ProgressCallback = ignore_progress,
) -> Volume:
    """Denoise `inputs`, the PET followed by its MR guides. `device` is resolved in the calling process."""
    from petlift.denoising.inference import estimate_full_dose
    from petlift.runtime.devices import select_device

    pet, *guides = inputs
    return estimate_full_dose(denoiser, pet, guides, device=select_device(device), force=force, progress=progress)


def _check_patients(inputs: Sequence[Volume]) -> None:
    check_same_patient({f"MR guide {index}" if index else "the PET": image for index, image in enumerate(inputs)})


def _read_report_provenance(image_output: ImageOutput) -> Provenance | None:
    """Return the provenance in the report of `image_output`, or None if petlift has written no report there."""
    return parse_provenance(read_report_header(image_output.build_companion_path(".html"), DENOISED_KIND))


def _write_report(pet: Volume, estimate: Volume, provenance: Provenance, image_output: ImageOutput) -> None:
    from petlift.reports.scan_report import write_scan_report

    write_scan_report(pet, estimate, image_output.build_companion_path(".html"), provenance=provenance)
