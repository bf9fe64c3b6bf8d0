"""A case: the images of one scan of one subject, independent of the cohort's layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.io.image_input import ImageInput
from petlift.runtime.errors import DataError, PetliftError

IMAGE_COLUMNS = {
    "low_dose": Modality.PET,
    "full_dose": Modality.PET,
    "noise_free": Modality.PET,
    "repeat": Modality.PET,
    "t1": Modality.MR,
    "t2": Modality.MR,
    "ct": Modality.CT,
    **dict.fromkeys(("mask", "brain_mask", "labels", "lesions", "activity", "mu_map")),
}
"""The image columns of a manifest, each with the modality that selects its series in a DICOM export."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """One row of a manifest. A subject may have several cases.

    Attributes:
        subject: The subject's ID.
        images: The path of each image, by column.
        series: The series selector of each image that is a DICOM export, by column.
        ambiguous_columns: The columns with more than one candidate image. They are absent from `images`.
        group: The subject's group, such as a diagnosis, by which folds are stratified.
        source: The anatomy from which the subject was simulated. Cases with one source stay in one partition.
        split: `train`, `validation`, `test`, or empty if unassigned.
        location: The manifest line or the path that identifies the case in messages.
    """

    subject: str
    images: dict[str, Path] = field(default_factory=dict)
    series: dict[str, str] = field(default_factory=dict)
    ambiguous_columns: frozenset[str] = frozenset()
    group: str = ""
    source: str = ""
    split: str = ""
    location: str = ""

    def format_message(self, message: str) -> str:
        """Return `message` with `location` as a prefix, unless it already contains `location`."""
        return message if self.location in message else f"{self.location}: {message}"

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Add `location` to the message of any `PetliftError`, keeping its class."""
        try:
            yield
        except PetliftError as error:
            raise type(error)(self.format_message(str(error))) from error

    def has_column(self, column: str) -> bool:
        """Return whether the case has an image in `column`, or several."""
        return column in self.images or column in self.ambiguous_columns

    def get_path(self, column: str) -> Path:
        """Return the path of the image in `column`, or raise `DataError` if it is missing or ambiguous."""
        if column in self.ambiguous_columns:
            raise DataError(f"{self.location} has several {column} images. Select one in a CSV manifest.")
        if column not in self.images:
            raise DataError(f"{self.location} has no {column} image. Add one, or list it in a CSV manifest.")
        return self.images[column]

    def get_input(self, column: str) -> ImageInput:
        return ImageInput(self.get_path(column), IMAGE_COLUMNS[column], self.series.get(column))

    def read_image(self, column: str) -> Volume:
        """Read the image in `column`. An error names `location` and `column`."""
        image_input = self.get_input(column)
        try:
            return image_input.read_volume()
        except PetliftError as error:
            raise type(error)(f"{self.location}, {column}: {error}") from error


def build_case_from_candidates(subject: str, location: str, candidates: dict[str, list[Path]]) -> Case:
    """Return a case from the candidate images of each column. A column with several candidates is ambiguous."""
    return Case(
        subject=subject,
        location=location,
        images={column: paths[0] for column, paths in candidates.items() if len(paths) == 1},
        ambiguous_columns=frozenset(column for column, paths in candidates.items() if len(paths) > 1),
    )
