"""The patient, the files and the digest of a DICOM series, without decoding pixel data."""

import hashlib
from pathlib import Path

from petlift.core.patient import Patient
from petlift.core.units import Modality
from petlift.io.dicom.origin import get_patient
from petlift.io.dicom.read import open_dicom_series


def read_patient(path: Path, series: str | None, preferred_modality: Modality | None) -> Patient:
    """Return the patient of the selected series of the export at `path`."""
    with open_dicom_series(path, series, preferred_modality) as selected_series:
        return get_patient(selected_series.header)


def list_series_files(directory: Path, series: str | None, preferred_modality: Modality | None) -> list[Path]:
    """Return the paths of the files of the selected series in `directory`."""
    with open_dicom_series(directory, series, preferred_modality) as selected_series:
        return [directory / file.name for file in selected_series.files]


def hash_series(path: Path, series: str | None, preferred_modality: Modality | None) -> str:
    """Return a SHA-256 digest of the files of the selected series that is independent of their names.

    The digest depends on the patient's identity, so store it only in DICOM.
    """
    digests = []
    with open_dicom_series(path, series, preferred_modality) as selected_series:
        for file in selected_series.files:
            with file.open_stream() as stream:
                digests.append(hashlib.sha256(stream.read()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
