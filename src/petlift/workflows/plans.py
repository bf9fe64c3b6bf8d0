"""The stored parameters of a training or a study, which ensure that only an identical request resumes it."""

import json
from pathlib import Path
from typing import Any

from petlift.core.limits import check_text_file_size
from petlift.io.atomic import stage_files
from petlift.runtime.errors import OutputError, check_format_version, wrap_read_errors

PLAN_FORMAT_VERSION = 1

Plan = dict[str, Any]
"""JSON values by setting name."""


def read_plan(path: Path) -> Plan:
    with wrap_read_errors(str(path)):
        plan = dict(json.loads(check_text_file_size(path).read_bytes()))
        check_format_version(plan["format_version"], PLAN_FORMAT_VERSION, path)
    return plan


def write_plan(plan: Plan, path: Path) -> None:
    text = json.dumps({"format_version": PLAN_FORMAT_VERSION, **plan}, indent=2)
    with stage_files(path.parent) as staging_directory:
        (staging_directory / path.name).write_text(text + "\n", encoding="utf-8")


def find_changed_settings(stored_plan: Plan, plan: Plan) -> list[str]:
    """Return the names of the settings that differ. One that an older `stored_plan` lacks counts as unchanged."""
    normalized_plan = json.loads(json.dumps(plan))  # JSON stores tuples as lists.
    return [name for name, value in normalized_plan.items() if stored_plan.get(name, value) != value]


def check_resumable(stored_plan: Plan, plan: Plan, directory: Path, run_type: str) -> None:
    """Raise `OutputError` if `plan` differs from the `stored_plan` of the `run_type` in `directory`."""
    if changed_settings := find_changed_settings(stored_plan, plan):
        raise OutputError(
            f"{directory} holds a {run_type} with a different {', '.join(changed_settings)}. Repeat the original "
            "arguments to resume it, choose another `output`, or pass `overwrite=True` to restart."
        )
