"""Dispatch between NumPy arrays and PyTorch tensors. PyTorch is imported only when a tensor or a device is used."""

import os
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from petlift.core.arrays import Array, DeviceArray

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | None"
"""A PyTorch device, or None for NumPy."""


def as_tensor(values: DeviceArray) -> "torch.Tensor":
    """Narrow the type of `values` whose device is not None."""
    return cast("torch.Tensor", values)


def get_device(values: DeviceArray) -> Device:
    return None if isinstance(values, np.ndarray) else values.device


def move_to_device(device: Device, array: Array) -> DeviceArray:
    if device is None:
        return array
    import torch

    return torch.tensor(np.ascontiguousarray(array), device=device)


def to_numpy(values: DeviceArray) -> Array:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def get_array_namespace(values: DeviceArray) -> ModuleType:
    """Return `numpy` or `torch`, for the functions that both define identically."""
    if isinstance(values, np.ndarray):
        return np
    import torch

    return torch


def is_triton_enabled(device: Device) -> bool:
    """Return whether `device` runs the Triton kernels: a GPU, or the CPU in Triton's interpreter, as in the tests.

    If Triton is not installed, as in PyTorch for Windows, tensors on any device are copied through the CPU kernels.
    """
    if device is None or not (device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"):
        return False
    return find_spec("triton") is not None


def select_physics_device(device_name: str) -> Device:
    """Return None (NumPy and Numba) if `device_name` resolves to the CPU, and otherwise its PyTorch device."""
    if device_name == "cpu":
        return None
    from petlift.runtime.devices import select_device

    device = select_device(device_name)
    return None if device.type == "cpu" else device
