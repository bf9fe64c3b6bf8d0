"""`petlift pseudo-ct`: a pseudo-CT and an attenuation map from MR, for one subject or for each case of a cohort."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from petlift.core.paths import StrPath
from petlift.core.provenance import PSEUDO_CT_KIND
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.io.formats import get_image_stem
from petlift.io.image_input import ImageInput, check_same_patient
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.workflows.batch import run_batch
from petlift.workflows.batch_summary import BatchOutcomes
from petlift.workflows.output import ImageOutput, OutputFormat, resolve_source_series
from petlift.workflows.provenance import compute_provenance
from petlift.workflows.resume import update_output

if TYPE_CHECKING:
    from petlift.pseudoct.inference import PseudoCt
    from petlift.pseudoct.model import CtModel

_MISSING_MODEL_MESSAGE = (
    "`model` is required. There is no default, because the bundled model was trained only on simulated heads and "
    'no real cohort has validated it. To use it, pass `model="simulated"`. To train a model on pairs of MR and CT, '
    "run `petlift prepare COHORT -o ready` and then `petlift train physics ready -o model --from simulated`."
)


def pseudo_ct(
    t1: Volume | StrPath,
    output: StrPath | None = None,
    *,
    model: "CtModel | StrPath | None",
    t2: Volume | StrPath | None = None,
    pet: Volume | StrPath | None = None,
    mu_map: StrPath | None = None,
    uncertainty: StrPath | None = None,
    pet_uncertainty: StrPath | None = None,
    series: str | None = None,
    t2_series: str | None = None,
    pet_series: str | None = None,
    format: OutputFormat = "nifti",
    like: StrPath | None = None,
    like_series: str | None = None,
    template: StrPath | None = None,
    template_series: str | None = None,
    register: bool = False,
    device: str = "auto",
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> "PseudoCt":
    """Estimate the CT of a head, in HU at 120 kVp, and its attenuation map. Neither includes a couch or a coil.

    Both are NaN where the T1 is NaN inside the head. NaN outside the head is treated as air.

    Args:
        t1: A T1-weighted image of the whole head, or its path.
        output: A NIfTI file or a DICOM directory for the pseudo-CT. If None, the pseudo-CT is not written.
        model: A loaded model, a model directory, or `simulated` for the bundled model.
        t2: A T2-weighted image, for a model that requires one. It is registered to the T1.
        pet: An attenuation-corrected PET of the same head, to which the uncertainty is propagated.
        mu_map: A NIfTI file for the attenuation map in 1/cm, or a DICOM directory if `template` is given.
        uncertainty: A NIfTI file for the standard deviation of the hypotheses.
        pet_uncertainty: A NIfTI file for the standard deviation of the PET. By default it is written beside `output`.
        series: Selects a series if `t1` is a DICOM export with several.
        t2_series: Selects a series of `t2`.
        pet_series: Selects a series of `pet`.
        format: The format of the pseudo-CT, `nifti` or `dicom`.
        like: For DICOM output, the series that supplies the patient and the study. The default is `t1`.
        like_series: Selects a series of `like`.
        template: The scanner's MRAC series. The attenuation map is written as a copy of it with new values.
        template_series: Selects a series of `template`.
        register: Register the attenuation map to `template`. Otherwise a misaligned map is an error.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Accept MR that appears truncated, defaced, too coarse or differently weighted, and a misaligned
            `template`. The outputs' provenance records this.
        overwrite: Replace existing outputs.
        progress: Called at the start of each step.

    Returns:
        The pseudo-CT, its attenuation map and its uncertainty.

    Raises:
        ArgumentError: `model` is None, or the arguments do not match each other or the model.
        DataError: An image fails the input checks, or the attenuation map is misaligned with `template`.
        FileReadError: An image or the model cannot be read.
        OutputError: An output exists and `overwrite` is False, or it would replace an input or another output.
    """
    if model is None:
        raise ArgumentError(_MISSING_MODEL_MESSAGE)
    if pet_uncertainty is not None and pet is None:
        raise ArgumentError("`pet_uncertainty` requires `pet`.")
    if template is not None and mu_map is None:
        raise ArgumentError("`template` requires `mu_map`, the output directory of the attenuation map.")
    if register and template is None:
        raise ArgumentError("`register=True` requires `template`, to which the attenuation map is registered.")
    if pet is not None and pet_uncertainty is None and output is not None:
        output_path = Path(output).absolute()
        pet_uncertainty = output_path.with_name(f"{get_image_stem(output_path)}_pet-uncertainty.nii.gz")
    like, like_series = resolve_source_series(t1, series, like, like_series)

    # The keys are attributes of `PseudoCt`. The map is written first, because its alignment check can still fail.
    image_outputs: dict[str, ImageOutput] = {}
    if mu_map:
        image_outputs["mu_map"] = ImageOutput(
            path=Path(mu_map),
            format="dicom" if template else "nifti",
            like=template,
            series=template_series,
            register=register,
            force=force,
            overwrite=overwrite,
        )
    if output:
        image_outputs["ct"] = ImageOutput(
            path=Path(output), format=format, like=like, series=like_series, overwrite=overwrite
        )
    if uncertainty:
        image_outputs["uncertainty"] = ImageOutput(path=Path(uncertainty), overwrite=overwrite)
    if pet_uncertainty:
        image_outputs["pet_uncertainty"] = ImageOutput(path=Path(pet_uncertainty), overwrite=overwrite)
    image_inputs = {
        "T1": ImageInput(t1, Modality.MR, series),
        "T2": ImageInput(t2, Modality.MR, t2_series),
        "PET": ImageInput(pet, Modality.PET, pet_series),
    }
    dicom_sources = {
        "`like`": ImageInput(like if output and format == "dicom" else None, Modality.MR, like_series),
        "`template`": ImageInput(template, Modality.MR, template_series),
    }
    ProtectedInputs(images=[*image_inputs.values(), *dicom_sources.values()], models=[model]).check_outputs(
        images=[image_output.path for image_output in image_outputs.values()]
    )
    for image_output in image_outputs.values():
        image_output.check_writable()

    images = {name: source.read_volume() for name, source in image_inputs.items() if source.image is not None}
    check_same_patient({**{f"the {name}": image for name, image in images.items()}, **dicom_sources})
    pet_image = images.pop("PET", None)
    ct_model = _resolve_model(model)
    has_hypotheses = ct_model.recipe.hypotheses > 1 or ct_model.recipe.dropout
    if not has_hypotheses and (uncertainty is not None or pet_image is not None):
        raise ArgumentError("This model has one hypothesis and therefore no uncertainty. Omit `uncertainty` and `pet`.")

    from petlift.pseudoct.inference import estimate_pseudo_ct
    from petlift.runtime.devices import select_device

    provenance = compute_provenance(PSEUDO_CT_KIND, ct_model.card, list(images.values()), force=force)
    result = estimate_pseudo_ct(
        ct_model, images, pet_image, provenance=provenance, device=select_device(device), force=force, progress=progress
    )
    for attribute_name, image_output in image_outputs.items():
        volume = getattr(result, attribute_name)
        image_output.write_estimate(volume, volume.provenance)
    return result


def pseudo_ct_cohort(
    cohort: StrPath,
    output: StrPath,
    *,
    model: "CtModel | StrPath | None",
    format: OutputFormat = "nifti",
    device: str = "auto",
    force: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> BatchOutcomes:
    """Write the pseudo-CT of every case in a cohort. The failure of a case does not stop the others.

    A case is skipped or recomputed as in `denoise_cohort`. The outcomes are also written to `petlift-summary.csv`.

    Args:
        cohort: A CSV manifest, a BIDS data set or a directory of subjects.
        output: The output directory.
        model: A loaded model, a model directory, or `simulated` for the bundled model.
        format: `nifti` or `dicom`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Skip the checks of the MR, as in `pseudo_ct`.
        scheduler: The address of a Dask scheduler that runs the cases. If None, they run in this process.
        overwrite: Recompute every case, and replace existing outputs.
        progress: Called after each case.

    Returns:
        The outcome of each case.

    Raises:
        ArgumentError: `model` is None.
        FileReadError: The cohort or the model cannot be read.
        OutputError: `output` is locked by another run, or an output would replace an input.
    """
    if model is None:
        raise ArgumentError(_MISSING_MODEL_MESSAGE)
    from petlift.pseudoct.inference import estimate_pseudo_ct
    from petlift.runtime.devices import select_device

    ct_model = _resolve_model(model)
    select_device(device)  # An invalid device fails the batch, not each case.

    def index_by_name(inputs: Sequence[Volume]) -> dict[str, Volume]:
        return dict(zip(map(str.upper, ct_model.recipe.input_columns), inputs, strict=True))

    def process_case(case: Case, output_path: Path) -> bool:
        inputs = [case.read_image(column) for column in ct_model.recipe.input_columns]
        check_same_patient(index_by_name(inputs))
        image_output = ImageOutput(
            path=output_path, format=format, like=case.get_path("t1"), series=case.series.get("t1"), overwrite=overwrite
        )
        provenance = compute_provenance(PSEUDO_CT_KIND, ct_model.card, inputs, force=force)

        def estimate_ct(images: Sequence[Volume]) -> Volume:
            return estimate_pseudo_ct(
                ct_model, index_by_name(images), provenance=provenance, device=select_device(device), force=force
            ).ct

        return update_output(image_output, inputs, provenance, estimate_ct) is not None

    return run_batch(
        process_case,
        Path(cohort),
        Path(output),
        column="t1",
        bids_label="pseudo",
        bids_suffix="ct",
        model=model,
        format=format,
        scheduler=scheduler,
        progress=progress,
    )


def _resolve_model(model: "CtModel | StrPath") -> "CtModel":
    # Importing PyTorch takes a second, so it is deferred until the paths have been checked.
    from petlift.pseudoct.model import CtModel, load_ct_model

    return model if isinstance(model, CtModel) else load_ct_model(model)
