"""The machine-readable copy of a result, `report.json`."""

from dataclasses import asdict
from pathlib import Path

from pydantic_core import to_json

from petlift import __version__
from petlift.evaluation.study_results import StudyResult
from petlift.evaluation.summary import Evaluation

REPORT_JSON_FILENAME = "report.json"


def write_report_json(
    result: Evaluation | StudyResult, format_version: int, output_directory: Path, **extra_fields: object
) -> None:
    """Write the versions, `extra_fields` and the fields of `result`. NaN and infinity are written as null."""
    content = {"format_version": format_version, "petlift_version": __version__, **extra_fields, **asdict(result)}
    (output_directory / REPORT_JSON_FILENAME).write_bytes(to_json(content, indent=2, inf_nan_mode="null") + b"\n")
