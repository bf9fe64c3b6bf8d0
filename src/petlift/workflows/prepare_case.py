"""One case of `petlift prepare`: reading its images, and collecting its problems."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from petlift.core.volume import Volume
from petlift.datasets.case import IMAGE_COLUMNS, Case
from petlift.denoising.repeats import extract_last_two_frames
from petlift.evaluation.cohort_checks import check_column_image
from petlift.io.labels import read_labels
from petlift.runtime.errors import PetliftError
from petlift.runtime.messages import format_message

PET_COLUMNS = ("low_dose", "full_dose", "repeat", "noise_free")
MR_COLUMNS = ("t1", "t2")


@dataclass
class CheckedCase:
    """The result of `prepare` for one case.

    Attributes:
        case: The case as the input cohort lists it, with its `subject` and the paths of its `images`.
        metrics: The measurements, by column of `checks.csv`. A pair of scans has `motion_mm`, `ratio` and
            `noise_ratio`; an MR image with a PET has `t1_shift_mm` or `t2_shift_mm`; a CT has `head_dice` and
            `non_rigid_mm`.
        problems: A message for each defect. The case was written only if there are none.
    """

    case: Case
    metrics: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def add_problem(self, problem: str) -> None:
        """Append the message `problem` to `problems`, prefixed with the case's location."""
        self.problems.append(self.case.format_message(format_message(problem)))

    @contextmanager
    def collect_problems(self) -> Iterator[None]:
        """Return a context manager that adds a `PetliftError` or `PermissionError` to `problems` and suppresses it."""
        try:
            yield
        except (PetliftError, PermissionError) as error:
            self.add_problem(str(error))


def read_case_images(checked_case: CheckedCase) -> dict[str, Volume]:
    """Return the case's valid images by column, and add a problem for each invalid or missing one.

    A case must have a pair of PET scans, or a T1 and a CT. The last two frames of a dynamic scan count as a pair.
    """
    case, images = checked_case.case, {}
    listed_columns = {*case.images, *case.ambiguous_columns}
    required_columns = _get_required_columns(listed_columns)
    frames: dict[str, Volume] = {}
    if listed_columns & {*PET_COLUMNS} == {"low_dose"}:
        with suppress(PetliftError, PermissionError):  # The loop below reports a read error.
            if (scan := case.read_image("low_dose")).is_dynamic:
                frames = dict(zip(("low_dose", "repeat"), extract_last_two_frames(scan), strict=True))
                required_columns = required_columns - {"full_dose"} | {"repeat"}
    for column, modality in IMAGE_COLUMNS.items():
        if column not in listed_columns | required_columns:
            continue
        with checked_case.collect_problems():
            image = frames.get(column) or case.read_image(column)
            if column in ("labels", "lesions") and image.array.any():
                image = read_labels(image)
            if modality:
                check_column_image(image, column, modality)
            images[column] = image
    return images


def _get_required_columns(listed_columns: set[str]) -> set[str]:
    if "ct" in listed_columns and ("t1" in listed_columns or listed_columns.isdisjoint(PET_COLUMNS)):
        return {"t1", "ct"}
    return {"low_dose", "repeat" if "repeat" in listed_columns else "full_dose"}
