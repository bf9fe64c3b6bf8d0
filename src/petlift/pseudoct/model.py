"""A trained pseudo-CT model, and the forward pass over a whole head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from petlift.core.arrays import Float32Array
from petlift.core.hu_conversion import AIR_HU
from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.networks.synthesis import HighResNet, SpaceToDepthUNet, SynthesisNetwork
from petlift.pseudoct.inputs import HU_PER_UNIT, WorkingGrid, compress_intensities, compute_mr_channels
from petlift.pseudoct.recipes import CtRecipe
from petlift.runtime.errors import ArgumentError, DataError, wrap_read_errors
from petlift.training.model_file import ModelCard, read_model
from petlift.transforms.head_mask import fill_largest_component

PSEUDO_CT_TASK = "pseudo-ct"
BUNDLED_CT_MODELS = {"simulated": Path(__file__).parent / "models" / "simulated"}

_DROPOUT_SAMPLE_COUNT = 3
_SLAB_SLICE_COUNT = 8
"""Axial slices per forward pass of a 2D network."""
_MAX_HU = 3071
_HEAD_THRESHOLD_HU = -700


def create_synthesis_network(recipe: CtRecipe) -> SynthesisNetwork:
    """Return a randomly initialised network with the architecture of `recipe`."""
    network_class = SpaceToDepthUNet if recipe.backbone == "unet" else HighResNet
    return network_class(
        len(recipe.input_columns),
        recipe.hypotheses,
        dims=recipe.dims,
        width=recipe.width,
        context=recipe.context,
        dropout=recipe.dropout,
    )


@dataclass(frozen=True)
class CtEstimates:
    """The output of a pseudo-CT network, in HU at 120 kVp on the working grid.

    Attributes:
        ct_hu: The mean of the hypotheses, or the output without dropout for a dropout model. Shape (x, y, z).
        hypotheses_hu: The hypotheses, or the Monte Carlo samples of a dropout model. Shape (hypothesis, x, y, z).
    """

    ct_hu: Float32Array
    hypotheses_hu: Float32Array


def synthesize_ct(network: SynthesisNetwork, channels: Float32Array, working_grid: WorkingGrid) -> CtEstimates:
    """Apply `network` to the MR `channels`, of shape (channel, x, y, z), of a whole head."""
    device = next(network.parameters()).device
    size_x, size_y, slice_count = working_grid.grid.shape
    slab_size = _SLAB_SLICE_COUNT if network.dims == 2 else slice_count
    dropout_sample_count = _DROPOUT_SAMPLE_COUNT if network.dropout else 0
    padded_channels = compress_intensities(np.pad(channels, [(0, 0)] * 3 + [(network.context_slice_count,) * 2]))
    slab_outputs = []
    network.eval()
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        for z in range(0, slice_count, slab_size):
            slab_inputs = (
                padded_channels[..., z : z + slab_size + 2 * network.context_slice_count],
                working_grid.compute_box_coordinates(np.array([0, 0, z]), (size_x, size_y, slab_size)),
            )
            mr, box_coordinates = (torch.from_numpy(array[None]).to(device) for array in slab_inputs)
            slab_outputs.append(network(mr, box_coordinates, sample_count=dropout_sample_count)[0].numpy(force=True))
    outputs_hu = np.concatenate(slab_outputs, axis=3) * HU_PER_UNIT + AIR_HU
    if not np.isfinite(outputs_hu).all():
        raise DataError("The output of the pseudo-CT network is not finite. Check the MR image and the model.")
    ct_hu, hypotheses_hu = (outputs_hu[0], outputs_hu[1:]) if network.dropout else (outputs_hu.mean(axis=0), outputs_hu)
    # A bias of a few HU in air would accumulate along each LOR.
    air_mask = ~ndimage.binary_dilation(fill_largest_component(ct_hu > _HEAD_THRESHOLD_HU))
    return CtEstimates(*(np.where(air_mask, AIR_HU, np.clip(hu, AIR_HU, _MAX_HU)) for hu in (ct_hu, hypotheses_hu)))


@dataclass(frozen=True)
class CtModel:
    """A trained pseudo-CT model. Load one with `load_ct_model`, and pass it to `pseudo_ct` or `evaluate`.

    Attributes:
        card: The model card: training data, valid voxel sizes, validation metrics and the digest of the weights.
        recipe: The settings of the network and of its training.
        network: The PyTorch module.
    """

    card: ModelCard
    recipe: CtRecipe
    network: SynthesisNetwork

    def estimate(self, mr: Sequence[Volume], working_grid: WorkingGrid, device: torch.device) -> CtEstimates:
        """Apply the network without input checks or registration. `petlift.pseudo_ct` adds both.

        Args:
            mr: Co-registered MR images, in the order of `recipe.input_columns`.
            working_grid: The grid of the output, from `petlift.pseudoct.inputs.find_working_grid`.
            device: The device to which the network is moved.

        Returns:
            The pseudo-CT and its hypotheses, in HU on `working_grid`.

        Raises:
            DataError: An image has no signal in the brain, or the network's output is not finite.
        """
        return synthesize_ct(self.network.to(device), compute_mr_channels(mr, working_grid), working_grid)


def load_ct_model(model: StrPath) -> CtModel:
    """Load a pseudo-CT model.

    Args:
        model: `simulated` for the bundled model, or the output directory of `train`.

    Returns:
        The model, on the CPU.

    Raises:
        ArgumentError: The model was trained for another task.
        FileReadError: The model's files are missing or damaged, or have a later format version.
    """
    card, weights = read_model(model, BUNDLED_CT_MODELS)
    if card.task != PSEUDO_CT_TASK:
        raise ArgumentError(
            f"{model} is not a pseudo-CT model: its task is {card.task}. Use a model from `petlift train physics`."
        )
    recipe = CtRecipe(**card.settings)
    with wrap_read_errors(f"the model {model}"), torch.random.fork_rng([]):
        network = create_synthesis_network(recipe)
        network.load_state_dict(weights)
    return CtModel(card, recipe, network)
