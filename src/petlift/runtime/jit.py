"""The Numba compilation settings of all CPU kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

import numba

Parameters = ParamSpec("Parameters")
ResultT = TypeVar("ResultT")


def compile_kernel(function: Callable[Parameters, ResultT]) -> Callable[Parameters, ResultT]:
    """Compile `function` on first use and cache it on disk. It releases the GIL, for `map_in_threads`."""
    kernel = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # With no writable cache directory, as in a container, each process compiles.
        kernel.enable_caching()
    return kernel
