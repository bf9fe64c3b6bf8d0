"""The settings of a pseudo-CT model, and the named recipes that supply their defaults."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from petlift.core.settings import Settings
from petlift.runtime.errors import ArgumentError

PatchShape = tuple[int, int, int]

_PATCH_SIZE_MULTIPLE = 8
_MAX_PATCH_SIZE = 128


class CtRecipe(Settings):
    """The architecture and training settings of a pseudo-CT network.

    The defaults are those of the baseline in Kläser et al. 2019.

    Attributes:
        backbone: The network architecture, `highresnet` or `unet`.
        dims: 2 for convolutions within axial slices, or 3 for volumetric convolutions.
        width: The number of feature maps in the first layer.
        context: For `dims=2`, the number of neighbouring slices on each side that are also input.
        t2: Whether the network takes a T2 in addition to the T1.
        hypotheses: The number of pseudo-CTs that the network outputs, trained with a winner-takes-all loss.
        dropout: The dropout probability before the last layer. At inference, Monte Carlo dropout samples replace the
            hypotheses, so it requires `hypotheses=1`.
        pet_loss: The loss on the PET residual: `none`, `imitation` (predicted by a second network) or `physics`
            (computed with the projector).
        pet_weight: The magnitude of the PET loss relative to the CT loss.
        consensus: The weight of the loss on the mean of the hypotheses. The winner-takes-all loss has the weight
            `1 - consensus`.
        augment: Whether to randomise the left-right flip, contrast, bias field, noise, background and FOV of a patch.
        patch: The patch shape, in voxels of 2 mm. The default is a whole axial slice of most heads.
        slices: For `dims=2`, the number of central slices of each head to train on, or None for all. The paper uses 20.
        batch: The number of patches per step.
        optimizer: `adam` or `muon`.
        learning_rate: The peak learning rate.
        steps: The number of optimiser steps, summed over all phases.
        warm_up: The fraction of each phase during which the learning rate rises.
        hold: The fraction of each phase after which the learning rate decays linearly to zero.
    """

    backbone: Literal["highresnet", "unet"] = "highresnet"
    dims: Literal[2, 3] = 2
    width: int = Field(default=16, ge=2, le=128)
    context: int = Field(default=0, ge=0, le=8)
    t2: bool = False
    hypotheses: int = Field(default=1, ge=1, le=16)
    dropout: float = Field(default=0.0, ge=0, le=0.9)

    pet_loss: Literal["none", "imitation", "physics"] = "none"
    pet_weight: float = Field(default=1.0, gt=0)
    consensus: float = Field(default=0.0, ge=0, le=1)
    augment: bool = False

    patch: PatchShape = (96, 120, 1)
    slices: int | None = Field(default=None, ge=1)
    batch: int = Field(default=4, ge=1, le=256)
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0)
    steps: int = Field(default=30_000, ge=1)
    warm_up: float = Field(default=0.0, ge=0, lt=1)
    hold: float = Field(default=2 / 3, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        has_remainder = any(size % _PATCH_SIZE_MULTIPLE for size in self.patch[: self.dims])
        if has_remainder or min(self.patch) <= 0 or max(self.patch) > _MAX_PATCH_SIZE:
            raise ArgumentError(
                f"The sizes in `patch` must be positive multiples of {_PATCH_SIZE_MULTIPLE}, up to {_MAX_PATCH_SIZE}, "
                f"got {self.patch}."
            )
        if self.dims == 2 and self.patch[2] != 1:
            raise ArgumentError(f"With `dims=2`, the axial size of `patch` must be 1, got {self.patch[2]}.")
        if self.dims == 3 and (self.context or self.slices):
            raise ArgumentError("`context` and `slices` require `dims=2`, got `dims=3`.")
        if self.dropout and self.hypotheses > 1:
            raise ArgumentError(
                f"Use `dropout` > 0 or `hypotheses` > 1, not both: got {self.dropout:g} and {self.hypotheses}."
            )
        return self

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The manifest columns of the network's MR inputs, in channel order."""
        return ("t1", "t2") if self.t2 else ("t1",)

    @property
    def architecture(self) -> dict[str, Any]:
        """The settings that determine the shapes of the weights, which fine-tuning cannot change."""
        return {name: getattr(self, name) for name in ("backbone", "dims", "width", "context", "t2", "hypotheses")}


CT_RECIPES: dict[str, dict[str, Any]] = {
    "highresnet": {},
    "multi-hypothesis": {"hypotheses": 3},
    "imitation": {"hypotheses": 3, "pet_loss": "imitation"},
    "physics": {"hypotheses": 3, "pet_loss": "physics", "pet_weight": 0.3, "consensus": 0.8, "backbone": "unet"},
}

_UNET_DEFAULTS = {
    "width": 32,
    "optimizer": "muon",
    "learning_rate": 5e-3,
    "warm_up": 0.03,
    "hold": 0.2,
    "augment": True,
}
_DEFAULTS_BY_BACKBONE_AND_DIMS: dict[tuple[str, int], dict[str, Any]] = {
    ("highresnet", 3): {"patch": (48, 48, 48), "batch": 2},
    ("unet", 2): _UNET_DEFAULTS | {"batch": 6, "context": 1},
    ("unet", 3): _UNET_DEFAULTS | {"patch": (48, 48, 48), "batch": 2},
}


def create_ct_recipe(name: str, settings: dict[str, Any]) -> CtRecipe:
    """Return the recipe `name` with `settings` applied. The other defaults depend on `backbone` and `dims`.

    An integer `patch` gives a square patch in 2D and a cubic patch in 3D.
    """
    overrides = CT_RECIPES[name] | settings
    backbone, dims = overrides.get("backbone", "highresnet"), overrides.get("dims", 2)
    if isinstance(patch_size := overrides.get("patch"), int):
        overrides["patch"] = patch_size, patch_size, patch_size if dims == 3 else 1
    return CtRecipe(**_DEFAULTS_BY_BACKBONE_AND_DIMS.get((backbone, dims), {}) | overrides)
