"""Resolution of a recipe's settings, for training from scratch and for fine-tuning."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from petlift.runtime.errors import ArgumentError

FINE_TUNING_LEARNING_RATE_FACTOR = 0.25


class TrainingRecipe(Protocol):
    """The part of `Recipe` and `CtRecipe` that `resolve_recipe` uses."""

    @property
    def learning_rate(self) -> float: ...

    @property
    def architecture(self) -> dict[str, Any]: ...

    def model_dump(self) -> dict[str, Any]: ...


RecipeT = TypeVar("RecipeT", bound=TrainingRecipe)


def resolve_recipe(
    create_recipe: Callable[[dict[str, Any]], RecipeT], settings: dict[str, Any], parent_recipe: RecipeT | None
) -> RecipeT:
    """Return the recipe that `create_recipe` builds from `settings`.

    `parent_recipe` is that of the model to fine-tune, if any. It fixes the architecture, and the default learning
    rate is then multiplied by `FINE_TUNING_LEARNING_RATE_FACTOR`.
    """
    if unknown_names := sorted(settings.keys() - create_recipe({}).model_dump().keys()):
        raise ArgumentError(f"This recipe has no setting {', '.join(f'`{name}`' for name in unknown_names)}. Omit it.")
    if parent_recipe is None:
        return create_recipe(settings)
    architecture = parent_recipe.architecture
    learning_rate = create_recipe(architecture).learning_rate * FINE_TUNING_LEARNING_RATE_FACTOR
    recipe = create_recipe({"learning_rate": learning_rate} | architecture | settings)
    conflicts = [
        f"`{name}` from {parent_value!r} to {getattr(recipe, name)!r}"
        for name, parent_value in architecture.items()
        if getattr(recipe, name) != parent_value
    ]
    if conflicts:
        raise ArgumentError(f"Fine-tuning cannot change the model's {', or '.join(conflicts)}. Omit that setting.")
    return recipe
