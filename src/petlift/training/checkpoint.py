"""Checkpoints: the weights, the optimiser states and the training state, in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from petlift.io.atomic import stage_files
from petlift.runtime.errors import check_format_version, wrap_read_errors

CHECKPOINT_FORMAT_VERSION = 1

MetricRecord = dict[str, float]


@dataclass
class TrainingState:
    """The progress of a training. The field names are keys in stored checkpoints.

    Attributes:
        step: The number of completed steps.
        seconds: The time spent in those steps, which excludes validation and checkpointing.
        history: One record for each validation.
    """

    step: int = 0
    seconds: float = 0.0
    history: list[MetricRecord] = field(default_factory=list)


def save_checkpoint(
    path: Path, networks: nn.Module, optimizers: Sequence[Optimizer], training_state: TrainingState
) -> None:
    """Write a checkpoint to `path` atomically."""
    tensors = {f"networks/{name}": tensor for name, tensor in networks.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
            prefix = f"optimizer{optimizer_index}/{parameter_index}"
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in parameter_state.items()}
    metadata = {"format_version": str(CHECKPOINT_FORMAT_VERSION), "position": json.dumps(asdict(training_state))}
    content = save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata)
    with stage_files(path.parent) as staging_directory:
        (staging_directory / path.name).write_bytes(content)


def load_checkpoint(path: Path, networks: nn.Module, optimizers: Sequence[Optimizer]) -> TrainingState:
    """Restore `networks` and `optimizers` in place, and return the training state."""
    with wrap_read_errors(f"the checkpoint {path}"):
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        check_format_version(int(metadata["format_version"]), CHECKPOINT_FORMAT_VERSION, path)
        tensors_by_prefix: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_file(path).items():
            prefix, name = key.split("/", 1)
            tensors_by_prefix[prefix][name] = tensor
        networks.load_state_dict(tensors_by_prefix["networks"])
        for optimizer_index, optimizer in enumerate(optimizers):
            _restore_optimizer_state(optimizer, tensors_by_prefix[f"optimizer{optimizer_index}"])
        return TrainingState(**json.loads(metadata["position"]))


def _restore_optimizer_state(optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        parameter_index, name = key.split("/")
        # Fused Adam requires each moment to have the memory format of its parameter.
        template = parameters[int(parameter_index)] if tensor.ndim else tensor
        state[int(parameter_index)][name] = torch.empty_like(template).copy_(tensor)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
