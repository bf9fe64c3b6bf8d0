"""Finding the label image of a BIDS scan, and the table of its names."""

from collections.abc import Sequence
from pathlib import Path

from petlift.io.bids_paths import is_sidecar_applicable, list_sidecar_directories, parse_bids_entities
from petlift.io.formats import has_nifti_suffix

_ACQUISITION_KEYS = ("trc", "task", "run", "rec", "acq")
_SUBJECT_SPACES = ("t1w", "anat", "fsnative", "orig", "individual", "pet", "petref")
_MAX_LISTED_PATH_COUNT = 4


def list_bids_labels(root: Path, scan_path: Path, name_filter: str) -> list[Path]:
    """Return the `*_dseg` images for a scan, from the data set or from its derivatives.

    Images in a template's space and those of another PET scan are excluded, and the scan's session is preferred.
    `name_filter` is text that the path from `root` must contain.
    """
    subject, scan_entities = scan_path.relative_to(root).parts[0], parse_bids_entities(scan_path)
    paths = [
        path
        for dataset in (root, *sorted(root.glob("derivatives/*")))
        for path in sorted((dataset / subject).rglob("sub-*_dseg.*"))
        if has_nifti_suffix(path)
        and name_filter.casefold() in path.relative_to(root).as_posix().casefold()
        and _is_compatible(path, scan_entities)
    ]
    return [path for path in paths if parse_bids_entities(path).get("ses") == scan_entities.get("ses")] or paths


def describe_labels_problem(root: Path, scan_path: Path, name_filter: str, paths: Sequence[Path]) -> str:
    """Return why `paths`, from `list_bids_labels`, are not exactly one image, or "" if they are."""
    if not paths:
        filter_text = f" and whose path contains {name_filter!r}" if name_filter else ""
        return (
            f"{scan_path} has no *_dseg image that is in the subject's space{filter_text}. Add one, or list the labels "
            "in a CSV manifest."
        )
    if len(paths) > 1:
        paths_text = ", ".join(path.relative_to(root).as_posix() for path in paths[:_MAX_LISTED_PATH_COUNT])
        return f"{scan_path} has {len(paths)} label images ({paths_text}). Select one with `bids_labels`."
    return ""


def find_inherited_label_table(labels_path: Path) -> Path | None:
    """Return the most specific `*dseg.tsv` that applies to `labels_path` by BIDS inheritance."""
    table_paths = [
        path
        for directory in list_sidecar_directories(labels_path)
        for path in sorted(directory.glob("*dseg.tsv"), key=lambda path: len(parse_bids_entities(path)))
        if is_sidecar_applicable(path, labels_path)
    ]
    return table_paths[-1] if table_paths else None


def _is_compatible(labels_path: Path, scan_entities: dict[str, str]) -> bool:
    entities = parse_bids_entities(labels_path)
    space = entities.get("space")
    if space and space != scan_entities.get("space") and space.casefold() not in _SUBJECT_SPACES:
        return False
    # The entities of labels in `anat` are those of the MR image.
    return labels_path.parent.name != "pet" or all(
        entities[key] == scan_entities.get(key) for key in ("ses", *_ACQUISITION_KEYS) if key in entities
    )
