"""The protected inputs of a command that reads cohorts."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from petlift.datasets.case import Case
from petlift.datasets.manifest import MANIFEST_FILENAME
from petlift.io.bids_paths import DATASET_DESCRIPTION_FILENAME
from petlift.io.image_input import ImageArgument
from petlift.io.protected_inputs import ProtectedInputs

_COHORT_FILENAMES = (MANIFEST_FILENAME, DATASET_DESCRIPTION_FILENAME, "participants.tsv")


def protect_cohorts(
    *,
    cohorts: Iterable[tuple[object, Sequence[Case]]],
    images: Iterable[ImageArgument] = (),
    models: Iterable[object] = (),
) -> ProtectedInputs:
    """Return `ProtectedInputs` that also cover each cohort's manifest and every image of every case.

    Args:
        cohorts: Pairs of a cohort's path and its cases. A first element that is not a path is ignored.
        images: Further input images.
        models: Model directories.
    """
    all_images, cohort_files = list(images), list[Path]()
    for location, cases in cohorts:
        if isinstance(location, str | PathLike):
            path = Path(location)
            cohort_files += filter(Path.exists, map(path.joinpath, _COHORT_FILENAMES)) if path.is_dir() else [path]
        all_images += [case.get_input(column) for case in cases for column in case.images]
    return ProtectedInputs(images=all_images, files=cohort_files, models=models)
