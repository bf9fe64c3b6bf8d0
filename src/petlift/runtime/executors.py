"""Execution of independent tasks, sequentially in this process or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from petlift.runtime.errors import ResourceError

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_CONNECTION_TIMEOUT_S = 15


def run_tasks(
    function: Callable[[ItemT], ResultT], items: Sequence[ItemT], scheduler_address: str | None = None
) -> Iterator[tuple[int, ResultT]]:
    """Yield the index and the result of each item, in order of completion. The first exception cancels the rest.

    On a cluster, the task of a worker that dies is retried, so `function` must be idempotent. The workers need this
    version of petlift, and the same files at the same absolute paths.
    """
    if scheduler_address is None:
        yield from enumerate(map(function, items))
        return
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ResourceError("`scheduler` needs Dask. Install it with: pip install 'petlift[cluster]'") from None
    try:
        client = Client(scheduler_address, timeout=_CONNECTION_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError):
        raise ResourceError(
            f"No Dask scheduler answers at {scheduler_address}. `scheduler` has the form tcp://HOST:8786."
        ) from None
    with client:
        indices = {client.submit(function, item, pure=False): index for index, item in enumerate(items)}
        for future in as_completed(indices, loop=client.loop):
            try:
                yield indices[future], future.result()
            except KilledWorker:
                raise ResourceError(
                    f"Task {indices[future] + 1} of {len(items)} killed several workers. Give each worker more memory."
                ) from None
