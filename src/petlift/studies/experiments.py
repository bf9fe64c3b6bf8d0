"""One experiment in one fold, which the docs call a cell: its trainings, its scores and its result file."""

import csv
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from petlift.core.limits import check_text_file_size
from petlift.datasets.case import Case
from petlift.datasets.splits import split_cases
from petlift.denoising.denoiser import Denoiser
from petlift.evaluation.study_results import TrainingHistory
from petlift.io.atomic import stage_files
from petlift.io.images import write_image
from petlift.pseudoct.model import CtModel
from petlift.runtime.devices import select_device
from petlift.runtime.errors import check_format_version, wrap_read_errors
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.studies.design import AnyStudyDesign, DisplayRange, Experiment, TrainingSpec
from petlift.studies.scale import FINE_TUNING_LENGTH_FRACTION, StudyScale, compute_budget_weight
from petlift.workflows.batch import sanitize_filename
from petlift.workflows.run_directory import read_stored_plan
from petlift.workflows.train import train

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_RESULT_FILENAME = "cell.json"
_VALIDATION_FRACTION = 1 / 8
_TIMED_STEP_COUNT = 3


class FoldResult(BaseModel):
    """The content of `cell.json`. The file is written last, so its existence marks the task as complete.

    Attributes:
        measures: The values by case number, method and metric name.
        histories: The history of each training, by its name.
        examples: The display range of each example image, by caption, in the order of the files' indices.
    """

    format_version: int = FORMAT_VERSION
    measures: dict[int, dict[str, dict[str, float]]]
    histories: dict[str, TrainingHistory]
    examples: dict[str, DisplayRange]


class _TimingCompleteError(Exception):
    """Raised by a progress callback to abort a training whose steps have been timed."""


def format_example_filename(example_index: int) -> str:
    return f"example-{example_index}.nii.gz"


@dataclass(frozen=True)
class FoldTask:
    """One experiment in one fold. It is picklable, so that a Dask worker can run it."""

    design: AnyStudyDesign
    experiment: Experiment
    fold_index: int
    training_cases: Sequence[Case]
    test_cases: Mapping[int, Case]
    """By 1-based index in the cohort."""
    root_directory: Path
    scale: StudyScale
    device: str

    @property
    def directory(self) -> Path:
        return self.root_directory / f"{sanitize_filename(self.experiment.name)}-{self.fold_index + 1}"

    def read_result(self) -> FoldResult | None:
        """Return None if the task is not complete."""
        path = self.directory / _RESULT_FILENAME
        if not path.exists():
            return None
        with wrap_read_errors(str(path)):
            result = FoldResult.model_validate_json(check_text_file_size(path).read_bytes())
        check_format_version(result.format_version, FORMAT_VERSION, path)
        return result

    def run_fold(self, progress: ProgressCallback = ignore_progress) -> None:
        """Run or resume the trainings, score the test cases, and write `cell.json`."""
        start_time = time.perf_counter()
        models, histories = {}, {}
        for training in self.experiment.trainings:
            models[training.name] = self._train_model(training, self.directory, self.scale, progress)
            histories[training.name] = _read_history(self.directory / sanitize_filename(training.name))
        with stage_files(self.directory) as staging_directory:
            metrics_by_case, example_ranges = self._evaluate_test_cases(models, staging_directory)
        with stage_files(self.directory) as staging_directory:
            result = FoldResult(measures=metrics_by_case, histories=histories, examples=example_ranges)
            (staging_directory / _RESULT_FILENAME).write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
        logger.info(
            "Completed experiment '%s' in fold %d, with %d test case(s), in %.1f s",
            self.experiment.name,
            self.fold_index + 1,
            len(self.test_cases),
            time.perf_counter() - start_time,
        )

    def estimate_training_time_s(self, scratch_directory: Path) -> float:
        """Return the time of all trainings without a budget, extrapolated from a few steps of the first."""
        if not self.experiment.trainings:
            return 0.0
        timed_training = self.experiment.trainings[0]
        timestamps_s: list[float] = []
        completed_fractions: list[float] = []

        def record_step(task_name: str, completed_fraction: float, message: str) -> None:
            if task_name.startswith("Training"):
                timestamps_s.append(time.perf_counter())
                completed_fractions.append(completed_fraction)
                if len(timestamps_s) > _TIMED_STEP_COUNT or completed_fraction == 1:
                    raise _TimingCompleteError

        with suppress(_TimingCompleteError):
            self._train_model(timed_training, scratch_directory, replace(self.scale, stage_budget_s=None), record_step)
        timed_fraction = max(completed_fractions[-1] - completed_fractions[0], 1e-9)
        stage_time_s = (timestamps_s[-1] - timestamps_s[0]) / timed_fraction
        if timed_training.recipe == "imitation":  # Its first phase has half of its steps.
            stage_time_s *= 2
        if timed_training.parent:
            stage_time_s /= FINE_TUNING_LENGTH_FRACTION
        return stage_time_s * sum(map(compute_budget_weight, self.experiment.trainings))

    def _train_model(
        self, training: TrainingSpec, directory: Path, scale: StudyScale, progress: ProgressCallback
    ) -> Denoiser | CtModel:
        cases = [replace(case, split="") for case in self.training_cases if training.group in ("", case.group)]
        split = split_cases(cases, seed=scale.seed, validation_fraction=_VALIDATION_FRACTION)
        model_directories = {spec.name: directory / sanitize_filename(spec.name) for spec in self.experiment.trainings}
        settings = scale.compute_settings(training)
        # The release that started the training may have had another default learning rate.
        if stored_plan := read_stored_plan(model_directories[training.name]):
            settings["learning_rate"] = stored_plan["learning_rate"]
        return train(
            training.recipe,
            split.train,
            model_directories[training.name],
            validation=split.validation,
            settings=settings,
            from_model=model_directories.get(training.parent, training.parent or None),
            budget_s=scale.stage_budget_s and scale.stage_budget_s * compute_budget_weight(training),
            seed=scale.seed,
            device=self.device,
            progress=progress,
        )

    def _evaluate_test_cases(
        self, models: Mapping[str, Denoiser | CtModel], example_directory: Path
    ) -> tuple[dict[int, dict[str, dict[str, float]]], dict[str, DisplayRange]]:
        """Return the metrics by case number, and the display ranges of the images written to `example_directory`."""
        device = select_device(self.device)
        # A figure combines several experiments, so all must show the same case: the first of the first fold.
        has_example_case = self.fold_index == 0 and not self.experiment.test_group
        metrics_by_case = {}
        example_ranges: dict[str, DisplayRange] = {}
        for index, (case_number, case) in enumerate(self.test_cases.items()):
            with case.prefix_errors():
                case_result = self.design.evaluate_case(case, models, device)
            metrics_by_case[case_number] = case_result.metrics
            if has_example_case and index == 0:
                for example_index, (caption, (image, display_range)) in enumerate(case_result.images.items()):
                    write_image(image, example_directory / format_example_filename(example_index))
                    example_ranges[caption] = display_range
        return metrics_by_case, example_ranges


def _read_history(model_directory: Path) -> TrainingHistory:
    with (model_directory / "history.csv").open(encoding="utf-8-sig") as file:
        return [{column: float(cell) for column, cell in row.items() if cell} for row in csv.DictReader(file)]
