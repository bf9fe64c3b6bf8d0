"""Locating a NIfTI image's metadata: its sidecar and, in a BIDS data set, inherited sidecars and subject tables."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from petlift.core.limits import check_text_file_size
from petlift.core.provenance import Provenance, parse_provenance
from petlift.io.bids_paths import list_inherited_sidecars, list_sidecar_directories, parse_bids_entities
from petlift.io.file_cache import read_with_cache
from petlift.io.tables import normalize_heading, read_table
from petlift.runtime.errors import MetadataError, wrap_read_errors

_BODY_KEY_BY_HEADING = {
    **dict.fromkeys(("bodyweight", "weight"), "BodyWeight"),
    **dict.fromkeys(("bodyheight", "height"), "BodyHeight"),
    "sex": "Sex",
}


class _SubjectTable(NamedTuple):
    """participants.tsv or a subject's sessions.tsv, with the ID of one image's row."""

    path: Path
    id_heading: str
    id_prefix: str
    id_label: str
    data_dictionary_paths: list[Path]


def get_sidecar_path(image_path: Path) -> Path:
    """Return the path to which the sidecar of `image_path` is written."""
    return (image_path.with_suffix("") if image_path.suffix.lower() == ".gz" else image_path).with_suffix(".json")


def read_sidecar_fields(path: Path) -> dict[str, Any]:
    with wrap_read_errors(f"the sidecar {path}"):
        return dict(json.loads(check_text_file_size(path).read_bytes()))


def list_sidecars(image_path: Path) -> list[Path]:
    """Return the JSON files that apply to an image, from the most general to the most specific."""
    return [*list_inherited_sidecars(get_sidecar_path(image_path)), *filter(None, [_find_sidecar(image_path)])]


def _find_sidecar(image_path: Path) -> Path | None:
    """Return the existing sidecar with the image's stem, allowing for the letter case of its suffix."""
    candidates = map(get_sidecar_path(image_path).with_suffix, (".json", ".JSON", ".Json"))
    return next(filter(Path.is_file, candidates), None)


def read_sidecar_provenance(image_path: Path) -> Provenance | None:
    """Parse the Description field of the image's sidecar, if it has one. Inherited sidecars are ignored."""
    sidecar_path = _find_sidecar(image_path)
    return parse_provenance(read_sidecar_fields(sidecar_path).get("Description")) if sidecar_path else None


def read_body_fields(image_path: Path) -> dict[str, Any]:
    """Return the weight, height and sex in participants.tsv and sessions.tsv as sidecar fields, with their units."""
    fields = dict[str, Any]()
    for table in _iterate_subject_tables(image_path):
        rows = read_with_cache(_group_rows_by_id, table.path, table.id_heading, table.id_prefix).get(table.id_label, [])
        if any(row != rows[0] for row in rows):
            raise MetadataError(f"{table.path} has conflicting rows for {table.id_prefix}{table.id_label}. Keep one.")
        units = {
            _BODY_KEY_BY_HEADING.get(normalize_heading(heading)): _parse_column_unit(description)
            for path in filter(Path.is_file, table.data_dictionary_paths)
            for heading, description in read_sidecar_fields(path).items()
            if isinstance(description, dict)
        }
        for key, cell in (rows[0] if rows else {}).items():
            if key != "id" and cell.lower() not in ("n/a", "na", "nan"):
                # A comma before three digits could be a thousands separator, so it is not read as a decimal comma.
                fields |= {key: re.sub(r",(\d{1,2})$", r".\1", cell), f"{key}Units": units.get(key)}
    return fields


def _group_rows_by_id(table_path: Path, id_heading: str, id_prefix: str) -> dict[str, list[dict[str, str]]]:
    """Return the rows of a table by their ID without `id_prefix`."""
    rows = read_table(table_path, {id_heading: "id", **_BODY_KEY_BY_HEADING}, lambda columns: "id" in columns) or {}
    rows_by_id: dict[str, list[dict[str, str]]] = {}
    for row in rows.values():
        rows_by_id.setdefault(row.get("id", "").removeprefix(id_prefix), []).append(row)
    return rows_by_id


def _parse_column_unit(description: dict[str, Any]) -> object:
    """Return a column's `Units`, or else the imperial unit that its description names."""
    text = f"{description.get('LongName')} {description.get('Description')}"
    unit_match = re.search(r"\b(pounds?|lbs?|inch(es)?)\b", text, re.IGNORECASE)
    return description.get("Units") or (unit_match and unit_match[0])


def _iterate_subject_tables(image_path: Path) -> Iterator[_SubjectTable]:
    """Yield the tables that exist for an image, from the more general to the more specific."""
    if not (directories := list_sidecar_directories(image_path)):
        return
    root, entities = directories[0], parse_bids_entities(image_path)
    subject = f"sub-{entities['sub']}"
    if (path := root / "participants.tsv").is_file():
        yield _SubjectTable(path, "participantid", "sub-", entities["sub"], [path.with_suffix(".json")])
    if "ses" in entities and (path := root / subject / f"{subject}_sessions.tsv").is_file():
        data_dictionary_paths = [root / "sessions.json", path.with_suffix(".json")]
        yield _SubjectTable(path, "sessionid", "ses-", entities["ses"], data_dictionary_paths)
