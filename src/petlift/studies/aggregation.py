"""Aggregation of a study's completed fold tasks into its result and its figures."""

from collections.abc import Sequence
from functools import partial

from petlift.datasets.case import Case
from petlift.datasets.splits import label_related_cases
from petlift.evaluation.study_results import (
    CaseScore,
    StudyResult,
    TrainingHistory,
    evaluate_claim,
    find_failed_methods,
)
from petlift.io.images import read_image
from petlift.reports.plots import plot_comparison
from petlift.reports.rendering import render_png
from petlift.reports.study_report import WARNING_HEADING
from petlift.studies.design import AnyStudyDesign
from petlift.studies.experiments import FoldTask, format_example_filename
from petlift.studies.scale import StudyScale


def describe_study(
    cases: Sequence[Case], test_indices_by_fold: Sequence[Sequence[int]], scale: StudyScale, budget_s: float | None
) -> dict[str, str]:
    """Return `StudyResult.facts`. Its keys are stored in `report.json`."""
    test_cases = [cases[index] for test_indices in test_indices_by_fold for index in test_indices]
    origins = {
        "simulated" if case.read_image(next(iter(case.images))).acquisition.is_simulated else "real"
        for case in test_cases
    }
    sources = {case.source for case in cases}
    split_unit = "subject and source anatomy" if len(sources) > 1 else "subject"
    warning = ""
    if len(sources) == 1 and "" not in sources:
        warning = "All subjects share one source anatomy, so the scores of trained methods are optimistically biased."
    return {
        "Cases": f"{len(cases)}, of which {len(test_cases)} were tested: {' and '.join(sorted(origins))}",
        "Folds": f"{len(test_indices_by_fold)}, by {split_unit}",
        WARNING_HEADING: warning,
        "Scale": _describe_scale(scale, budget_s),
    }


def aggregate_study_results(
    name: str, design: AnyStudyDesign, cases: Sequence[Case], tasks: Sequence[FoldTask], description: dict[str, str]
) -> StudyResult:
    """Read the results of `tasks`, which must all be complete, and test the claims of `design`."""
    subject_numbers = label_related_cases(cases)
    scores = []
    histories: dict[str, list[TrainingHistory]] = {}
    for task in tasks:
        fold_result = task.read_result()
        assert fold_result
        for case_number, metrics_by_method in fold_result.measures.items():
            group, subject_number = cases[case_number - 1].group, subject_numbers[case_number - 1]
            scores += [
                CaseScore(method, case_number, group, subject_number, metrics)
                for method, metrics in metrics_by_method.items()
            ]
        experiment_name = task.experiment.name
        for training_name, history in fold_result.histories.items():
            history_name = training_name if training_name == experiment_name else f"{training_name}, {experiment_name}"
            histories.setdefault(history_name, []).append(history)
    failed_methods = find_failed_methods(scores, *design.baseline) if design.baseline else set()
    verdicts = [verdict for claim in design.claims if (verdict := evaluate_claim(claim, scores, failed_methods))]
    return StudyResult(name=name, facts=description, scores=scores, verdicts=verdicts, histories=histories)


def render_study_figures(design: AnyStudyDesign, result: StudyResult, tasks: Sequence[FoldTask]) -> dict[str, bytes]:
    """Return the design's plots, and its figures of the example images of `tasks`, as PNG by title."""
    figures = design.render_plots(result) if design.render_plots else {}
    example_paths, display_ranges = {}, {}
    for task in tasks:
        if fold_result := task.read_result():
            display_ranges.update(fold_result.examples)
            for example_index, caption in enumerate(fold_result.examples):
                example_paths[caption] = task.directory / format_example_filename(example_index)
    for title, captions in design.figure_captions.items():
        images = {caption: read_image(example_paths[caption]) for caption in captions if caption in example_paths}
        figures[title] = render_png(
            partial(
                plot_comparison,
                images,
                title=title,
                voxel_index=[size // 2 for size in next(iter(images.values())).grid.shape],
                display_ranges=[display_ranges[caption] for caption in images],
            )
        )
    return figures


def _describe_scale(scale: StudyScale, budget_s: float | None) -> str:
    reductions = []
    if scale.width_divisor > 1:
        reductions.append(f"the papers' networks at 1/{scale.width_divisor:g} of their width")
    if scale.length_divisor > 1:
        reductions.append(f"trainings at 1/{scale.length_divisor:g} of their length")
    if budget_s:
        reductions.append(f"a budget of {budget_s / 60:.3g} minutes for all training")
    for recipe_name, overrides in scale.settings.items():
        reductions.append(f"{recipe_name} with {', '.join(f'{name}={value}' for name, value in overrides.items())}")
    return "; ".join(reductions) or "full"
