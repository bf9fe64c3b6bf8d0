"""BIDS file names, and the inheritance principle that determines which sidecars apply to an image."""

import os
import re
from pathlib import Path

from petlift.io.file_cache import read_with_cache

DATASET_DESCRIPTION_FILENAME = "dataset_description.json"

_MAX_DIRECTORY_DEPTH = 4
"""The levels above an image: data type, session, subject and the data set's root."""


def is_bids_dataset(directory: Path) -> bool:
    return (directory / DATASET_DESCRIPTION_FILENAME).is_file()


def parse_bids_entities(path: Path) -> dict[str, str]:
    """Return the entities of a file name, with the suffix under the empty key.

    `sub-01_rec-low_pet.nii` gives `{"sub": "01", "rec": "low", "": "pet"}`.
    """
    stem = re.sub(r"\.[^-_]*$", "", path.name)  # A label such as `rec-2.5mm` can contain a period.
    return {key: value for key, _, value in (part.rpartition("-") for part in stem.split("_"))}


def list_sidecar_directories(path: Path) -> list[Path]:
    """Return the directories from the data set's root down to `path`, or none if `path` is not in a data set."""
    if "sub" not in parse_bids_entities(path):
        return []
    ancestors = list(Path(os.path.normpath(path.absolute())).parents[:_MAX_DIRECTORY_DEPTH])
    root_index = next((index for index, directory in enumerate(ancestors) if is_bids_dataset(directory)), -1)
    return ancestors[: root_index + 1][::-1]


def is_sidecar_applicable(sidecar_path: Path, image_path: Path) -> bool:
    """Return whether `image_path` has the suffix and all the entities of `sidecar_path`."""
    return parse_bids_entities(sidecar_path).items() <= parse_bids_entities(image_path).items()


def list_inherited_sidecars(sidecar_path: Path) -> list[Path]:
    """Return the other sidecars that apply to the same image, from the most general to the most specific."""
    directories = list_sidecar_directories(sidecar_path)
    return [
        path
        for directory in directories
        for path in read_with_cache(_list_json_files, directory)
        if is_sidecar_applicable(path, sidecar_path)
        and (directory != directories[-1] or parse_bids_entities(path) != parse_bids_entities(sidecar_path))
    ]


def _list_json_files(directory: Path) -> list[Path]:
    """Return the JSON files in `directory`, by ascending entity count."""
    return sorted(directory.glob("*.[jJ][sS][oO][nN]"), key=lambda path: (len(parse_bids_entities(path)), path.name))
