"""Reduction of a study's network widths and training lengths from those of its paper."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from petlift.denoising.recipes import Recipe
from petlift.pseudoct.recipes import CtRecipe
from petlift.studies.design import TrainingSpec
from petlift.training.recipes import FINE_TUNING_LEARNING_RATE_FACTOR
from petlift.workflows.jobs import create_training_job

FINE_TUNING_LENGTH_FRACTION = 0.25

_MIN_NETWORK_WIDTH = 2


@dataclass(frozen=True, kw_only=True)
class StudyScale:
    """The settings that apply to all trainings of a study.

    Attributes:
        width_divisor: The argument `narrow` of `study`.
        length_divisor: The argument `shorten` of `study`.
        settings: Overrides that are applied after the divisors, by recipe name and then by field name.
        seed: The seed of the validation split and of each training.
        stage_budget_s: The time limit of one training stage, or None for no limit.
    """

    width_divisor: float
    length_divisor: float
    settings: Mapping[str, Mapping[str, Any]]
    seed: int
    stage_budget_s: float | None = None

    def compute_settings(self, training: TrainingSpec) -> dict[str, Any]:
        """Return the argument `settings` of `train` for `training` at this scale."""
        settings = dict(training.settings)
        recipe = _create_recipe(training)
        length_factor = (FINE_TUNING_LENGTH_FRACTION if training.parent else 1) / self.length_divisor
        if isinstance(recipe, Recipe):
            settings["epochs"] = recipe.epochs * length_factor
        else:
            settings["steps"] = math.ceil(recipe.steps * length_factor)
        if training.is_width_scaled:
            settings["width"] = max(round(recipe.width / self.width_divisor), _MIN_NETWORK_WIDTH)
        settings |= self.settings.get(training.recipe, {})
        if not training.parent:
            return settings
        if "learning_rate" in settings:
            settings["learning_rate"] *= FINE_TUNING_LEARNING_RATE_FACTOR
        # The parent model fixes the architecture.
        return {name: value for name, value in settings.items() if name not in recipe.architecture}


def compute_budget_weight(training: TrainingSpec) -> float:
    """Return the time budget of `training` as a multiple of `StudyScale.stage_budget_s`."""
    if training.parent:
        return FINE_TUNING_LENGTH_FRACTION
    recipe = _create_recipe(training)
    return recipe.stages if isinstance(recipe, Recipe) else 1


def _create_recipe(training: TrainingSpec) -> Recipe | CtRecipe:
    return create_training_job(training.recipe, dict(training.settings), None).recipe
