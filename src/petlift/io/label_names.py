"""The names of a label image's regions: finding, reading and writing their table."""

import re
from collections.abc import Mapping
from pathlib import Path

from petlift.core.limits import MAX_TEXT_BYTES
from petlift.io.formats import get_image_stem
from petlift.io.label_formats import LabelEntry, list_content_lines, list_title_lines, parse_fsl_xml, parse_label_lines
from petlift.io.tables import normalize_heading, normalize_integer_cell, read_table, read_text, write_table
from petlift.runtime.errors import FileReadError, PetliftError

_TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".nii.txt", ".xml", ".lut", ".label")
# Normalized headings, in order of precedence. `label` and `roi` can head either column, so the cell contents decide.
_INDEX_HEADINGS = (
    *("index", "idx", "id", "number", "value", "label", "roi"),
    *(prefix + key for prefix in ("label", "roi", "region") for key in ("index", "id", "number", "value")),
)
_NAME_HEADINGS = ("name", "labelname", "roiname", "regionname", "structurename", "label", "roi", "region", "structure")
_HEADINGS = {heading: heading for heading in (*_INDEX_HEADINGS, *_NAME_HEADINGS)}
_RESULT_OR_SUBJECT_HEADING_PATTERN = re.compile(
    r"(voxels|volumeml|mean|median|peak|suv|subject|patient|participant|weight|dose).*|max|age|sex|date|frame"
)


def find_label_table(labels_path: Path) -> Path | None:
    """Return the label table named like `labels_path` (`aal.tsv` or `aal.nii.txt` for `aal.nii.gz`), if there is one.

    A file of that name with other content, such as a table of results, is skipped.
    """
    suffixes = (variant for suffix in _TABLE_SUFFIXES for variant in (suffix, suffix.upper()))
    candidates = (labels_path.with_name(get_image_stem(labels_path) + suffix) for suffix in suffixes)
    return next(filter(_is_label_table, candidates), None)


def load_names_for_label_image(labels_path: Path) -> dict[int, str]:
    """Return the names in the table that `find_label_table` finds, or an empty dictionary."""
    table_path = find_label_table(labels_path)
    return read_label_names(table_path) if table_path else {}


def read_label_names(path: Path) -> dict[int, str]:
    """Return the name of each label value, from a table in one of the formats of docs/label-tables.md."""
    if not path.is_file():
        raise FileReadError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".xml":
        entries = parse_fsl_xml(path)
    elif (rows := read_table(path, _HEADINGS, _is_header)) is not None:
        entries = _parse_rows(rows, path)
    else:
        entries = parse_label_lines(list_content_lines(read_text(path)), path)
    names: dict[int, str] = {}
    for location, index, text in entries:
        name = " ".join(text.split())
        if name not in ("", "n/a") and names.setdefault(index, name) != name:
            raise FileReadError(f"{location} of {path} names label {index} again, with a different name.")
    if not names:
        raise FileReadError(f"{path} has no line with a label value and its name.")
    return names


def write_label_names(names: Mapping[int, str], path: Path) -> None:
    """Write a table with the columns `index` and `name`."""
    write_table([{"index": index, "name": name} for index, name in names.items()], path)


def _is_header(headings: set[str]) -> bool:
    return any(index != name and {index, name} <= headings for index in _INDEX_HEADINGS for name in _NAME_HEADINGS)


def _parse_rows(rows: dict[int, dict[str, str]], path: Path) -> list[LabelEntry]:
    """Parse the rows of a table with a header. A row with a single cell is a note, or a label with no name."""
    rows = {line_number: cells for line_number, cells in rows.items() if len(cells) > 1}
    if not rows:
        return []
    columns = {
        heading: [normalize_integer_cell(cells.get(heading, "")) for cells in rows.values()] for heading in _HEADINGS
    }
    index_headings = [heading for heading in _INDEX_HEADINGS if any(map(str.isdecimal, columns[heading]))]
    name_headings = [heading for heading in _NAME_HEADINGS if heading not in index_headings and any(columns[heading])]
    if not (index_headings and name_headings):
        raise FileReadError(f"{path} needs a column of label values and a column of names.")
    index_heading, *duplicate_headings = index_headings
    for heading in duplicate_headings:
        if columns[heading] != columns[index_heading]:
            raise FileReadError(
                f"{path} has different label values in the columns {index_heading!r} and {heading!r}. Keep one."
            )
    entries = []
    for (line_number, cells), index in zip(rows.items(), columns[index_heading], strict=True):
        if not re.fullmatch(r"-?\d{1,18}", index):
            raise FileReadError(
                f"Line {line_number} of {path} has {index[:20]!r} in the column {index_heading!r}, "
                "which must be an integer."
            )
        entries.append((f"Line {line_number}", int(index), cells.get(name_headings[0], "")))
    return entries


def _is_label_table(path: Path) -> bool:
    """Return whether a file starts like a label table. `read_label_names` validates the remainder."""
    if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".xml":
        return "<atlas" in text and "<label" in text
    lines = list_content_lines(text)
    if title_line_numbers := list_title_lines(lines):
        for line_number in title_line_numbers:
            headings = {normalize_heading(cell) for cell in re.split(r"[,;\t|]", lines[line_number])}
            if _is_header(headings):
                return not any(map(_RESULT_OR_SUBJECT_HEADING_PATTERN.fullmatch, headings))
        return False
    try:
        return "\0" not in text and any(name for _, _, name in parse_label_lines(dict([*lines.items()][:1]), path))
    except PetliftError:
        return False
