"""Patient identity from a DICOM header. It is held in memory for comparisons, and never written."""

import re
import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True, repr=False, kw_only=True)
class Patient:
    """PatientID, PatientName and PatientBirthDate. An attribute that the header lacks is empty."""

    patient_id: str = ""
    name: str = ""
    birth_date: str = ""

    def find_conflict(self, other_patient: "Patient") -> str | None:
        """Return the DICOM keyword that shows `other_patient` to be a different person, or None if there is none.

        The ID takes precedence if both have one, because names change and vary in spelling. Anonymisers can assign
        one ID to all patients, so equal IDs are disregarded if both the name and the birth date differ.
        """
        ids = [re.sub(r"^0+(?=.)", "", patient.patient_id.strip().casefold()) for patient in (self, other_patient)]
        dates = [re.sub(r"\D", "", patient.birth_date) for patient in (self, other_patient)]
        has_date_conflict = all(dates) and dates[0] != dates[1]
        names = [_split_tokens(patient.name) for patient in (self, other_patient)]
        shorter_name, longer_name = sorted(map(set, names), key=len)
        has_name_conflict = not shorter_name <= longer_name and "".join(names[0]) != "".join(names[1])
        if not all(ids):
            return "PatientBirthDate" if has_date_conflict else "PatientName" if has_name_conflict else None
        if ids[0] != ids[1]:
            return "PatientID"
        return "PatientName and PatientBirthDate" if has_name_conflict and has_date_conflict else None


def _split_tokens(text: str) -> list[str]:
    """Split `text` into alphanumeric tokens without case or accents."""
    decomposed_text = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(
        r"[^\W_]+", "".join(character for character in decomposed_text if not unicodedata.combining(character))
    )
