"""The denoiser recipes: named sets of defaults for the fields of `Recipe`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from petlift.core.settings import Settings
from petlift.runtime.errors import ArgumentError


class Recipe(Settings):
    """The architecture and training settings of a denoiser. The defaults are those of Wang et al. 2018.

    The field names are the keys of the `settings` argument of `train`, and of `settings` in a model card. An invalid
    value or combination raises `ArgumentError`.

    Attributes:
        network: `cgan` is the paper's U-net generator, `wiener` a learned Wiener filter that a small U-net refines,
            and `compact` a small U-net alone. `auto-context`, `m-sr` and `t-dl` are the paper's comparison methods.
        view: `3d` for cubic patches, or the orientation of 2D patches: `sagittal`, `coronal` or `axial`.
        skips: Whether `cgan` has skip connections. Without them it has six layers.
        width: The number of feature maps in the first layer, from 2 to 128. `m-sr` has `256 * width` atoms, and
            `t-dl` has `8 * width`.
        guides: The MR columns of the manifest, `t1` or `t2`, that are additional input channels.
        stages: The number of networks, from 1 to 5 (H in algorithm 1). Each refines the previous estimate.
        patch: The side of a training patch in voxels: a multiple of 4 from 16 to 128, and a power of 2 for `cgan`.
        stride: The spacing in voxels, from 4 to `patch`, of the patches that `cgan` trains on and averages.
        batch_statistics: Whether `cgan` uses batch statistics and dropout in inference, as in the paper. The result
            then depends on the tiling.
        loss: The estimation loss: `l1`, `l2`, or `log_l2`, the logarithm of each patch's mean squared error.
        loss_weight: The weight of the estimation loss (lambda in equation 4).
        adversarial: Whether to train against a discriminator.
        contrast_weight: For `wiener`, the weight, from 0 to 5, of the loss on errors that correlate with the
            anatomy. It requires the true activity of a simulated cohort.
        noise_free_target: Whether the target is the noise-free reconstruction, where the cohort has one, instead of
            the full-dose scan.
        drift_tolerance: If the means of a pair differ by more than this fraction, the target is rescaled, so that
            the model learns no dose ratio.
        augment: Whether to draw patches at random positions in the head, flip them, and vary their noise where the
            noise-free image is available.
        unsettled_guides: With `augment`, whether to shift the MR and add MR-only lesions, which limits the model's
            reliance on it.
        spots: With `augment`, the fraction of patches that get synthetic hot and cold lesions, so that the model
            learns to preserve lesions.
        optimizer: `adam` or `muon`. `cgan` requires `adam`.
        learning_rate: The peak learning rate.
        largest_gradient: The norm to which the generator's gradient is clipped, or None for no clipping.
        batch: The number of patches per step, from 1 to 1024.
        epochs: The number of epochs per stage. An epoch is every patch at `stride`, or with `augment`, 125 patches
            per scan.
        warm_up: The fraction of each stage over which the learning rate rises to its peak.
        hold: The fraction of each stage after which the learning rate decays linearly to zero.
        capture: Whether to compile the generator and, on a GPU, replay it as a CUDA graph. The first step then takes
            about a minute.
    """

    network: Literal["cgan", "wiener", "compact", "auto-context", "m-sr", "t-dl"] = "cgan"
    view: Literal["3d", "sagittal", "coronal", "axial"] = "3d"
    skips: bool = True
    width: int = Field(default=64, ge=2, le=128)
    guides: tuple[Literal["t1", "t2"], ...] = ()
    stages: int = Field(default=2, ge=1, le=5)
    patch: int = Field(default=64, ge=16, le=128)
    stride: int = Field(default=16, ge=4)
    batch_statistics: bool = False

    loss: Literal["l1", "l2", "log_l2"] = "l1"
    loss_weight: float = Field(default=300.0, gt=0)
    adversarial: bool = True
    contrast_weight: float = Field(default=0.0, ge=0, le=5)
    noise_free_target: bool = False
    drift_tolerance: float = Field(default=0.15, ge=0)
    augment: bool = False
    unsettled_guides: bool = False
    spots: float = Field(default=0.0, ge=0, le=1)

    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=2e-4, gt=0)
    largest_gradient: float | None = Field(default=None, gt=0)
    batch: int = Field(default=4, ge=1, le=1024)
    epochs: float = Field(default=200.0, gt=0)
    warm_up: float = Field(default=0.0, ge=0, lt=1)
    hold: float = Field(default=0.5, ge=0, lt=1)
    capture: bool = False

    @model_validator(mode="after")
    def _check_field_combinations(self) -> Self:
        if self.network == "cgan":
            if self.patch not in (16, 32, 64, 128):
                raise ArgumentError(f"`patch` must be 16, 32, 64 or 128 for the cgan network, got {self.patch}.")
            if self.optimizer != "adam":
                raise ArgumentError(f"`optimizer` must be adam for the cgan network, got {self.optimizer}.")
        else:
            required_view = "axial" if self.network == "auto-context" else "3d"
            if self.view != required_view:
                raise ArgumentError(f"`view` must be {required_view} for the {self.network} network, got {self.view}.")
            if not self.skips:
                raise ArgumentError(f"`skips=False` requires the cgan network, got {self.network}.")
        if self.patch % 4 != 0 or self.patch < self.stride:
            raise ArgumentError(f"`patch` must be a multiple of 4 and >= `stride` ({self.stride}), got {self.patch}.")
        if self.augment and self.view not in ("3d", "axial"):
            raise ArgumentError(f"`view` must be 3d or axial with `augment=True`, got {self.view}.")
        if self.is_sparse and self.adversarial:
            raise ArgumentError(f"`adversarial=True` requires a neural network, but {self.network} is a dictionary.")
        if len(set(self.guides)) != len(self.guides):
            raise ArgumentError(f"`guides` must not contain duplicates, got {', '.join(self.guides)}.")
        return self

    @property
    def channel_count(self) -> int:
        """The number of input channels: the PET and the MR guides."""
        return 1 + len(self.guides)

    @property
    def is_sparse(self) -> bool:
        """Whether `network` is a sparse-representation method, which has a dictionary and no optimiser."""
        return self.network in ("m-sr", "t-dl")

    @property
    def slice_axis(self) -> int | None:
        """The RAS axis along which a 2D patch is one voxel thick, or None for 3D patches."""
        return None if self.view == "3d" else ("sagittal", "coronal", "axial").index(self.view)

    @property
    def patch_shape(self) -> list[int]:
        """The size of a patch along each RAS axis, in voxels."""
        return [1 if axis == self.slice_axis else self.patch for axis in range(3)]

    @property
    def architecture(self) -> dict[str, Any]:
        """The settings that fine-tuning cannot change. An unguided `wiener` network can gain `guides`."""
        field_names = ["network", "width", "stages", *(["patch", "view", "skips"] if self.network == "cgan" else [])]
        field_names += ["guides"] if self.guides or self.network != "wiener" else []
        return {field_name: getattr(self, field_name) for field_name in field_names}


# Shared by the three comparison methods of Wang et al., for which the paper gives no settings.
_COMPARISON_DEFAULTS = {
    "guides": ("t1",),
    "stages": 1,
    "patch": 20,
    "loss": "l2",
    "adversarial": False,
    "augment": True,
}

DENOISER_RECIPES: dict[str, dict[str, Any]] = {
    "cgan": {},
    "m-sr": _COMPARISON_DEFAULTS | {"network": "m-sr", "stages": 2, "batch": 16, "epochs": 1},
    "t-dl": _COMPARISON_DEFAULTS | {"network": "t-dl", "batch": 16, "epochs": 4},
    "auto-context": _COMPARISON_DEFAULTS
    | {"network": "auto-context", "view": "axial", "patch": 28, "batch": 64, "learning_rate": 1e-3, "epochs": 1000},
    "compact": {
        "network": "wiener",
        "width": 16,
        "stages": 1,
        "patch": 32,
        "loss": "log_l2",
        "loss_weight": 10,
        "adversarial": False,
        "noise_free_target": True,
        "drift_tolerance": 0,
        "augment": True,
        "spots": 0.6,
        "unsettled_guides": True,
        "optimizer": "muon",
        "learning_rate": 2e-3,
        "batch": 8,
        "epochs": 20,
        "warm_up": 0.02,
        "hold": 0.2,
    },
}

_NETWORK_DEFAULTS: dict[str, dict[str, Any]] = {
    "wiener": {
        "width": 32,
        "patch": 24,
        "batch": 16,
        "spots": 0.4,
        "learning_rate": 1.2e-3,
        "largest_gradient": 10,
        "contrast_weight": 3.5,
    }
}


def create_denoiser_recipe(name: str, settings: dict[str, Any]) -> Recipe:
    """Return the recipe `name`, overridden first by the defaults of the selected network and then by `settings`."""
    requested_settings = DENOISER_RECIPES[name] | settings
    whole_slice_defaults = {"patch": 128} if name == "cgan" and requested_settings.get("view", "3d") != "3d" else {}
    network_defaults = _NETWORK_DEFAULTS.get(requested_settings.get("network", ""), whole_slice_defaults)
    return Recipe(**DENOISER_RECIPES[name] | network_defaults | settings)
