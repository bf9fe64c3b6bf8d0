"""Reading a BIDS data set as a cohort, and writing the layout of its derivatives."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

from petlift import __version__
from petlift.core.limits import check_text_file_size
from petlift.datasets.case import Case, build_case_from_candidates
from petlift.io.atomic import stage_files
from petlift.io.bids_paths import DATASET_DESCRIPTION_FILENAME, parse_bids_entities
from petlift.io.formats import has_nifti_suffix
from petlift.runtime.errors import DataError, wrap_read_errors

_COLUMN_BY_SUFFIX = {"T1w": "t1", "T2w": "t2", "ct": "ct"}
_FULL_DOSE_PATTERN = re.compile(r"(full|standard|normal)(dose|count)?|fd", re.IGNORECASE)


def find_full_dose_label(path: Path) -> str | None:
    """Return the entity, such as `rec-full`, that marks a PET scan as full dose."""
    entities = parse_bids_entities(path)
    keys = (key for key in ("ses", "rec", "acq", "desc") if _FULL_DOSE_PATTERN.fullmatch(entities.get(key, "")))
    return next((f"{key}-{entities[key]}" for key in keys), None)


def read_bids_cohort(root: Path, case_column: str = "low_dose") -> list[Case]:
    """Return a case for each image of `case_column`, with the best-matching image of every other column.

    A subject with no image of `case_column` gives one case.
    """
    cases = []
    for subject_directory in sorted(filter(Path.is_dir, root.glob("sub-*"))):
        subject, paths_by_column = subject_directory.name, _group_images_by_column(subject_directory)
        for scan_path in paths_by_column.get(case_column, []):
            candidates = {column: _select_best_matches(paths, scan_path) for column, paths in paths_by_column.items()}
            cases.append(build_case_from_candidates(subject, str(scan_path), candidates | {case_column: [scan_path]}))
        if paths_by_column and case_column not in paths_by_column:
            cases.append(build_case_from_candidates(subject, str(subject_directory), paths_by_column))
    if not cases:
        raise DataError(f"{root} has no PET, T1w, T2w or CT images in sub-* directories. Check the path.")
    return cases


def _group_images_by_column(subject_directory: Path) -> dict[str, list[Path]]:
    paths_by_column = defaultdict(list)
    for path in sorted(filter(has_nifti_suffix, subject_directory.rglob("sub-*"))):
        suffix = parse_bids_entities(path).get("", "")
        if suffix == "pet":
            paths_by_column["full_dose" if find_full_dose_label(path) else "low_dose"].append(path)
        elif suffix in _COLUMN_BY_SUFFIX:
            paths_by_column[_COLUMN_BY_SUFFIX[suffix]].append(path)
    return paths_by_column


def _select_best_matches(paths: list[Path], scan_path: Path) -> list[Path]:
    """Return the `paths` that best match `scan_path`: first by session, then by the number of equal entities.

    A path with another tracer is excluded. Ties give several paths.
    """
    scan_entities = parse_bids_entities(scan_path)
    session, tracer = scan_entities.get("ses"), scan_entities.get("trc")
    scores = {
        path: (entities.get("ses") == session, len(entities.items() & scan_entities.items()))
        for path in paths
        if (entities := parse_bids_entities(path)).get("trc", tracer) == tracer
    }
    return [path for path, score in scores.items() if score == max(scores.values())]


def build_derivative_path(image_path: Path, root: Path, label: str, suffix: str = "") -> Path:
    """Return the path of an image's derivative, without extension and relative to the derivative data set.

    Args:
        image_path: The source image.
        root: The root of the source data set.
        label: Appended to the `desc` entity.
        suffix: The BIDS suffix. By default it is that of the source.
    """
    entities = parse_bids_entities(image_path)
    source_suffix = entities.pop("")
    entities["desc"] = entities.pop("desc", "") + label
    stem = "_".join(f"{key}-{value}" for key, value in entities.items())
    return image_path.relative_to(root).with_name(f"{stem}_{suffix or source_suffix}")


def is_petlift_derivative(directory: Path) -> bool:
    """Return whether the GeneratedBy field of the data set's description names petlift."""
    description_path = directory / DATASET_DESCRIPTION_FILENAME
    with wrap_read_errors(str(description_path)):
        description = json.loads(check_text_file_size(description_path).read_bytes())
        return any(generator.get("Name") == "petlift" for generator in description.get("GeneratedBy", []))


def write_derivative_description(directory: Path, *, name: str, ignore_patterns: list[str]) -> None:
    """Create the description and `.bidsignore` if they are missing. Users edit both, so neither is replaced."""
    description = {
        "Name": name,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "petlift", "Version": __version__}],
    }
    text_by_filename = {
        DATASET_DESCRIPTION_FILENAME: json.dumps(description, indent=2),
        ".bidsignore": "\n".join(ignore_patterns),
    }
    for filename, text in text_by_filename.items():
        if not os.path.lexists(directory / filename):
            with stage_files(directory) as staging_directory:
                (staging_directory / filename).write_text(f"{text}\n", encoding="utf-8")
