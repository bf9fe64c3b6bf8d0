"""Reading and writing delimited text tables."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from petlift.core.limits import check_text_file_size
from petlift.io.atomic import stage_files
from petlift.runtime.errors import FileReadError, wrap_read_errors

_DELIMITERS = ",;\t|"
_FORMULA_PREFIX_PATTERN = r"'*\s*[=+\-@]"


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without its byte order mark."""
    if not path.is_file():
        raise FileReadError(f"{path} does not exist. Check the path.")
    try:
        return check_text_file_size(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileReadError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def normalize_heading(cell: str) -> str:
    """Return a column heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def read_table(
    path: Path, columns: Mapping[str, str], is_header: Callable[[set[str]], bool]
) -> dict[int, dict[str, str]] | None:
    """Read a table whose delimiter is a comma, a semicolon, a tab or a vertical bar.

    Args:
        path: The table. Rows before the header, empty rows and repeated headers are skipped.
        columns: Maps each accepted heading, in the form of `normalize_heading`, to its column name. Other columns
            are ignored.
        is_header: Returns whether a row with these column names is the header.

    Returns:
        The non-empty cells by line number and column name, or None if no delimiter gives a header.
    """

    def parse_column_names(cells: Sequence[str]) -> list[str]:
        return [columns.get(normalize_heading(cell), "") for cell in cells]

    text, rows = read_text(path), {}
    with wrap_read_errors(str(path)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            if header := next((row for row in map(parse_column_names, reader) if is_header(set(row))), None):
                break
        else:
            return None
        for column in filter(None, header):
            if header.count(column) > 1:
                raise FileReadError(f"{path} has the column {column!r} {header.count(column)} times. Keep one.")
        for row in reader:
            cells = [_unescape_formula(cell.strip()) for cell in row]
            if any(cells[len(header) :]):
                raise FileReadError(
                    f"Line {reader.line_num} of {path} has more cells ({len(cells)}) than the header ({len(header)}). "
                    f"Quote any cell that contains {delimiter!r}."
                )
            if any(cells) and parse_column_names(cells) != header:
                rows[reader.line_num] = {
                    column: cell for column, cell in zip(header, cells, strict=False) if column and cell
                }
    return rows


def normalize_integer_cell(cell: str) -> str:
    """Remove the zero decimals that a spreadsheet adds to an integer: `3.0` and `3,00` become `3`."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def write_table(rows: Sequence[Mapping[str, object]], path: Path) -> None:
    """Write a CSV file, or a TSV file for that suffix, atomically, with every column that is non-empty in some row."""
    all_columns = dict.fromkeys(column for row in rows for column in row)
    columns = [column for column in all_columns if any(format_cell(row.get(column)) for row in rows)]
    # A cell can contain a file name, which need not be valid Unicode.
    with (
        stage_files(path.parent) as staging_directory,
        (staging_directory / path.name).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, "excel-tab" if path.suffix == ".tsv" else "excel")
        writer.writerows([columns, *([format_cell(row.get(column)) for column in columns] for row in rows)])


def format_cell(value: object) -> str:
    """Return the text of a cell. None and NaN are empty, and text is escaped against spreadsheet formula injection."""
    if isinstance(value, str):
        return f"'{value}" if re.match(_FORMULA_PREFIX_PATTERN, value) else value
    if value is None or value != value:
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `format_cell` adds."""
    return cell[1:] if re.match(f"'{_FORMULA_PREFIX_PATTERN}", cell) else cell
