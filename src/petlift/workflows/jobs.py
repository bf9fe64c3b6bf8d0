"""The task-specific steps of `train`, for denoisers and for pseudo-CT models, behind one interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from torch import Tensor

from petlift.core.paths import StrPath
from petlift.datasets.case import Case
from petlift.datasets.splits import CohortSplit
from petlift.denoising.card import compute_denoiser_validation_metrics, compute_valid_range, summarize_training_data
from petlift.denoising.denoiser import DENOISER_TASK, Denoiser, load_model
from petlift.denoising.pairs import TrainingPair, prepare_pair, select_pairs_with_target
from petlift.denoising.recipes import DENOISER_RECIPES, Recipe, create_denoiser_recipe
from petlift.denoising.training import train_denoiser_stages
from petlift.pseudoct.card import ATTENUATION_CURVE, MR_VALID_RANGE, compute_ct_validation_metrics
from petlift.pseudoct.model import PSEUDO_CT_TASK, CtModel, load_ct_model
from petlift.pseudoct.recipes import CT_RECIPES, CtRecipe, create_ct_recipe
from petlift.pseudoct.samples import CtSample, prepare_ct_sample
from petlift.pseudoct.training import train_pseudo_ct_phases
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback
from petlift.runtime.threads import get_thread_count, map_in_threads, split_range
from petlift.training.loop import TrainingOptions
from petlift.training.model_file import ValidRange
from petlift.training.recipes import resolve_recipe
from petlift.training.samples import SampleSplit

SampleT = TypeVar("SampleT")


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The trained weights, and the task-specific entries of the model card."""

    weights: dict[str, Tensor]
    valid_range: ValidRange
    training_metadata: dict[str, object]
    """Entries of `ModelCard.training_data`, in addition to those that all tasks share."""
    validation_metrics: Mapping[str, object]


@dataclass(frozen=True)
class PreparedTraining:
    """The preprocessed cases, and the function that trains on them."""

    samples: SampleSplit
    fit_model: Callable[[TrainingOptions], TrainingResult]


class TrainingJob(Protocol):
    """A resolved recipe, with the steps of `train` that depend on its task."""

    task: str
    curve_labels: dict[str, str]
    """The axis label of each history column to plot."""

    @property
    def recipe(self) -> Recipe | CtRecipe: ...

    @property
    def parent_model(self) -> Denoiser | CtModel | None:
        """The model to fine-tune."""

    def prepare_training(self, split: CohortSplit, directory: Path, progress: ProgressCallback) -> PreparedTraining:
        """Validate and preprocess the cases of `split`, and store them in `directory`."""

    def load_model(self, directory: Path) -> Denoiser | CtModel: ...


class DenoiserJob:
    """The `TrainingJob` of the denoiser recipes."""

    task = DENOISER_TASK

    def __init__(self, recipe_name: str, settings: dict[str, Any], from_model: StrPath | None) -> None:
        self.parent_model = None if from_model is None else load_model(from_model)
        if self.parent_model and self.parent_model.card.recipe != recipe_name:
            raise ArgumentError(
                f"`recipe` must be {self.parent_model.card.recipe}, the recipe of the model in `from_model`, "
                f"got {recipe_name}."
            )
        parent_recipe = self.parent_model.recipe if self.parent_model else None
        self.recipe = resolve_recipe(partial(create_denoiser_recipe, recipe_name), settings, parent_recipe)
        self.curve_labels = {
            self.recipe.loss: f"training loss ({self.recipe.loss})",
            "validation_nmse": "validation NMSE",
        }

    def prepare_training(self, split: CohortSplit, directory: Path, progress: ProgressCallback) -> PreparedTraining:
        def prepare_pairs(cases: Sequence[Case], subset_name: str) -> list[TrainingPair]:
            return _prepare_cases(self._prepare_case, cases, subset_name, directory, progress)

        training_pairs = prepare_pairs(split.train, "training")
        validation_pairs = prepare_pairs(split.validation, "validation")

        def fit_model(options: TrainingOptions) -> TrainingResult:
            select_pairs_with_target(training_pairs, "training")  # Only a check: t-dl also trains on the others.
            scored_pairs = select_pairs_with_target(validation_pairs, "validation")
            initial_stages = self.parent_model.stages if self.parent_model else None
            stages = train_denoiser_stages(self.recipe, training_pairs, scored_pairs, initial_stages, options)
            if self.recipe.stages > 1:  # Training has overwritten the low-dose channel with a stage's estimate.
                scored_pairs = select_pairs_with_target(prepare_pairs(split.validation, "validation"), "validation")
            return TrainingResult(
                weights=stages.state_dict(),
                valid_range=compute_valid_range(training_pairs),
                training_metadata=summarize_training_data(training_pairs, scored_pairs),
                validation_metrics=compute_denoiser_validation_metrics(stages, self.recipe, scored_pairs, progress),
            )

        return PreparedTraining(SampleSplit(training_pairs, validation_pairs), fit_model)

    def load_model(self, directory: Path) -> Denoiser:
        return load_model(directory)

    def _prepare_case(self, case: Case, path: Path) -> TrainingPair:
        return prepare_pair(case, self.recipe, path)


class PseudoCtJob:
    """The `TrainingJob` of the pseudo-CT recipes."""

    task = PSEUDO_CT_TASK

    def __init__(self, recipe_name: str, settings: dict[str, Any], from_model: StrPath | None) -> None:
        self.parent_model = None if from_model is None else load_ct_model(from_model)
        parent_recipe = self.parent_model.recipe if self.parent_model else None
        self.recipe = resolve_recipe(partial(create_ct_recipe, recipe_name), settings, parent_recipe)
        self.curve_labels = {
            "ct_loss": "CT loss",
            "validation_mae_hu": "validation error, HU",
            "validation_pet_percent": "validation PET error, %",
        }

    def prepare_training(self, split: CohortSplit, directory: Path, progress: ProgressCallback) -> PreparedTraining:
        training_samples = _prepare_cases(self._prepare_case, split.train, "training", directory, progress)
        validation_samples = _prepare_cases(self._prepare_case, split.validation, "validation", directory, progress)

        def fit_model(options: TrainingOptions) -> TrainingResult:
            initial_network = self.parent_model.network if self.parent_model else None
            network, history = train_pseudo_ct_phases(
                self.recipe, training_samples, validation_samples, initial_network, options
            )
            return TrainingResult(
                weights=network.state_dict(),
                valid_range=MR_VALID_RANGE,
                training_metadata={"attenuation_curve": ATTENUATION_CURVE},
                validation_metrics=compute_ct_validation_metrics(network, validation_samples, history, progress),
            )

        return PreparedTraining(SampleSplit(training_samples, validation_samples), fit_model)

    def load_model(self, directory: Path) -> CtModel:
        return load_ct_model(directory)

    def _prepare_case(self, case: Case, path: Path) -> CtSample:
        return prepare_ct_sample(case, self.recipe.input_columns, path)


def create_training_job(recipe_name: str, settings: dict[str, Any], from_model: StrPath | None) -> TrainingJob:
    """Return the job for `recipe_name` with `settings` applied, which fine-tunes `from_model` if given."""
    if recipe_name in DENOISER_RECIPES:
        return DenoiserJob(recipe_name, settings, from_model)
    if recipe_name in CT_RECIPES:
        return PseudoCtJob(recipe_name, settings, from_model)
    raise ArgumentError(f"`recipe` must be one of {', '.join(DENOISER_RECIPES | CT_RECIPES)}, got '{recipe_name}'.")


def _prepare_cases(
    prepare_case: Callable[[Case, Path], SampleT],
    cases: Sequence[Case],
    subset_name: str,
    directory: Path,
    progress: ProgressCallback,
) -> list[SampleT]:
    """Run `prepare_case` on `cases` in threads, in chunks between which progress is reported."""
    task_name = f"Reading {subset_name} scans"
    samples: list[SampleT] = []
    for chunk_slice in split_range(len(cases), 2 * get_thread_count()):
        progress(task_name, chunk_slice.start / len(cases), "")
        samples += map_in_threads(
            lambda index: prepare_case(cases[index], directory / f"{subset_name}-{index}.npy"),
            range(len(cases))[chunk_slice],
        )
    progress(task_name, 1, "")
    return samples
