"""Recognition of an earlier report, which a command renews with its other outputs so that it is never stale."""

from pathlib import Path

from petlift.io.data_files import read_file_start

_HEADER_BYTE_COUNT = 2048
"""A report's title and provenance are within this many bytes of its start."""


def read_report_header(path: Path, title: str) -> str:
    """Return the start of the report at `path`, or "" if there is no report with `title`."""
    header_text = read_file_start(path, _HEADER_BYTE_COUNT).decode(errors="replace")
    return header_text if f"<title>{title}</title>" in header_text else ""
