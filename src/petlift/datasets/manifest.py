"""The manifest: a CSV file with one row for each case of a simulated or real cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.datasets.case import IMAGE_COLUMNS, Case
from petlift.io.tables import normalize_heading, normalize_integer_cell, read_table, write_table
from petlift.runtime.errors import FileReadError

MANIFEST_FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.csv"
SPLITS = ("train", "validation", "test")

_TEXT_COLUMNS = ("subject", "group", "source", "split")
_ALL_COLUMNS = (*_TEXT_COLUMNS, *IMAGE_COLUMNS, *(f"{column}_series" for column in IMAGE_COLUMNS), "manifest_version")
_COLUMN_BY_HEADING = {normalize_heading(column): column for column in _ALL_COLUMNS} | {
    **dict.fromkeys(("subjectid", "participantid"), "subject"),
    "pet": "low_dose",
    "petseries": "low_dose_series",
    "t1w": "t1",
    "t2w": "t2",
}
_SPLIT_ALIASES = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


def read_manifest(cohort: StrPath) -> list[Case]:
    """Return the cases of a manifest, or of the `manifest.csv` in a directory.

    Groups that differ only in letter case take the spelling of their first row. Errors give the line number and never
    quote a cell, which could identify a patient.
    """
    path = Path(cohort) / MANIFEST_FILENAME if Path(cohort).is_dir() else Path(cohort)
    if not path.is_file():
        raise FileReadError(f"{path} does not exist. Give a CSV manifest, or a directory with a {MANIFEST_FILENAME}.")
    rows = read_table(path, _COLUMN_BY_HEADING, _is_header)
    if rows is None:
        raise FileReadError(f"{path} has no header row with 'subject' and an image column, such as 'low_dose'.")
    cases = [_parse_row(cells, path, line_number) for line_number, cells in rows.items()]
    if not cases:
        raise FileReadError(f"{path} has a header and no subjects. Add a row for each case.")
    canonical_groups = {case.group.casefold(): case.group for case in reversed(cases)}
    return [replace(case, group=canonical_groups[case.group.casefold()]) for case in cases]


def _is_header(columns: set[str]) -> bool:
    return "subject" in columns and not columns.isdisjoint(IMAGE_COLUMNS)


def _parse_row(cells: dict[str, str], path: Path, line_number: int) -> Case:
    location = f"Line {line_number} of {path}"
    if normalize_integer_cell(cells.get("manifest_version", "1")) != str(MANIFEST_FORMAT_VERSION):
        raise FileReadError(
            f"{location} has an unsupported manifest_version: this release reads version {MANIFEST_FORMAT_VERSION}. "
            "Upgrade petlift."
        )
    images = {column: path.parent / cells[column].replace("\\", "/") for column in IMAGE_COLUMNS if column in cells}
    if "subject" not in cells or not images:
        raise FileReadError(f"{location} needs a subject and at least one image. Complete the row or delete it.")
    split = cells.get("split", "").lower()
    split = _SPLIT_ALIASES.get(split, split)
    if split not in ("", *SPLITS):
        raise FileReadError(f"{location}: the split must be empty or one of {', '.join(SPLITS)}.")
    series = {
        column: normalize_integer_cell(cells[f"{column}_series"])
        for column in IMAGE_COLUMNS
        if f"{column}_series" in cells
    }
    return Case(
        subject=cells["subject"],
        images=images,
        series=series,
        group=cells.get("group", ""),
        source=cells.get("source", ""),
        split=split,
        location=location,
    )


def write_manifest(cases: Sequence[Case], directory: Path) -> None:
    """Write `manifest.csv` in `directory`, which must contain every image of `cases`."""
    rows = [
        {column: getattr(case, column) for column in _TEXT_COLUMNS}
        | {
            column: case.images[column].relative_to(directory).as_posix() if column in case.images else ""
            for column in IMAGE_COLUMNS
        }
        | {"manifest_version": MANIFEST_FORMAT_VERSION}
        for case in cases
    ]
    write_table(rows, directory / MANIFEST_FILENAME)
