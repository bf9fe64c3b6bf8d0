"""Loading and inference of a trained model that estimates full-dose PET."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from petlift.core.arrays import Array, Float32Array, Mask, Vector3, make_contiguous
from petlift.core.grid import Reorientation
from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.denoising.inputs import compute_guide_channels, compute_intensity_scale
from petlift.denoising.recipes import Recipe
from petlift.networks.auto_context import AutoContextNet
from petlift.networks.cgan import Generator
from petlift.networks.compact import CompactNet
from petlift.networks.refiner import RefinedWiener
from petlift.networks.sparse import MappedSparseCoder, SparseCoder, TripledDictionary
from petlift.runtime.errors import ArgumentError, DataError, wrap_read_errors
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.training.device import create_autocast_context, move_network_to_device, to_batch_tensor
from petlift.training.model_file import ModelCard, read_model
from petlift.training.tiling import predict_sliding_window, predict_tiled
from petlift.transforms.missing_voxels import fill_missing_voxels

DENOISER_TASK = "denoise"
BUNDLED_DENOISERS = {"default": Path(__file__).parent / "models" / "default"}

_NETWORK_CLASSES: dict[str, Callable[[int, int], nn.Module]] = {
    "wiener": RefinedWiener,
    "compact": CompactNet,
    "auto-context": AutoContextNet,
    "m-sr": MappedSparseCoder,
    "t-dl": TripledDictionary,
}


def create_denoiser_network(recipe: Recipe) -> nn.Module:
    """Return the untrained network of one stage."""
    if recipe.network == "cgan":
        return Generator(
            recipe.channel_count,
            recipe.width,
            recipe.patch,
            slice_axis=recipe.slice_axis,
            skip_connections=recipe.skips,
        )
    return _NETWORK_CLASSES[recipe.network](recipe.channel_count, recipe.width)


def run_stage(network: nn.Module, recipe: Recipe, channels: Array, voxel_mm: Vector3) -> Float32Array:
    """Apply one stage's `network` to normalised `channels` of shape (channel, x, y, z), and return (x, y, z)."""
    device = next(iter(network.state_dict().values())).device

    def predict_batch(patches: Array) -> Float32Array:
        batch_voxel_mm = torch.tensor([voxel_mm] * len(patches), dtype=torch.float32, device=device)
        return network(to_batch_tensor(patches, device), batch_voxel_mm).numpy(force=True)

    network.eval()
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        if isinstance(network, CompactNet | RefinedWiener | AutoContextNet | SparseCoder):
            return predict_tiled(
                predict_batch,
                channels,
                receptive_radius=network.receptive_radius,
                size_multiple=network.size_multiple,
                tile_size=network.tile_size,
            )[0]
        if recipe.batch_statistics:
            network = deepcopy(network).train()  # Training mode would overwrite the original's running statistics.
            torch.manual_seed(0)
        with create_autocast_context(device):  # Averaging the overlapping patches suppresses the rounding error.
            return predict_sliding_window(
                predict_batch, channels, patch_size=recipe.patch_shape, stride=recipe.stride, batch_size=recipe.batch
            )[0]


@dataclass(frozen=True)
class Denoiser:
    """A trained model that estimates full-dose PET, as returned by `load_model` and `train`.

    Attributes:
        card: The model's metadata: recipe name, valid voxel sizes, training data and validation metrics.
        recipe: The architecture and the training settings.
        stages: One network per stage. Each refines the estimate of the previous stage.
    """

    card: ModelCard
    recipe: Recipe
    stages: nn.ModuleList

    def estimate(
        self, pet: Volume, mr: Sequence[Volume], device: torch.device, progress: ProgressCallback = ignore_progress
    ) -> Volume:
        """Denoise each frame of `pet`, without the input checks, registration and provenance of `petlift.denoise`.

        Args:
            pet: A static or dynamic PET image, in any unit.
            mr: One MR image for each entry of `recipe.guides`, in that order, aligned with `pet`.
            device: The device to run on. The networks are moved to it and stay there.
            progress: Called before each frame and after the last.

        Returns:
            The estimate, on the grid and in the unit of `pet`. Non-finite input voxels are NaN.

        Raises:
            ArgumentError: The number of `mr` images differs from the number of guides.
            DataError: An MR image is unsuitable as a guide, or the network's output is not finite.
        """
        guides = self.recipe.guides
        if len(mr) != len(guides):
            raise ArgumentError(
                f"This model is guided by MR: `mr` must give {' and then '.join(map(str.upper, guides))}, "
                f"got {len(mr)} image(s)."
                if guides
                else 'This model takes no MR. Omit `mr`, or train a model with `guides="t1"`.'
            )
        move_network_to_device(self.stages, device)
        ras_pet = pet.reorient_to_ras()
        frames = ras_pet.array.reshape(*ras_pet.grid.shape, -1)
        frame_count = frames.shape[3]
        guide_channels = compute_guide_channels(mr, ras_pet.compute_mean_frame()) if mr else []
        output_frames = np.moveaxis(np.empty((frame_count, *ras_pet.grid.shape), np.float32), 0, -1)
        for frame_index in range(frame_count):
            progress("Denoising", frame_index / frame_count, "")
            channels = np.array([make_contiguous(frames[..., frame_index]), *guide_channels])
            output_frames[..., frame_index] = self._denoise_frame(channels, ras_pet.grid.voxel_mm)
        progress("Denoising", 1, "")
        reorientation = Reorientation.from_grid(pet.grid)
        return pet.with_array(reorientation.restore_orientation(output_frames.reshape(ras_pet.array.shape)))

    def _denoise_frame(self, channels: Float32Array, voxel_mm: Vector3) -> Float32Array:
        """Denoise `channels[0]` in place, because a copy of a total-body frame takes 0.5 GB, and return it."""
        frame = channels[0]
        missing_mask = ~np.isfinite(frame)
        if intensity_scale := np.float32(compute_intensity_scale(frame)):
            frame[:] = fill_missing_voxels(frame)
            background_mask = _compute_background_mask(frame)
            frame /= intensity_scale
            for network in self.stages:
                frame[:] = run_stage(network, self.recipe, channels, voxel_mm)
            frame *= intensity_scale
            frame[background_mask] = 0
            if not np.isfinite(frame).all():
                raise DataError("The model's output has non-finite values. Check the image and the model.")
        else:
            frame[:] = 0
        frame[missing_mask] = np.nan
        return frame


def load_model(model: StrPath = "default") -> Denoiser:
    """Load a denoiser, on the CPU.

    Args:
        model: `default` for the bundled model, or the output directory of `train`, or the `card.json` or
            `weights.safetensors` in that directory.

    Returns:
        The denoiser, which `denoise` accepts as its `model`.

    Raises:
        FileReadError: A model file is missing, damaged, or of a later format version.
        ArgumentError: `model` is a pseudo-CT model.
    """
    card, weights = read_model(model, BUNDLED_DENOISERS)
    if card.task != DENOISER_TASK:
        raise ArgumentError(
            f"{model} is not a denoiser: its task is '{card.task}'. Use a model trained with a denoiser recipe, such "
            "as compact or cgan."
        )
    recipe = Recipe(**card.settings)
    with wrap_read_errors(f"the model {model}"), torch.random.fork_rng([]):
        stages = nn.ModuleList(create_denoiser_network(recipe) for _ in range(recipe.stages))
        stages.load_state_dict(weights)
    return Denoiser(card, recipe, stages)


def _dilate_mask(mask: Mask) -> Mask:
    """Return `mask` dilated by a 3 x 3 x 3 cube."""
    for axis in range(3):
        source_view, mask = np.moveaxis(mask, axis, 0), mask.copy()
        target_view = np.moveaxis(mask, axis, 0)
        target_view[1:] |= source_view[:-1]
        target_view[:-1] |= source_view[1:]
    return mask


def _compute_background_mask(frame: Array) -> Mask:
    """Return the zero regions left by a mask or by the edge of the FOV. Isolated zeros are noise, and are excluded."""
    zero_mask = frame == 0
    background_mask = ~_dilate_mask(~zero_mask)
    for _ in range(3):
        background_mask = _dilate_mask(background_mask) & zero_mask
    return background_mask
