"""Device placement, memory format, mixed precision and compilation of networks."""

import os
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from petlift.core.arrays import Array

NetworkT = TypeVar("NetworkT", bound=nn.Module)

# Without huge pages, page faults take 20% of a CPU training step. PyTorch reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def create_autocast_context(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is enabled only with hardware support."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_native_bfloat16(device))


def move_network_to_device(network: NetworkT, device: torch.device) -> NetworkT:
    """Move `network` to `device` in place, in channels-last memory format, and return it."""
    return network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def compile_network(network: nn.Module) -> Callable[..., Tensor]:
    """Return the compiled forward pass of `network`, which on a GPU replays a CUDA graph.

    It shares its parameters with `network`. Each call invalidates the output of the previous call.
    """
    compiled_network = torch.compile(network, mode="reduce-overhead", dynamic=False)

    def run_forward_pass(*inputs: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled_network(*inputs)

    return run_forward_pass


def to_batch_tensor(patches: Array, device: torch.device) -> Tensor:
    """Convert `patches` of shape (batch, channel, x, y, z) to a channels-last tensor on `device`."""
    return torch.from_numpy(np.ascontiguousarray(patches)).to(device, memory_format=torch.channels_last_3d)
