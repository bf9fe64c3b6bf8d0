"""`petlift evaluate`: score a denoiser or a pseudo-CT model on a cohort, and write a report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.denoising.denoiser import BUNDLED_DENOISERS, Denoiser, load_model
from petlift.evaluation.cohort import evaluate_cohort
from petlift.evaluation.evaluators import CaseEvaluator, DenoiserEvaluator, PseudoCtEvaluator
from petlift.evaluation.summary import Evaluation
from petlift.io.atomic import stage_output_directory
from petlift.pseudoct.model import BUNDLED_CT_MODELS, PSEUDO_CT_TASK, CtModel, load_ct_model
from petlift.reports.evaluation_report import EVALUATION_FILENAMES, write_evaluation_report
from petlift.runtime.devices import select_device
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.training.model_file import read_model
from petlift.workflows.denoise import denoise

logger = logging.getLogger(__name__)


def evaluate(
    model: Denoiser | CtModel | StrPath,
    cohort: StrPath,
    output: StrPath,
    *,
    atlases: StrPath | None = None,
    device: str = "auto",
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Score a model and its baselines on a cohort, and write a report.

    The files are `report.html`, `report.json`, `scores.csv` and `regions.csv`. They identify a case by its 1-based
    index in the cohort, never by its subject ID.

    Args:
        model: A loaded model, a model directory, or the name of a bundled model.
        cohort: A cohort from `simulate` or `prepare`. If any case has the split `test`, only those cases are scored.
        output: The output directory.
        atlases: For a pseudo-CT model, a second such cohort. Its first 12 heads make a multi-atlas baseline.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Skip the alignment checks and the denoiser's input checks. The report states it.
        overwrite: Replace an existing report in `output`.
        progress: Called as each case starts.

    Returns:
        The metrics of each case, and their summary statistics.

    Raises:
        ArgumentError: `atlases` is given for a denoiser, or holds only the case under test.
        AlignmentError: The scans or the labels of a case are misaligned.
        DataError: The means of a low-dose scan and its reference differ, or a scan is unsuitable for the model.
        OutputError: `output` is not empty and `overwrite` is false, or the report would replace an input.
    """
    output_directory = Path(output)
    loaded_model = _load_any_model(model)
    cases = read_cohort(cohort, excluded_directory=output_directory)
    atlas_cases = read_cohort(atlases) if atlases else []
    protect_cohorts(models=[model], cohorts=[(cohort, cases), (atlases, atlas_cases)]).check_outputs(
        files=[output_directory / filename for filename in EVALUATION_FILENAMES]
    )
    if isinstance(loaded_model, Denoiser) and atlases is not None:
        raise ArgumentError("`atlases` is a baseline for pseudo-CT models, but the model is a denoiser. Omit it.")
    evaluator = _create_evaluator(loaded_model, atlas_cases, device, force=force)
    logger.info(
        "Evaluating a %s model on a cohort of %d case(s), with %d atlas case(s)",
        loaded_model.card.recipe,
        len(cases),
        len(atlas_cases),
    )

    with stage_output_directory(output_directory, overwrite=overwrite) as staging_directory:
        evaluation, example_images = evaluate_cohort(evaluator, cases, loaded_model.card, progress)
        evaluation = replace(evaluation, forced=force)
        write_evaluation_report(evaluation, loaded_model.card, example_images, staging_directory)
    progress("Evaluating", 1, "")
    return evaluation


def _load_any_model(model: Denoiser | CtModel | StrPath) -> Denoiser | CtModel:
    if isinstance(model, Denoiser | CtModel):
        return model
    card, _ = read_model(model, BUNDLED_DENOISERS | BUNDLED_CT_MODELS)
    return load_ct_model(model) if card.task == PSEUDO_CT_TASK else load_model(model)


def _create_evaluator(
    model: Denoiser | CtModel, atlas_cases: Sequence[Case], device: str, *, force: bool
) -> CaseEvaluator:
    if isinstance(model, CtModel):
        return PseudoCtEvaluator(model, atlas_cases, select_device(device), force=force)

    def denoise_scan(scan: Volume, guides: list[Volume]) -> Volume:
        return denoise(scan, model=model, mr=guides, device=device, force=force)

    return DenoiserEvaluator(denoise_scan, model.recipe.guides, force=force)
