"""Selection of a PyTorch device by name."""

import os

import torch

from petlift.runtime.errors import ResourceError


def select_device(device_name: str = "auto") -> torch.device:
    """Return the named device. `auto` is the first CUDA GPU, or the local rank's under `torchrun`, or else the CPU."""
    if device_name == "auto":
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    gpu_names = [] if device_name == "cpu" else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_names = ["cpu", *(["cuda"] if gpu_names else []), *gpu_names]
    if device_name not in available_names:
        raise ResourceError(
            f"There is no device '{device_name}' on this machine. "
            f"`device` must be auto or {', '.join(available_names)}."
        )
    return torch.device(device_name)
