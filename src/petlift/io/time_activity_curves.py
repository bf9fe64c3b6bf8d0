"""Writing time-activity curves in the layout of PETPrep's `*_tacs.tsv`."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from petlift.io.tables import format_cell

_TIME_HEADINGS = ("frame_start", "frame_end")


class TimeActivityCurve(NamedTuple):
    """The mean of one region in each frame. `label_value` is None for a composite."""

    label_value: int | None
    name: str
    values: Sequence[float]


def write_time_activity_curves(
    curves: Sequence[TimeActivityCurve], starts_s: Iterable[float], ends_s: Iterable[float], path: Path
) -> None:
    """Write a row for each frame, with its start and end in seconds and a column for each of `curves`."""
    name_counts = Counter([*_TIME_HEADINGS, *(curve.name for curve in curves)])
    headings = [
        name if name and name_counts[name] == 1 else f"{name or 'label'}_{label_value or 'composite'}"
        for label_value, name, _ in curves
    ]
    rows = [(*_TIME_HEADINGS, *headings), *zip(starts_s, ends_s, *(curve.values for curve in curves), strict=True)]
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows([format_cell(cell) or "n/a" for cell in row] for row in rows)
