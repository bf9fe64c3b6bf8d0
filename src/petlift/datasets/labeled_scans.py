"""Reading a cohort as PET scans with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from petlift.core.units import Modality
from petlift.datasets.bids import read_bids_cohort
from petlift.datasets.bids_labels import describe_labels_problem, find_inherited_label_table, list_bids_labels
from petlift.datasets.case import IMAGE_COLUMNS, Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.manifest import MANIFEST_FILENAME
from petlift.io.bids_paths import is_bids_dataset
from petlift.io.label_names import find_label_table
from petlift.runtime.errors import ArgumentError, DataError

_DEFAULT_COLUMNS = ("low_dose", "full_dose")
_PET_COLUMNS = [column for column, modality in IMAGE_COLUMNS.items() if modality == Modality.PET]


@dataclass(frozen=True)
class LabeledCase:
    """A case, and the column of the PET scan to measure."""

    case: Case
    column: str
    labels_problem: str = ""
    """Why a BIDS case has no label image, or several."""

    def get_labels_path(self) -> Path:
        if self.labels_problem:
            raise DataError(self.labels_problem)
        return self.case.get_path("labels")

    def find_names_path(self) -> Path | None:
        """Return the table beside the labels, or else the one that they inherit in a BIDS data set."""
        labels_path = self.get_labels_path()
        return find_label_table(labels_path) or find_inherited_label_table(labels_path)


def read_labeled_cases(
    cohort_path: Path, column: str | None, bids_filter: str, output_directories: Sequence[Path]
) -> list[LabeledCase]:
    """Return a case for each row of a manifest, each scan of a directory of subjects, or each PET of a BIDS data set.

    Args:
        cohort_path: The cohort.
        column: The PET column. By default it is `low_dose`, or `full_dose` for a case without one.
        bids_filter: Text that the path of a BIDS label image must contain.
        output_directories: Directories that are not subjects, even if they are inside a directory of subjects.
    """
    if column not in (None, *_PET_COLUMNS):
        raise ArgumentError(f"`column` must be one of {', '.join(_PET_COLUMNS)}, got {column!r}.")
    if is_bids_dataset(cohort_path) and not (cohort_path / MANIFEST_FILENAME).exists():
        return _read_bids_cases(cohort_path, [column] if column else _DEFAULT_COLUMNS, bids_filter)
    if bids_filter:
        raise ArgumentError(f"`bids_labels` applies only to a BIDS data set, and {cohort_path} is not one. Omit it.")
    excluded_locations = {directory.resolve() for directory in output_directories}
    return [
        LabeledCase(case, column or _select_default_column(case))
        for case in read_cohort(cohort_path)
        if Path(case.location).resolve() not in excluded_locations
    ]


def _select_default_column(case: Case) -> str:
    return next(filter(case.has_column, _DEFAULT_COLUMNS), _DEFAULT_COLUMNS[0])


def _read_bids_cases(root: Path, columns: Sequence[str], bids_filter: str) -> list[LabeledCase]:
    labeled_cases = []
    for column in columns:
        for case in (case for case in read_bids_cohort(root, column) if column in case.images):
            paths = list_bids_labels(root, case.images[column], bids_filter)
            problem = describe_labels_problem(root, case.images[column], bids_filter, paths)
            images = case.images | ({"labels": paths[0]} if paths else {})
            labeled_cases.append(LabeledCase(replace(case, images=images), column, problem))
    if not labeled_cases:
        raise DataError(f"{root} has no {' or '.join(columns)} PET images. Check the path and `column`.")
    return sorted(labeled_cases, key=lambda labeled_case: labeled_case.case.location)
