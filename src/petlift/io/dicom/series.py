"""Grouping of the files of a DICOM export into series, and the selection of one series."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from petlift.core.header_terms import parse_series_description
from petlift.core.units import Modality
from petlift.io.dicom.files import SIGNATURE_BYTE_COUNT, FileEntry, has_dicom_signature
from petlift.io.dicom.scrubbing import IDENTITY_KEYWORDS, scrub_text
from petlift.io.dicom.tags import get_code_string, get_text
from petlift.runtime.errors import FileReadError, wrap_read_errors

logger = logging.getLogger(__name__)

MODALITIES_BY_CODE = {"PT": Modality.PET, "MR": Modality.MR, "CT": Modality.CT}

_LISTING_KEYWORDS = (
    "SOPClassUID",
    "Modality",
    "SeriesDescription",
    "SeriesInstanceUID",
    "SeriesNumber",
    "ImageOrientationPatient",
    "NumberOfFrames",
    "Rows",
    "Columns",
    *IDENTITY_KEYWORDS,
)
_LISTING_TAGS: list[int] = sorted(int(Tag(keyword)) for keyword in _LISTING_KEYWORDS)
_IMAGE_SOP_CLASSES = {uid.PositronEmissionTomographyImageStorage, uid.MRImageStorage, uid.CTImageStorage}


@dataclass(repr=False)
class DicomSeries:
    """The images that share a SeriesInstanceUID and an orientation, so that a localiser is a separate series.

    Attributes:
        header: The attributes of the first image that are needed to list the series.
        files: The files of the series.
        image_count: The number of images, counting each frame of a multi-frame file.
    """

    header: Dataset
    files: list[FileEntry] = field(default_factory=list)
    image_count: int = 0

    @property
    def modality(self) -> Modality:
        return MODALITIES_BY_CODE[self.header.Modality]

    @property
    def number(self) -> str:
        """SeriesNumber, or an empty string if it is missing."""
        number = self.header.get("SeriesNumber")
        return "" if number is None else str(int(number))

    @property
    def description(self) -> str:
        """The scrubbed SeriesDescription. It can still identify someone, so print it but never write it to a file."""
        return scrub_text(get_text(self.header, "SeriesDescription"), self.header)

    def has_same_orientation(self, header: Dataset) -> bool:
        """Return whether `header` has the ImageOrientationPatient of this series."""
        orientation, series_orientation = np.array(
            [dataset.get("ImageOrientationPatient") or [0] * 6 for dataset in (header, self.header)], float
        )
        return np.allclose(orientation, series_orientation, atol=1e-3)


def iter_image_headers(files: Sequence[FileEntry], location: str) -> Iterator[tuple[FileEntry, Dataset]]:
    """Yield each PET, MR and CT image with its partial header. Skip other files, but raise for a damaged image."""
    for file in files:
        with wrap_read_errors(f"{file} of {location}"), file.open_stream() as stream:
            if not has_dicom_signature(stream.read(SIGNATURE_BYTE_COUNT)):
                continue
            stream.seek(0)
            header = read_partial(
                stream, lambda tag, *_: tag.real > _LISTING_TAGS[-1], force=True, specific_tags=_LISTING_TAGS
            )
            sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            if sop_class in _IMAGE_SOP_CLASSES and "Columns" not in header:
                raise EOFError
            is_secondary_capture = str(sop_class).startswith(uid.SecondaryCaptureImageStorage)
        if header.get("Modality") in MODALITIES_BY_CODE and "Columns" in header and not is_secondary_capture:
            yield file, header


def find_series(files: Sequence[FileEntry], location: str) -> list[DicomSeries]:
    """Group the PET, MR and CT images among `files` into series. Raise `FileReadError` if there are none."""
    series_by_uid: dict[str, list[DicomSeries]] = {}
    for file, header in iter_image_headers(files, location):
        candidates = series_by_uid.setdefault(header.SeriesInstanceUID, [])
        series = next((candidate for candidate in candidates if candidate.has_same_orientation(header)), None)
        if series is None:
            candidates.append(series := DicomSeries(header))
        series.files.append(file)
        series.image_count += int(header.get("NumberOfFrames") or 1)
    if not series_by_uid:
        raise FileReadError(f"{location} contains no PET, MR or CT DICOM images. Check the path.")
    series_list = [series for candidates in series_by_uid.values() for series in candidates]
    logger.info("Found %d DICOM series in %d files", len(series_list), len(files))
    return series_list


def get_patient_key(header: Dataset) -> tuple[str, str]:
    """Return (PatientID, PatientName) in upper case, to distinguish patients. Never print or store it."""
    return get_code_string(header, "PatientID"), get_code_string(header, "PatientName")


def index_series_by_key(series_list: Sequence[DicomSeries]) -> dict[str, DicomSeries]:
    """Return the series by the unique key that selects each.

    The key is SeriesNumber, with a suffix such as `-2` if it is duplicated or missing. If no series has a number, the
    key is the 1-based index.
    """
    numbers = [series.number for series in series_list]
    if not any(numbers):
        numbers = [str(index + 1) for index in range(len(series_list))]
    keys = (
        number if number and numbers.count(number) == 1 else f"{number or 'none'}-{numbers[: index + 1].count(number)}"
        for index, number in enumerate(numbers)
    )
    return dict(zip(keys, series_list, strict=True))


def select_series(
    series_list: Sequence[DicomSeries], selector: str | None, preferred_modality: Modality | None, location: str
) -> DicomSeries:
    """Return the one series that matches `selector`, or raise a `FileReadError` that lists all series.

    Args:
        series_list: The series of an export.
        selector: A key, a SeriesNumber, a UID, or part of a description or of a directory name. Case is ignored.
        preferred_modality: If `selector` is None, select the only multi-slice series of this modality.
        location: The name of the export in error messages.
    """
    series_by_key = index_series_by_key(series_list)
    patient_count = len({get_patient_key(series.header) for series in series_list})
    if selector is None:
        matches = _match_by_modality(series_list, preferred_modality) if patient_count == 1 else list(series_list)
    elif (query := selector.strip().casefold()) in series_by_key:
        matches = [series_by_key[query]]
    else:
        matches = _match_by_name(series_list, query)
    if len(matches) == 1:
        return matches[0]
    if selector is None:
        problem = f"contains {len(series_list)} series"
    else:
        problem = f"has {len(matches)} series that match {selector!r}"
    if patient_count > 1:
        problem += f", of {patient_count} patients"
    listing = "\n".join(_format_listing_row(key, series) for key, series in series_by_key.items())
    raise FileReadError(f"{location} {problem}. Select one (`petlift info` shows the full descriptions):\n{listing}")


def _match_by_modality(series_list: Sequence[DicomSeries], modality: Modality | None) -> list[DicomSeries]:
    volume_series = [series for series in series_list if series.image_count > 1]  # Excludes localisers and projections.
    return [series for series in volume_series if series.modality == modality] or volume_series or list(series_list)


def _match_by_name(series_list: Sequence[DicomSeries], query: str) -> list[DicomSeries]:
    """Return the exact matches or, if there are none and `query` is not a number, the substring matches."""
    exact_matches, substring_matches = [], []
    for series in series_list:
        names = (get_code_string(series.header, "SeriesDescription"), *series.files[0].name.parent.parts)
        if query in map(str.casefold, (series.number, series.header.SeriesInstanceUID, *names)):
            exact_matches.append(series)
        elif not query.isdigit() and any(query in name.casefold() for name in names):
            substring_matches.append(series)
    return exact_matches or substring_matches


def _format_listing_row(key: str, series: DicomSeries) -> str:
    # A batch stores this message in its summary, so only the technical terms of the description are included.
    terms = parse_series_description(series.description) or ""
    argument = f'`series="{key}"`'
    return f"  {argument:<19} {series.modality:<3} {series.image_count:>5} images  {terms}"
