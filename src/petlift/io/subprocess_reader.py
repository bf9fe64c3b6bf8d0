"""Running a reader in a subprocess.

The C++ code of ITK and GDCM can crash on a damaged file, which would terminate a whole batch or a user's notebook.
Arguments and results are exchanged as NPZ archives on the standard streams.
"""

import io
import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module

import numpy as np

from petlift.core.arrays import Array
from petlift.runtime import errors
from petlift.runtime.errors import PetliftError, ResourceError, is_allocation_failure_message

_SIGKILL_RETURN_CODE = -9
"""Linux sends SIGKILL when the machine or a job's cgroup runs out of memory."""


def run_in_subprocess(reader: Callable[..., list[Array]], *arguments: Array | str) -> list[Array]:
    """Return `reader(*arguments)`, evaluated in a subprocess.

    `reader` must be a module-level function, and receives a string as a 0D array. A `PetliftError` is raised again
    with the same class and message. A crash raises `MemoryError`, `ResourceError` or `CalledProcessError`.
    """
    np.savez(request := io.BytesIO(), *arguments)
    command = sys.executable, "-P", "-m", __name__, reader.__module__, reader.__name__
    process = subprocess.run(command, input=request.getvalue(), capture_output=True)
    if process.returncode:
        _raise_process_error(process)
    with np.load(io.BytesIO(process.stdout)) as response:
        if "error_message" in response.files:
            raise getattr(errors, str(response["error_class"]), PetliftError)(str(response["error_message"]))
        return list(response.values())


def _raise_process_error(process: subprocess.CompletedProcess[bytes]) -> None:
    """Raise `MemoryError` if the process ran out of memory, so that an intact file is not reported as damaged."""
    stderr_text = process.stderr.decode(errors="replace")
    if process.returncode == _SIGKILL_RETURN_CODE or is_allocation_failure_message(stderr_text):
        raise MemoryError
    if limit_bytes := _get_memory_limit_bytes():  # Native code can crash on a failed allocation with no message.
        raise ResourceError(
            f"The image decoder failed under this process's memory limit of {limit_bytes >> 20:,} MiB. Raise the "
            "limit (ulimit -v). If there is enough memory, the file is invalid: copy or export it again."
        )
    process.check_returncode()


def _get_memory_limit_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    soft_limits = (resource.getrlimit(resource_id)[0] for resource_id in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in soft_limits if limit != resource.RLIM_INFINITY), default=None)


def _handle_request(module_name: str, function_name: str) -> None:
    with os.fdopen(os.dup(1), "wb") as response_stream:
        os.dup2(2, 1)  # The libraries print warnings to stdout, which would corrupt the response.
        try:
            arguments = np.load(io.BytesIO(sys.stdin.buffer.read())).values()
            np.savez(response_stream, *getattr(import_module(module_name), function_name)(*arguments))
        except PetliftError as error:
            np.savez(response_stream, error_class=type(error).__name__, error_message=str(error))


if __name__ == "__main__":
    _handle_request(*sys.argv[1:])
