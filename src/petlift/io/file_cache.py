"""A cache for files and directories that every case of a cohort reads. Rereading them would take quadratic time."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

Result = TypeVar("Result")

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def read_with_cache(reader: Callable[..., Result], path: Path, *arguments: object) -> Result:
    """Return `reader(path, *arguments)`, reusing the result until `path` is modified. Do not modify the result."""
    file_status = path.stat()
    # A modification within the timestamp resolution could leave the mtime unchanged.
    if time.time_ns() - file_status.st_mtime_ns < _TIMESTAMP_RESOLUTION_NS:
        return reader(path, *arguments)
    version = file_status.st_ino, file_status.st_size, file_status.st_mtime_ns
    return cast(Result, _read_version(reader, path, arguments, version))


@lru_cache(maxsize=32)
def _read_version(reader: Callable[..., object], path: Path, arguments: tuple[object, ...], version: object) -> object:
    """Call `reader`. `version` is unused except as part of the cache key."""
    return reader(path, *arguments)
