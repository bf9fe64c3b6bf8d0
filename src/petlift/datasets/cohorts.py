"""Reading a cohort in any supported layout."""

import logging
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.datasets.bids import read_bids_cohort
from petlift.datasets.case import Case
from petlift.datasets.directories import has_subject_entries, read_directory_cohort
from petlift.datasets.manifest import MANIFEST_FILENAME, read_manifest
from petlift.io.bids_paths import is_bids_dataset
from petlift.runtime.errors import FileReadError

logger = logging.getLogger(__name__)

_MANIFEST_SUFFIXES = (".csv", ".tsv")


def read_cohort(cohort: StrPath, *, excluded_directory: Path | None = None) -> list[Case]:
    """Return the cases of a CSV manifest, a BIDS data set, or a directory of subjects.

    Args:
        cohort: The manifest or the directory.
        excluded_directory: An output directory inside a directory of subjects, which is not read as a subject.
    """
    path = Path(cohort)
    if not path.exists():
        raise FileReadError(f"{path} does not exist. Give a CSV manifest, a BIDS data set or a directory of subjects.")
    if path.is_file() or (path / MANIFEST_FILENAME).is_file():
        layout, cases = "manifest", read_manifest(path)
    elif is_bids_dataset(path):
        layout, cases = "BIDS data set", read_bids_cohort(path)
    else:
        layout, cases = "directory of subjects", read_directory_cohort(path, excluded_directory=excluded_directory)
    logger.info("Read a %s: %d cases of %d subjects", layout, len(cases), len({case.subject for case in cases}))
    return cases


def is_cohort(path: Path) -> bool:
    """Return whether `path` is a cohort rather than a single image."""
    if path.is_dir():
        return (path / MANIFEST_FILENAME).is_file() or is_bids_dataset(path) or has_subject_entries(path)
    return path.suffix.lower() in _MANIFEST_SUFFIXES
