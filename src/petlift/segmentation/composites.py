"""Composite regions and the SUVR reference region: unions of labels that are checked for missing parts."""

from collections.abc import Sequence
from dataclasses import dataclass

from petlift.io.tables import normalize_heading
from petlift.runtime.errors import ArgumentError, DataError
from petlift.segmentation.composite_definitions import FREESURFER_SCHEME, NamingScheme, select_naming_scheme
from petlift.segmentation.label_catalog import LabelCatalog, PartMatch, merge_matches

_MAX_LISTED_PART_COUNT = 6


@dataclass(frozen=True)
class Composite:
    """A named union of labels."""

    name: str
    label_values: frozenset[int]
    omitted_values: frozenset[int] = frozenset()
    """Labels that belong to the region by its name, but are not in `label_values`."""


def parse_composite(text: str) -> tuple[str, list[str]]:
    """Split `name=part,part` into the name and the parts. Text without `=` is a name with no parts."""
    name, separator, parts_text = (field.strip() for field in text.partition("="))
    parts = [part.strip() for part in parts_text.split(",")] if separator else []
    if not (name and all(parts)):
        raise ArgumentError(f"An entry of `composites` must be NAME or NAME=PART,PART, got {text!r}.")
    return name, parts


def resolve_composites(catalog: LabelCatalog, entries: Sequence[str]) -> tuple[list[Composite], list[str]]:
    """Return the composites that `entries` select, and a note for each set that has incomplete members."""
    composites: dict[str, Composite] = {}
    notes = []
    for name, parts in map(parse_composite, entries):
        if not parts and name.casefold() in ("bilateral", "dementia"):
            members = _match_set(catalog, name.casefold())
            matches = {member_name: match for member_name, match in members.items() if not match.missing_parts}
            if not matches:
                raise DataError(f"The labels have no complete region of {name!r} in `composites`. Check `names`.")
            if incomplete_names := [member_name for member_name in members if member_name not in matches]:
                notes.append(f"Omitted from {name}, because the labels lack a part: {', '.join(incomplete_names)}.")
        else:
            match = merge_matches(_match_part(catalog, part) for part in parts or [name])
            _check_complete(match, name, "`composites`")
            matches = {name: match}
        for composite_name, match in matches.items():
            composite = composites.setdefault(composite_name.casefold(), Composite(composite_name, match.label_values))
            if composite.label_values != match.label_values:
                raise ArgumentError(
                    f"`composites` defines {composite_name!r} twice, with different labels. Rename one."
                )
    return list(composites.values()), notes


def resolve_suvr_reference(catalog: LabelCatalog, entries: Sequence[int | str]) -> Composite:
    """Return the union of `entries`.

    An entry matches a label's value or full name, or else every name that contains it, or else a built-in composite
    or a structure.
    """
    label_values, expected_values = set[int](), set[int]()
    for query in (str(entry).strip().casefold() for entry in entries):
        matches = catalog.find_exact_matches(query) if query else []
        if query and not query.isdigit():
            named_match = _match_named_region(catalog, query)
            matches = matches or catalog.find_substring_matches(query)
            expected_values |= catalog.find_absent_counterparts(query, matches)
            if not matches and (named_match.label_values or _find_definition_name(FREESURFER_SCHEME, query)):
                _check_complete(named_match, query, "`suvr_region`")
                matches = list(named_match.label_values)
            if not named_match.missing_parts:
                expected_values |= named_match.label_values
        if not matches:
            raise ArgumentError(
                f"No label matches {query!r} in `suvr_region`. Pass a label's value, or its name and `names`."
            )
        label_values.update(matches)
    name = ", ".join(str(entry).strip() for entry in entries)
    return Composite(name, frozenset(label_values), frozenset(expected_values - label_values))


def _match_set(catalog: LabelCatalog, set_name: str) -> dict[str, PartMatch]:
    """Return the members of `bilateral` or `dementia` by name."""
    if set_name == "dementia":
        return {name: _match_named_region(catalog, name) for name in select_naming_scheme(catalog).dementia_regions}
    return {
        catalog.format_structure_name(structure): catalog.match_structure(structure)
        for structure in catalog.list_paired_structures()
    }


def _match_part(catalog: LabelCatalog, part: str) -> PartMatch:
    """Match a built-in composite or a structure, or else a label's value or full name. Substrings never match."""
    named_match = _match_named_region(catalog, part)
    if not named_match.label_values and (values := catalog.find_exact_matches(part.casefold())):
        return PartMatch(frozenset(values))
    return named_match


def _match_named_region(catalog: LabelCatalog, name: str) -> PartMatch:
    """Match the built-in composite `name`, or the structure `name` if the labels lack a part of that composite."""
    scheme, structure_match = select_naming_scheme(catalog), catalog.match_structure(normalize_heading(name))
    if definition_name := _find_definition_name(scheme, name):
        definition_match = _match_definition(catalog, scheme, definition_name)
        if not (definition_match.missing_parts and structure_match.label_values):
            return definition_match
    return structure_match if structure_match.label_values else PartMatch(missing_parts=(name,))


def _match_definition(catalog: LabelCatalog, scheme: NamingScheme, part: str) -> PartMatch:
    """Evaluate one part in the syntax of `composite_definitions`."""
    if part.endswith("*"):
        return catalog.match_prefix(part[:-1])
    if part.endswith("?"):
        match = _match_definition(catalog, scheme, part[:-1])
        return match if match.label_values else PartMatch()
    if part not in scheme.definitions:
        return catalog.match_structure(part)
    alternatives = [
        merge_matches(_match_definition(catalog, scheme, subpart) for subpart in alternative.split())
        for alternative in scheme.definitions[part].split("|")
    ]
    return min(alternatives, key=lambda match: len(match.missing_parts))


def _find_definition_name(scheme: NamingScheme, query: str) -> str | None:
    return next((name for name in scheme.definitions if normalize_heading(name) == normalize_heading(query)), None)


def _check_complete(match: PartMatch, region_name: str, parameter: str) -> None:
    if not match.missing_parts:
        return
    parts_text = ", ".join(match.missing_parts[:_MAX_LISTED_PART_COUNT])
    if (unlisted_count := len(match.missing_parts) - _MAX_LISTED_PART_COUNT) > 0:
        parts_text += f" and {unlisted_count} more"
    raise DataError(
        f"{region_name!r} in {parameter} needs labels that the label image lacks: {parts_text}. "
        "Check `names`, or list the region's labels by value."
    )
