"""Reading a cohort that has one subdirectory or one image file per subject."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from petlift.datasets.case import Case, build_case_from_candidates
from petlift.io.formats import detect_image_format, get_image_stem, is_data_file
from petlift.runtime.errors import DataError, PetliftError

# In order of precedence. A pattern must match whole words of the image's name. `pet` is a scan of unstated dose.
_NAME_PATTERN_BY_COLUMN = {
    "mask": "mask",
    "labels": "labels?|dseg|aseg",
    "low_dose": r"low ?(dose|count)?|ld|quarter|1 \d+ ?dose|d\d+$|drf ?\d+",
    "full_dose": "(full|normal|standard) ?(dose|count)?|fd",
    "pet": "pet|pt",
    "t2": "t2w?",
    "t1": "t1w?|mprage|mri?",
    "ct": "ct",
}
_DOCUMENT_SUFFIXES = frozenset({".png", ".jpg", ".pdf", ".xlsx", ".csv", ".txt", ".html"})


def read_directory_cohort(root: Path, *, excluded_directory: Path | None = None) -> list[Case]:
    """Return a case for each low-dose scan, skipping the entry of `root` that contains `excluded_directory`."""
    excluded_paths = (excluded_directory.resolve(), *excluded_directory.resolve().parents) if excluded_directory else ()
    cases = []
    for subject_path in _iterate_image_entries(root):
        if not (excluded_paths and subject_path.resolve() in excluded_paths):
            cases += _build_subject_cases(subject_path)
    if not cases:
        raise DataError(
            f"{root} has no manifest.csv, is not a BIDS data set, and contains no subject directories or images."
        )
    return cases


def _build_subject_cases(subject_path: Path) -> list[Case]:
    """Return the cases of one subject. If no entry has a recognised name, `subject_path` itself is the scan."""
    subject, candidates = get_image_stem(subject_path), _group_entries_by_column(subject_path)
    pet_paths = candidates.pop("pet", [])
    if candidates.keys() & {"low_dose", "full_dose"}:
        low_dose_paths = candidates.pop("low_dose", pet_paths)
    else:
        unrecognized_files = [
            path for path in _iterate_image_entries(subject_path) if path.is_file() and _infer_column(path) is None
        ]
        low_dose_paths = pet_paths or unrecognized_files or ([] if candidates else [subject_path])
    if low_dose_paths == [subject_path] and subject_path.is_dir() and _has_only_documents(subject_path):
        return []
    if not low_dose_paths:
        return [build_case_from_candidates(subject, str(subject_path), candidates)]
    return [
        build_case_from_candidates(subject, str(path), candidates | {"low_dose": [path]}) for path in low_dose_paths
    ]


def has_subject_entries(root: Path) -> bool:
    """Return whether `root` is a cohort rather than the DICOM export of one patient."""
    from pydicom.misc import is_dicom

    if any(path.is_file() and path.name != "DICOMDIR" and is_dicom(path) for path in root.iterdir()):
        return False
    entries = list(_iterate_image_entries(root))
    if any(entry.is_file() or any(path.is_file() for path in _iterate_image_entries(entry)) for entry in entries):
        return True
    column_sets = [_group_entries_by_column(entry).keys() for entry in entries]
    if any("low_dose" in columns for columns in column_sets) or sum("pet" in columns for columns in column_sets) > 1:
        return True
    from petlift.io.dicom.read import read_first_patient_key

    patient_keys = set()
    for entry in entries:
        with suppress(PetliftError):
            patient_keys.add(read_first_patient_key(entry))
    return len(patient_keys - {None}) > 1


def _iterate_image_entries(directory: Path) -> Iterator[Path]:
    """Yield the subdirectories, image files and zip archives in `directory`, or nothing if it is a file."""
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        is_image = path.is_dir() or detect_image_format(path) != "dicom" or path.suffix.lower() == ".zip"
        if is_image and not path.name.startswith((".", "__MACOSX")) and not is_data_file(path):
            yield path


def _infer_column(path: Path) -> str | None:
    name = re.sub(r"[\W_]+", " ", get_image_stem(path).lower()).strip()
    columns = (column for column, pattern in _NAME_PATTERN_BY_COLUMN.items() if re.search(rf"\b({pattern})\b", name))
    return next(columns, None)


def _group_entries_by_column(directory: Path) -> dict[str, list[Path]]:
    paths_by_column = defaultdict(list)
    for path in _iterate_image_entries(directory):
        if column := _infer_column(path):
            paths_by_column[column].append(path)
    return paths_by_column


def _has_only_documents(directory: Path) -> bool:
    """Return whether `directory` contains only figures and documents, like `overview` in the SynthRAD data set."""
    suffixes = {path.suffix.lower() for path in directory.iterdir()}
    return bool(suffixes) and suffixes <= _DOCUMENT_SUFFIXES
