"""The look-up of a label image's regions by value, by name and by anatomical structure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_SIDE_BY_WORD = {"left": "left", "lh": "left", "l": "left", "right": "right", "rh": "right", "r": "right"}
_IGNORED_WORDS = ("ctx", "proper")
"""FreeSurfer's `ctx-lh-precuneus` is a precuneus, and its `Left-Thalamus-Proper` became `Left-Thalamus` in 7.0."""


class ParsedName(NamedTuple):
    words: list[str]
    side: str
    """`left`, `right`, or empty."""

    @property
    def structure(self) -> str:
        """The name in lower case, without its side or separators."""
        return "".join(self.words)


def parse_label_name(name: str) -> ParsedName:
    """Split a name such as `Left-Hippocampus`, `ctx-lh-precuneus` or `Hippocampus_L` into its words and its side."""
    words = [word for word in re.findall(r"[^\W_]+", name.casefold()) if word not in _IGNORED_WORDS]
    sides = {_SIDE_BY_WORD[word] for word in words if word in _SIDE_BY_WORD}
    if len(sides) != 1:
        return ParsedName(words, "")
    return ParsedName([word for word in words if word not in _SIDE_BY_WORD], sides.pop())


class PartMatch(NamedTuple):
    """The labels of a region that the label image has, and the names of the parts that it lacks."""

    label_values: frozenset[int] = frozenset()
    missing_parts: tuple[str, ...] = ()


def merge_matches(matches: Iterable[PartMatch]) -> PartMatch:
    matches = list(matches)
    return PartMatch(
        frozenset(value for match in matches for value in match.label_values),
        tuple(dict.fromkeys(part for match in matches for part in match.missing_parts)),
    )


@dataclass(frozen=True)
class LabelCatalog:
    """The sorted values that occur in a label image, and its label table, which can name other values too."""

    label_values: list[int]
    label_names: Mapping[int, str]

    def find_exact_matches(self, query: str) -> list[int]:
        """Return the labels whose value or full name is `query`, which is in lower case."""
        return [value for value in self.label_values if query in (str(value), self._get_lowercase_name(value))]

    def find_substring_matches(self, query: str) -> list[int]:
        """Return the labels whose name contains `query`, which is in lower case."""
        return [value for value in self.label_values if query in self._get_lowercase_name(value)]

    def find_absent_counterparts(self, query: str, matched_values: Iterable[int]) -> set[int]:
        """Return the other sides of `matched_values` whose name contains `query`, and which the image lacks."""
        return {
            value
            for structure in {self._parsed_names[value].structure for value in matched_values}
            if self.match_structure(structure).missing_parts
            for value in self._values_by_structure[structure]
            if value not in self._present_values and query in self._get_lowercase_name(value)
        }

    def match_structure(self, structure: str) -> PartMatch:
        """Return the labels of `structure`. If one of them has a side, the other side is required too."""
        named_values = self._values_by_structure.get(structure, [])
        values = self._present_values.intersection(named_values)
        sides = {self._parsed_names[value].side for value in values}
        if not values:
            return PartMatch(missing_parts=(structure,))
        if sides != {""}:
            return PartMatch(values, tuple(f"{side} {structure}" for side in ("left", "right") if side not in sides))
        # Some tables give both sides the same name.
        names = {self.label_names[value] for value in values}
        absent_values = [value for value in named_values if value not in values and self.label_names[value] in names]
        return PartMatch(values, tuple(f"{structure} (label {value})" for value in absent_values))

    def match_prefix(self, prefix: str) -> PartMatch:
        """Return the labels whose name starts with `prefix` and a separator."""
        pattern = re.compile(rf"{prefix}[\W_]")
        return PartMatch(
            frozenset(value for value in self.label_values if pattern.match(self._get_lowercase_name(value)))
        )

    def list_paired_structures(self) -> list[str]:
        """Return the structures that have a side, or several labels, in the image."""
        return [
            structure
            for structure, values in self._values_by_structure.items()
            if len(present_values := self._present_values.intersection(values)) > 1
            or any(self._parsed_names[value].side for value in present_values)
        ]

    def format_structure_name(self, structure: str) -> str:
        """Return `structure` with underscores between its words."""
        return "_".join(self._parsed_names[min(self.match_structure(structure).label_values)].words)

    def is_structure_named(self, structure: str) -> bool:
        """Return whether the label table has `structure`, even if the image does not."""
        return structure in self._values_by_structure

    def _get_lowercase_name(self, value: int) -> str:
        return self.label_names.get(value, "").casefold()

    @cached_property
    def _present_values(self) -> frozenset[int]:
        return frozenset(self.label_values)

    @cached_property
    def _parsed_names(self) -> dict[int, ParsedName]:
        return {value: parse_label_name(name) for value, name in sorted(self.label_names.items())}

    @cached_property
    def _values_by_structure(self) -> dict[str, list[int]]:
        values_by_structure: dict[str, list[int]] = {}
        for value, parsed_name in self._parsed_names.items():
            values_by_structure.setdefault(parsed_name.structure, []).append(value)
        return values_by_structure
