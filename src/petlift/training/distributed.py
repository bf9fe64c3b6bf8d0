"""Data-parallel training under `torchrun`. With a world size of 1, no function here communicates.

Every rank draws the same batch and takes its own slice of it, so the weights equal those of a single process.
"""

import atexit
import inspect
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from petlift.runtime.errors import ArgumentError

logger = logging.getLogger(__name__)


def init_process_group() -> None:
    """Initialise the default process group if the launcher set `WORLD_SIZE` above 1."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(distributed.destroy_process_group)
        logger.info("Joined the process group as rank %d of %d", get_rank(), get_world_size())


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def get_rank() -> int:
    return distributed.get_rank() if get_world_size() > 1 else 0


def get_rank_slice(batch_size: int) -> slice:
    """Return the slice of a batch that this rank processes."""
    if batch_size % get_world_size() != 0:
        raise ArgumentError(f"`batch` must be a multiple of the process count, {get_world_size()}, got {batch_size}.")
    return slice(get_rank(), None, get_world_size())


def wrap_data_parallel(network: nn.Module) -> nn.Module:
    """Return `network` in `DistributedDataParallel`, or unchanged with a world size of 1.

    Call it after `network` is on its device and its frozen parameters are marked. Use the result only for a forward
    pass whose backward pass gives a gradient to every trainable parameter. Use `network` itself for inference, as a
    fixed part of another network's loss, and for `state_dict`, whose keys then have no "module." prefix.
    """
    if get_world_size() == 1:
        return network
    # DDP also compares the strides of singleton axes, which are arbitrary in a channels-last kernel.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides", UserWarning)
    # A buffer broadcast between the discriminator's two forward passes would overwrite batch-norm statistics that
    # autograd has saved. The training loop broadcasts them before validation. PyTorch 2.13 renamed the option.
    has_new_option = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if has_new_option else "broadcast_buffers": False}
    return DistributedDataParallel(network, **options)


def average_across_ranks(values: Tensor) -> Tensor:
    """Return the element-wise mean of `values` over all ranks, as a new tensor."""
    if get_world_size() > 1:
        values = values.clone()
        distributed.all_reduce(values)
    return values / get_world_size()


def broadcast_tensor(values: Tensor) -> Tensor:
    """Overwrite `values` with the tensor of rank 0, and return it."""
    if get_world_size() > 1:
        contiguous_values = values.contiguous()
        distributed.broadcast(contiguous_values, 0)
        values.copy_(contiguous_values)
    return values


def broadcast_file(path: Path) -> None:
    """Copy the file of rank 0, if it exists, to each other rank's `path`. No shared file system is required."""
    if get_world_size() == 1:
        return
    content = bytearray(path.read_bytes() if get_rank() == 0 and path.exists() else b"")
    if byte_count := int(broadcast_tensor(torch.tensor(len(content)))):
        content = content or bytearray(byte_count)
        broadcast_tensor(torch.frombuffer(content, dtype=torch.uint8))
        if get_rank() != 0:
            path.write_bytes(content)
