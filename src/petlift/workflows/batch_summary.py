"""The outcome of each case of a batch, and the summary table of the outcomes."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal

from petlift.io.tables import format_cell, write_table

SUMMARY_FILENAME = "petlift-summary.csv"


@dataclass(frozen=True, kw_only=True)
class CaseOutcome:
    """The outcome of one case of a batch. The fields are the columns of `petlift-summary.csv`.

    Attributes:
        subject: The subject's name in the cohort.
        status: `done` if the output was written, `skipped` if it was up to date, `failed` after an error, or
            `excluded` for a BIDS scan that is labelled as full dose.
        output: The path of the output, or None if the case failed or was excluded.
        problem: The error message or the reason for the exclusion. Otherwise it is empty.
    """

    subject: str
    status: Literal["done", "skipped", "failed", "excluded"]
    output: Path | None = None
    problem: str = ""


class BatchOutcomes(list[CaseOutcome]):
    """A list with one `CaseOutcome` for each case, in the order of the cohort.

    Attributes:
        excluded: An outcome for each scan of the cohort that is not a case.
    """

    def __init__(self, outcomes: Iterable[CaseOutcome] = (), excluded: Sequence[CaseOutcome] = ()) -> None:
        super().__init__(outcomes)
        self.excluded = excluded


@contextmanager
def open_summary(
    directory: Path, excluded_outcomes: Sequence[CaseOutcome]
) -> Iterator[Callable[[int, CaseOutcome], None]]:
    """Yield a function that records an outcome, given the index of its case.

    Each row is appended immediately, which takes constant time and preserves it if the process is killed. The table
    is sorted by index at the end.
    """
    summary_path, rows_by_index = directory / SUMMARY_FILENAME, dict[int, dict[str, object]]()

    def to_row(outcome: CaseOutcome) -> dict[str, object]:
        return asdict(outcome) | {"output": outcome.output and outcome.output.relative_to(directory).as_posix()}

    def record_outcome(case_index: int, outcome: CaseOutcome) -> None:
        new_rows = [to_row(outcome)]
        if not rows_by_index:
            summary_path.unlink(missing_ok=True)
            header_row: dict[str, object] = {field.name: field.name for field in fields(CaseOutcome)}
            new_rows = [header_row, *map(to_row, excluded_outcomes), *new_rows]
        rows_by_index[case_index] = new_rows[-1]
        with summary_path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(map(format_cell, row.values()) for row in new_rows)

    yield record_outcome
    sorted_rows = [rows_by_index[case_index] for case_index in sorted(rows_by_index)]
    write_table([*sorted_rows, *map(to_row, excluded_outcomes)], summary_path)
