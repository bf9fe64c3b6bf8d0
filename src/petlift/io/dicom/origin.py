"""Extraction of the patient identity and the provenance from a DICOM header."""

from dataclasses import replace

from pydicom import Dataset

from petlift.core.patient import Patient
from petlift.core.provenance import Provenance, parse_provenance


def get_patient(header: Dataset) -> Patient:
    """Return the identity in PatientID, PatientName and PatientBirthDate."""
    patient_id, name, birth_date = (
        str(header.get(keyword) or "") for keyword in ("PatientID", "PatientName", "PatientBirthDate")
    )
    return Patient(patient_id=patient_id, name=name, birth_date=birth_date)


def get_provenance(header: Dataset) -> Provenance | None:
    """Return the provenance without `source_digest`, which depends on the patient and must not leave DICOM."""
    # If an anonymiser has removed DerivationDescription, SeriesDescription still gives the result type.
    for keyword in ("DerivationDescription", "SeriesDescription"):
        if provenance := parse_provenance(header.get(keyword)):
            return replace(provenance, source_digest=None)
    return None
