"""The bundled segmentation model, and its loading."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import torch
from torch import nn

from petlift.networks.segmentation import BrainLocator, BrainSegmenter, ContrastClassifier
from petlift.segmentation.classes import CONTRASTS, PARCEL_NUMBERS, TISSUE_CLASSES
from petlift.training.device import move_network_to_device
from petlift.training.model_file import read_model

SEGMENTATION_TASK = "segment"
BUNDLED_SEGMENTATION_MODEL = Path(__file__).parent / "models" / "default"


class SegmentationNetworks(nn.Module):
    """The networks of a segmentation model. The attribute names are keys of `widths` and of the stored weights."""

    def __init__(self, widths: Mapping[str, Sequence[int]]) -> None:
        super().__init__()
        self.locator = BrainLocator(tuple(widths["locator"]), len(CONTRASTS))
        self.segmenter = BrainSegmenter(
            tuple(widths["segmenter"]), len(TISSUE_CLASSES), len(PARCEL_NUMBERS), len(CONTRASTS)
        )
        self.classifier = ContrastClassifier(tuple(widths["classifier"]), len(CONTRASTS))


@cache
def load_segmentation_networks() -> SegmentationNetworks:
    """Return the bundled networks, on the CPU, without gradients. The weights are stored in float16."""
    card, weights = read_model(BUNDLED_SEGMENTATION_MODEL, {})
    with torch.random.fork_rng([]):
        networks = SegmentationNetworks({name: settings["widths"] for name, settings in card.settings.items()})
    networks.load_state_dict(weights)
    return move_network_to_device(networks, torch.device("cpu")).requires_grad_(False)
