"""The final lines that a command prints."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from typer import Exit

from petlift.runtime.messages import format_message

if TYPE_CHECKING:
    from petlift.core.volume import Volume
    from petlift.workflows.batch_summary import BatchOutcomes


def print_output_summary(output: Path | str, volume: "Volume") -> None:
    print(f"Wrote {output}: {' x '.join(map(str, volume.array.shape))}, unit: {volume.unit}")


def finish_batch(outcomes: "BatchOutcomes", output_directory: Path) -> NoReturn:
    """Print the failures and the case counts, and exit with code 1 if any case failed."""
    status_counts = Counter(outcome.status for outcome in outcomes)
    for outcome in outcomes:
        if outcome.problem:
            print(f"Failed. {format_message(outcome.problem)}", file=sys.stderr)
    if outcomes.excluded:
        print(f"Excluded {len(outcomes.excluded)} scan(s) labelled as full dose. The summary lists them.")
    print(
        f"{status_counts['done']} done, {status_counts['skipped']} already finished, "
        f"{status_counts['failed']} failed, in {output_directory}"
    )
    raise Exit(1 if status_counts["failed"] else 0)
