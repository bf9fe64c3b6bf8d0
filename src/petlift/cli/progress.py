"""Progress display on standard error: bars on a terminal, and periodic lines otherwise."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from petlift.runtime.progress import ProgressCallback

_LINE_INTERVAL_S = 10


@contextmanager
def display_progress() -> Iterator[ProgressCallback]:
    """Yield a progress callback that suits the kind of stream that standard error is."""
    if not sys.stderr.isatty():
        yield _create_line_callback()
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.TextColumn("{task.fields[message]}", markup=False))
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        task_ids: dict[str, progress.TaskID] = {}

        def update_bar(task_name: str, completed_fraction: float, message: str) -> None:
            if task_name not in task_ids:
                task_ids[task_name] = display.add_task(task_name, total=1, message=message)
            display.update(task_ids[task_name], completed=completed_fraction, message=message)

        yield update_bar


def _create_line_callback() -> ProgressCallback:
    last_print_time_s = time.monotonic()

    def print_line(task_name: str, completed_fraction: float, message: str) -> None:
        nonlocal last_print_time_s
        if time.monotonic() - last_print_time_s >= _LINE_INTERVAL_S:
            last_print_time_s = time.monotonic()
            print(f"{task_name}: {completed_fraction:.0%} {message}".rstrip(), file=sys.stderr, flush=True)

    return print_line
