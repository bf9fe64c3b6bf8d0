"""The thread pool for all work that releases the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_THREAD_NAME_PREFIX = "petlift-worker"


def get_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, as PyTorch and NumPy use it, or else the number of cores available to this process."""
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(int(setting), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    # process_id is in the cache key because a forked child inherits the pool but none of its threads.
    return ThreadPoolExecutor(thread_count, thread_name_prefix=_THREAD_NAME_PREFIX)


def map_in_threads(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
    """Apply `function` to each item in parallel. A nested call from a worker thread runs sequentially."""
    thread_count = get_thread_count()
    if thread_count == 1 or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
        return [function(item) for item in items]
    return list(_get_thread_pool(thread_count, os.getpid()).map(function, items))


def split_range(item_count: int, chunk_size: int | None = None) -> list[slice]:
    """Split `range(item_count)` into slices of `chunk_size`. The default gives two slices per thread."""
    chunk_size = chunk_size or max(-(-item_count // (2 * get_thread_count())), 1)
    return [slice(start, min(start + chunk_size, item_count)) for start in range(0, item_count, chunk_size)]
