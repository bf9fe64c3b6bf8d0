"""Evaluation of a model on every test case of a cohort."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from petlift.datasets.case import Case
from petlift.datasets.splits import label_related_cases
from petlift.evaluation.case_images import CaseImages
from petlift.evaluation.case_metrics import MODEL_METHOD, CaseMetrics
from petlift.evaluation.evaluators import CaseEvaluator
from petlift.evaluation.summary import Evaluation
from petlift.runtime.progress import ProgressCallback
from petlift.training.model_file import ModelCard, hash_source

logger = logging.getLogger(__name__)


def evaluate_cohort(
    evaluator: CaseEvaluator, cases: Sequence[Case], card: ModelCard, progress: ProgressCallback
) -> tuple[Evaluation, dict[int, CaseImages]]:
    """Score the cases whose split is `test`, or all `cases` if there is none.

    Returns:
        The evaluation, and by case number the images of the case with the largest error and of the first case, in
        that order.
    """
    test_cases = _select_test_cases(cases)
    training_digests = {
        digest for key in ("fingerprints", "sources") for digest in card.training_data.get(key, "").split()
    }
    metrics_by_case: dict[int, CaseMetrics] = {}
    errors_by_case: dict[int, float] = {}
    example_images: dict[int, CaseImages] = {}
    overlapping_case_numbers = []
    first_case_number = next(iter(test_cases))
    for index, (case_number, case) in enumerate(test_cases.items()):
        progress("Evaluating", index / len(test_cases), f"case {index + 1} of {len(test_cases)}")
        start_time = time.perf_counter()
        with case.prefix_errors():
            result = evaluator.evaluate_case(case)
        metrics_by_case[case_number] = replace(result.metrics, group=case.group)
        errors_by_case[case_number] = result.metrics.scores[MODEL_METHOD][evaluator.primary_metric]
        if training_digests & {hash_source(case.source), *result.reference_digests}:
            overlapping_case_numbers.append(case_number)
        # At most two cases' images stay in memory, whatever the size of the cohort.
        if case_number == max(errors_by_case, key=errors_by_case.__getitem__):
            first_case_images = example_images.get(first_case_number, result.images)
            example_images = {case_number: result.images, first_case_number: first_case_images}
        logger.info(
            "Scored case %d of %d in %.1f s: %s %.4g",
            index + 1,
            len(test_cases),
            time.perf_counter() - start_time,
            evaluator.primary_metric,
            errors_by_case[case_number],
        )
    subject_ids = list(map(str, label_related_cases(list(test_cases.values()))))
    evaluation = Evaluation.from_cases(metrics_by_case, subject_ids, evaluator.primary_metric, overlapping_case_numbers)
    return evaluation, example_images


def _select_test_cases(cases: Sequence[Case]) -> dict[int, Case]:
    """Return the cases to score, by their 1-based index in `cases`."""
    cases_by_number = dict(enumerate(cases, 1))
    return {number: case for number, case in cases_by_number.items() if case.split == "test"} or cases_by_number
