"""Progress callback type."""

from collections.abc import Callable

ProgressCallback = Callable[[str, float, str], None]
"""Receives the name of a task, its completed fraction from 0 to 1, and a status message, which may be empty."""


def ignore_progress(task_name: str, completed_fraction: float, message: str) -> None:
    """Discard a progress update. This is the default callback."""
