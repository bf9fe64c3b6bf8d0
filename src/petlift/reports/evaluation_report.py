"""The output files of `evaluate`: an HTML report, and its numbers as JSON and CSV."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from petlift.evaluation.case_images import CaseImages
from petlift.evaluation.case_metrics import FULL_DOSE_METHOD, MODEL_METHOD
from petlift.evaluation.lesion_recovery import LESION_PSF_FWHM_MM, MAX_LESIONS_PER_CASE
from petlift.evaluation.summary import Evaluation
from petlift.io.tables import write_table
from petlift.reports.case_figures import plot_case_images
from petlift.reports.dose_response import build_dose_response
from petlift.reports.formatting import METRIC_FORMATS, format_limits_of_agreement, format_mean_sd, format_p_value
from petlift.reports.json_report import REPORT_JSON_FILENAME, write_report_json
from petlift.reports.rendering import Table, render_png, write_html
from petlift.runtime.messages import format_message
from petlift.training.model_file import ModelCard

FORMAT_VERSION = 1
REPORT_HTML_FILENAME = "report.html"
SCORES_FILENAME = "scores.csv"
REGIONS_FILENAME = "regions.csv"
EVALUATION_FILENAMES = (REPORT_HTML_FILENAME, REPORT_JSON_FILENAME, SCORES_FILENAME, REGIONS_FILENAME)

_WORST_CASE_COUNT = 5


def write_evaluation_report(
    evaluation: Evaluation, card: ModelCard, example_images: Mapping[int, CaseImages], output_directory: Path
) -> None:
    """Write `EVALUATION_FILENAMES`. The page has one figure for each case number in `example_images`."""
    model_identity = {"task": card.task, "recipe": card.recipe, "weights_sha256": card.weights_sha256}
    write_report_json(evaluation, FORMAT_VERSION, output_directory, model=model_identity)
    _write_csv_files(evaluation, output_directory)
    _write_page(evaluation, card, example_images, output_directory / REPORT_HTML_FILENAME)


def collect_warnings(evaluation: Evaluation) -> list[str]:
    """Return a message for overlap with the training data, for skipped checks, and for each baseline that wins a case.

    The full-dose scan is not a baseline, because a user could not choose it instead of the model.
    """
    messages = []
    if evaluation.seen_in_training:
        messages.append(
            "This cohort overlaps the model's training data, in case(s) "
            f"{_format_case_numbers(evaluation.seen_in_training)}. The scores are optimistically biased."
        )
    if evaluation.forced:
        messages.append(
            format_message(
                "The input checks were skipped with `force=True`, so images can be misaligned or outside the model's "
                "valid range."
            )
        )
    metric_name = evaluation.main_measure
    for method in evaluation.scores:
        if method in (MODEL_METHOD, FULL_DOSE_METHOD):
            continue
        case_numbers = [
            case_number
            for case_number, metrics in evaluation.cases.items()
            if metrics.scores[MODEL_METHOD][metric_name] > metrics.scores[method][metric_name]
        ]
        if case_numbers:
            messages.append(
                f"The model has a larger error than '{method}' in case(s) {_format_case_numbers(case_numbers)}."
            )
    return messages


def _format_case_numbers(case_numbers: Iterable[int]) -> str:
    return ", ".join(map(str, case_numbers))


def _write_csv_files(evaluation: Evaluation, output_directory: Path) -> None:
    score_rows = [
        {"case": case_number, "dose": metrics.dose, "method": method, **scores}
        for case_number, metrics in evaluation.cases.items()
        for method, scores in metrics.scores.items()
    ]
    write_table(score_rows, output_directory / SCORES_FILENAME)
    region_rows = [
        {"case": case_number, "method": method, "region": region_name, "error_percent": bias_percent}
        for case_number, metrics in evaluation.cases.items()
        for method, bias_by_region in metrics.regions_percent.items()
        for region_name, bias_percent in bias_by_region.items()
    ]
    write_table(region_rows, output_directory / REGIONS_FILENAME)


def _write_page(evaluation: Evaluation, card: ModelCard, example_images: Mapping[int, CaseImages], path: Path) -> None:
    cases = evaluation.cases.values()
    figures = {}
    for case_number, images in example_images.items():
        title = f"Case {case_number}"
        figures[title] = render_png(partial(plot_case_images, images, title=title))
    context = {
        "card": card,
        "case_count": len(cases),
        "origins": sorted({"simulated" if metrics.simulated else "real" for metrics in cases}),
        "references": sorted({metrics.reference for metrics in cases}),
        "warnings": collect_warnings(evaluation),
        "primary_metric_heading": METRIC_FORMATS[evaluation.main_measure].heading,
        "score_table": _build_score_table(evaluation),
        "region_table": _build_region_table(evaluation),
        "worst_case_table": _build_worst_case_table(evaluation),
        "figures": figures,
    }
    if evaluation.main_measure == "nmse":
        write_html(
            "denoiser_evaluation.html",
            path,
            **context,
            dose_response=build_dose_response(evaluation),
            lesion_table=_build_lesion_table(evaluation),
            max_lesion_count=MAX_LESIONS_PER_CASE,
            lesion_psf_fwhm_mm=LESION_PSF_FWHM_MM,
        )
    else:
        write_html("pseudo_ct_evaluation.html", path, **context)


def _build_score_table(evaluation: Evaluation) -> Table:
    metric_names = list(evaluation.scores[MODEL_METHOD])
    rows = [
        [
            method,
            *(format_mean_sd(scores.get(name), METRIC_FORMATS[name].format_spec) for name in metric_names),
            format_p_value(evaluation.p_values.get(method)),
        ]
        for method, scores in evaluation.scores.items()
    ]
    return Table(["Method", *(METRIC_FORMATS[name].heading for name in metric_names), "p"], rows)


def _build_region_table(evaluation: Evaluation) -> Table:
    bias_by_method = evaluation.regions_percent
    rows = [
        [region_name, *(format_limits_of_agreement(biases.get(region_name)) for biases in bias_by_method.values())]
        for region_name in bias_by_method[MODEL_METHOD]
    ]
    return Table(["ROI", *bias_by_method], rows)


def _build_lesion_table(evaluation: Evaluation) -> Table:
    recovery_by_method = evaluation.lesions_kept
    rows = [
        [lesion_type, *(format_mean_sd(recoveries[lesion_type], ".0%") for recoveries in recovery_by_method.values())]
        for lesion_type in recovery_by_method[MODEL_METHOD]
    ]
    return Table(["Lesion", *recovery_by_method], rows)


def _build_worst_case_table(evaluation: Evaluation) -> Table:
    metric_names = list(evaluation.scores[MODEL_METHOD])
    rows = []
    for case_number in evaluation.rank_cases_by_error()[:_WORST_CASE_COUNT]:
        scores = evaluation.cases[case_number].scores[MODEL_METHOD]
        cells = [format(scores[name], METRIC_FORMATS[name].format_spec) for name in metric_names]
        rows.append([str(case_number), *cells])
    return Table(["Case", *(METRIC_FORMATS[name].heading for name in metric_names)], rows)
