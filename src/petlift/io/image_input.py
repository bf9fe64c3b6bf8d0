"""An image argument of a command, and the check that several images belong to one patient."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.paths import StrPath
from petlift.core.patient import Patient
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.io.formats import detect_image_format
from petlift.io.images import load_volume
from petlift.runtime.errors import DataError


@dataclass(frozen=True)
class ImageInput:
    """The arguments of `load_volume`. `image` is None for an optional argument that was not given."""

    image: Volume | StrPath | None
    preferred_modality: Modality | None = None
    series: str | None = None

    @property
    def path(self) -> Path | None:
        return None if self.image is None or isinstance(self.image, Volume) else Path(self.image)

    @property
    def dicom_path(self) -> Path | None:
        return path if (path := self.path) and path.exists() and detect_image_format(path) == "dicom" else None

    def read_volume(self, facts: Facts = NO_FACTS) -> Volume:
        assert self.image is not None
        return load_volume(self.image, self.preferred_modality, self.series, facts)

    def read_patient(self) -> Patient | None:
        """Return the patient's identity, or None for an image that does not come from DICOM."""
        if isinstance(self.image, Volume):
            return self.image.patient
        if not self.dicom_path:
            return None
        from petlift.io.dicom.identity import read_patient

        return read_patient(self.dicom_path, self.series, self.preferred_modality)


ImageArgument = ImageInput | Volume | StrPath | None


def to_image_input(argument: ImageArgument) -> ImageInput:
    return argument if isinstance(argument, ImageInput) else ImageInput(argument)


def check_same_patient(images: Mapping[str, ImageArgument]) -> None:
    """Raise `DataError` if images from DICOM have different patients. Pass all the images that one result combines.

    Headers are read only if at least two images come from DICOM. Other formats and None are ignored.

    Args:
        images: The images by their name in the error message, as in
            `{"the PET": ImageInput(image, Modality.PET, series), "the T1": ImageInput(t1, Modality.MR, t1_series)}`.
    """
    dicom_inputs = {
        name: image
        for name, image in zip(images, map(to_image_input, images.values()), strict=True)
        if image.dicom_path or (isinstance(image.image, Volume) and image.image.patient)
    }
    if len(dicom_inputs) > 1:
        check_patients_match({name: image.read_patient() for name, image in dicom_inputs.items()})


def check_patients_match(patients: Mapping[str, Patient | None]) -> None:
    """Apply the check of `check_same_patient` to identities that have already been read."""
    for (first_name, first_patient), (second_name, second_patient) in combinations(patients.items(), 2):
        if first_patient and second_patient and (conflicting_tags := first_patient.find_conflict(second_patient)):
            raise DataError(
                f"The patients of {first_name} and {second_name} differ in {conflicting_tags}. Use series of one "
                "patient. If one person has two identities, correct the headers or convert one series to NIfTI first."
            )
