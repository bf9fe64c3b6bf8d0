"""Parsers of the line-based and XML formats of label tables."""

import csv
import re
from pathlib import Path
from xml.etree import ElementTree

from petlift.core.limits import check_text_file_size
from petlift.runtime.errors import FileReadError, wrap_read_errors

LabelEntry = tuple[str, int, str]
"""The entry's location in its file (for messages), the label value, and the name."""

_INDEX_PATTERN = r"(?P<index>\d{1,18})(?:[.,]0{1,2})?"
_NUMBER_PATTERN = r" (?:\d+\.?\d*|\.\d+)"
# In order of precedence. They match a line whose whitespace is collapsed to single spaces.
_COLOR_TABLE_PATTERNS = {
    "ITK-SNAP": re.compile(rf'{_INDEX_PATTERN}(?:{_NUMBER_PATTERN}){{6}} "(?P<name>.*)"'),
    "FSL lut": re.compile(rf"{_INDEX_PATTERN}(?:{_NUMBER_PATTERN}){{3}} (?P<name>(?![\d.]+ ).*[^\W\d].*)"),
    "FreeSurfer": re.compile(rf"{_INDEX_PATTERN} (?P<name>\S+|.*?[^\d .])(?: \d{{1,3}}){{3,4}}(?: -?\d+)?(?: ?#.*)?"),
}
_DELIMITED_LINE_PATTERN = re.compile(r'"?\d+(?:[.,]0{1,2})?"? *([,;\t|])')
_ENTRY_START_PATTERN = re.compile(r'"?\d')
_MAX_LINE_LENGTH = 1000


def list_content_lines(text: str) -> dict[int, str]:
    """Return the lines that are neither empty nor comments, by line number."""
    lines = enumerate((line.strip() for line in text.splitlines()), 1)
    return {line_number: line for line_number, line in lines if line.strip(",;|\t ") and not line.startswith("#")}


def list_title_lines(lines: dict[int, str]) -> list[int]:
    """Return the numbers of the lines before the first that starts with a label value."""
    first_entry_line = next(
        (line_number for line_number, line in lines.items() if _ENTRY_START_PATTERN.match(line)), float("inf")
    )
    return [line_number for line_number in lines if line_number < first_entry_line]


def parse_label_lines(lines: dict[int, str], path: Path) -> list[LabelEntry]:
    """Parse a table with no header. Every line after the title must be in one format."""
    title_line_numbers = set(list_title_lines(lines))
    lines = {line_number: line for line_number, line in lines.items() if line_number not in title_line_numbers}
    for line_number, line in lines.items():
        if len(line) > _MAX_LINE_LENGTH:
            raise FileReadError(
                f"Line {line_number} of {path} has {len(line)} characters; the limit is {_MAX_LINE_LENGTH}."
            )
    for format_name, pattern in _COLOR_TABLE_PATTERNS.items():
        matches = {line_number: pattern.fullmatch(" ".join(line.split())) for line_number, line in lines.items()}
        entries = [
            (f"Line {line_number}", int(match["index"]), match["name"])
            for line_number, match in matches.items()
            if match
        ]
        if 2 * len(entries) >= len(lines) > 0:
            if invalid_line := next((line_number for line_number, match in matches.items() if not match), None):
                raise FileReadError(
                    f"Line {invalid_line} of {path} is not in the {format_name} format of its other lines. Correct it."
                )
            return entries
    return _strip_mricron_codes([_parse_index_and_name(line, line_number, path) for line_number, line in lines.items()])


def _parse_index_and_name(line: str, line_number: int, path: Path) -> LabelEntry:
    delimiter_match = _DELIMITED_LINE_PATTERN.match(line)
    if delimiter_match:
        cells = next(csv.reader([re.sub(r"\t+", "\t", line)], delimiter=delimiter_match[1], skipinitialspace=True))
    else:
        cells = re.split(r"\s*[:=]\s*|\.\s+|\s+", line, maxsplit=1)
    index_match, name = re.fullmatch(_INDEX_PATTERN, cells[0].strip()), "".join(cells[1:2]).strip()
    if index_match is None or (name and not re.search(r"[^\W\d]", name)):
        raise FileReadError(
            f"Line {line_number} of {path} is not a label value followed by a name. Use a CSV or TSV file with the "
            "columns 'index' and 'name', or a FreeSurfer, ITK-SNAP or FSL table."
        )
    return f"Line {line_number}", int(index_match["index"]), re.sub(r'^"(.*)"$', r"\1", name)


def _strip_mricron_codes(entries: list[LabelEntry]) -> list[LabelEntry]:
    """Remove the code after MRIcron's one-word names (`Precentral_L 2001`), but not the number of `Lesion 2`."""
    matches = [match for _, _, name in entries if (match := re.fullmatch(r"(\S+)(?:\s+(\d+))?", name))]
    words, codes = [match[1] for match in matches], [match[2] for match in matches if match[2]]
    has_codes = all(len(code) >= 4 for code in codes) or all(
        len(name.split()) == 2 for _, index, name in entries if index
    )
    if has_codes and len(set(words)) == len(entries) and 2 * len(set(codes)) > len(entries) > 1:
        return [(location, index, word) for (location, index, _), word in zip(entries, words, strict=True)]
    return entries


def parse_fsl_xml(path: Path) -> list[LabelEntry]:
    """Parse an FSL atlas description, or SPM's variant with an element for each index and name.

    In a probabilistic or statistic atlas, `index` counts the volumes of the 4D image from 0, and the voxel value in
    the `maxprob` label image is `index + 1`.
    """
    with wrap_read_errors(str(path)):
        atlas = ElementTree.fromstring(check_text_file_size(path).read_bytes())
        atlas_type = atlas.findtext("header/type", "").strip().lower()
        if not atlas_type.startswith(("label", "probab", "statistic")):
            raise FileReadError(
                f"{path} is not an FSL atlas description: its <header><type> must be Label, Probabilistic or Statistic."
            )
        index_offset = 0 if atlas_type.startswith("label") else 1
        entries = []
        for element_number, label in enumerate(atlas.iterfind("data/label"), 1):
            index = (
                int(label.attrib["index"]) + index_offset
                if "index" in label.attrib
                else int(label.findtext("index", ""))
            )
            entries.append((f"Element {element_number}", index, label.findtext("name") or label.text or ""))
        return entries
