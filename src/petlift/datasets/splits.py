"""Partitioning a cohort into training, validation and test sets without leakage.

Cases that share a subject, a source anatomy or a full-dose scan form a connected component, which is never split.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.sparse import coo_array, csgraph

from petlift.runtime.errors import ArgumentError, DataError

if TYPE_CHECKING:
    from petlift.datasets.case import Case

logger = logging.getLogger(__name__)

_DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True)
class CohortSplit:
    """The training and validation cases, and the criterion by which they are independent."""

    train: list[Case]
    validation: list[Case]
    criterion: Literal["subject", "source anatomy"]


def split_cases(cases: Sequence[Case], *, seed: int, validation_fraction: float = 0.2) -> CohortSplit:
    """Split `cases` into training and validation sets, omitting those whose `split` is `test`.

    The `split` of a case applies to its whole component. If no case is assigned to `validation`, unassigned components
    are drawn at random until they contain about `validation_fraction` of their cases. A cohort that was simulated
    from one anatomy can only be split by subject.
    """
    components = label_related_cases(cases)
    split_by_component = _collect_assigned_splits(cases, components)
    if "validation" not in split_by_component.values():
        candidates = sorted(set(components) - set(split_by_component)) or [
            component for component, split in split_by_component.items() if split == "train"
        ]
        shuffled_components = np.random.default_rng(seed).permutation(np.array(candidates, int))
        if candidates:
            cumulative_case_counts = np.cumsum(np.bincount(components)[shuffled_components])
            target_case_count = validation_fraction * cumulative_case_counts[-1]
            component_count = 1 + np.abs(cumulative_case_counts - target_case_count).argmin()
            split_by_component |= dict.fromkeys(shuffled_components[:component_count].tolist(), "validation")
    case_splits = [split_by_component.get(component, "train") for component in components]
    training_cases, validation_cases = (
        [case for case, case_split in zip(cases, case_splits, strict=True) if case_split == split]
        for split in ("train", "validation")
    )
    if not (training_cases and validation_cases):
        raise DataError(
            "Training needs at least two subjects, one for training and one for validation, got "
            f"{len(training_cases)} training and {len(validation_cases)} validation cases."
        )
    logger.info("Split the cohort into %d training and %d validation cases", len(training_cases), len(validation_cases))
    return CohortSplit(
        training_cases, validation_cases, "source anatomy" if _has_multiple_sources(cases) else "subject"
    )


def _collect_assigned_splits(cases: Sequence[Case], components: Sequence[int]) -> dict[int, str]:
    """Return the split that the manifest assigns to each component, or raise `DataError` if it assigns two."""
    first_case_by_component: dict[int, Case] = {}
    for component, case in zip(components, cases, strict=True):
        if case.split and (first_case := first_case_by_component.setdefault(component, case)).split != case.split:
            raise DataError(
                f"{first_case.location} has the split {first_case.split!r} and {case.location} has {case.split!r}, but "
                "they share a subject, a source anatomy or a scan. Put both on one side of the split."
            )
    return {component: case.split for component, case in first_case_by_component.items()}


def create_test_folds(
    cases: Sequence[Case], fold_count: int | None, *, leave_one_out: bool, seed: int
) -> list[list[int]]:
    """Return the indices of the test cases of each fold. Folds consist of whole components, stratified by `group`.

    If `fold_count` is None and some cases have the split `test`, their components are the only fold. Otherwise each
    component is a fold if `leave_one_out` is true, and else there is one fold with about a fifth of the cases.
    """
    components = np.array(label_related_cases(cases))
    if test_indices := [index for index, case in enumerate(cases) if case.split == "test"]:
        if fold_count is not None:
            raise ArgumentError(
                f"The manifest assigns {len(test_indices)} of {len(cases)} cases to the split 'test', which defines "
                f"the only fold. Omit `folds` (got {fold_count})."
            )
        return [np.flatnonzero(np.isin(components, components[test_indices])).tolist()]
    group_by_component = {component: case.group for component, case in zip(components, cases, strict=True)}
    shuffled_components = np.random.default_rng(seed).permutation(sorted(group_by_component))
    ordered_components = sorted(shuffled_components, key=group_by_component.__getitem__)
    component_count = len(ordered_components)
    partition_count = fold_count or (component_count if leave_one_out else min(_DEFAULT_FOLD_COUNT, component_count))
    if not 2 <= partition_count <= component_count:
        raise ArgumentError(
            f"`folds` must be from 2 to the number of independent subjects ({component_count}), got {partition_count}."
        )
    folds = [
        np.flatnonzero(np.isin(components, ordered_components[index::partition_count])).tolist()
        for index in range(partition_count)
    ]
    if fold_count or leave_one_out:
        return folds
    return [min(folds, key=lambda fold: abs(len(fold) - len(cases) / _DEFAULT_FOLD_COUNT))]


def label_related_cases(cases: Sequence[Case]) -> list[int]:
    """Return the component label of each case. A shared subject, source anatomy or full-dose file connects two."""
    has_multiple_sources = _has_multiple_sources(cases)
    first_index_by_key: dict[object, int] = {}
    edges = []
    for index, case in enumerate(cases):
        keys: list[object] = [("subject", case.subject.casefold())]
        if has_multiple_sources and case.source:
            keys.append(("source", case.source.casefold()))
        if "full_dose" in case.images:
            keys.append(case.images["full_dose"].resolve())
        edges += [(index, first_index_by_key.setdefault(key, index)) for key in keys]
    adjacency_matrix = coo_array((np.ones(len(edges)), np.transpose(edges)), shape=(len(cases),) * 2)
    return csgraph.connected_components(adjacency_matrix, directed=False)[1].tolist()


def _has_multiple_sources(cases: Sequence[Case]) -> bool:
    return len({case.source for case in cases}) > 1
