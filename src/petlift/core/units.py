"""Image modalities and the units of voxel values."""

import re
from enum import StrEnum


class Modality(StrEnum):
    """The imaging modality of a volume.

    Attributes:
        PET: Positron emission tomography.
        MR: Magnetic resonance.
        CT: Computed tomography, or a pseudo-CT.
        OTHER: Any other image, such as an attenuation map.
        UNKNOWN: The source does not state the modality.
    """

    PET = "PET"
    MR = "MR"
    CT = "CT"
    OTHER = "other"
    UNKNOWN = "unknown"


class Unit(StrEnum):
    """The unit of voxel values. It comes from a header or from the user, and is never inferred from the values.

    Attributes:
        BQ_PER_ML: Activity concentration in Bq/mL.
        KBQ_PER_ML: Activity concentration in kBq/mL.
        MBQ_PER_ML: Activity concentration in MBq/mL.
        NCI_PER_ML: Activity concentration in nCi/mL.
        SUV: SUV normalised by a mass, in g/mL. `Acquisition.suv_type` states which mass.
        SUV_AREA: SUV normalised by body surface area, in cm2/mL.
        SUVR: The SUV ratio to a reference region.
        COUNTS: Counts.
        PROPORTIONAL_COUNTS: Values that are proportional to counts.
        HU: Hounsfield units.
        PER_CM: The linear attenuation coefficient, in 1/cm.
        LABEL: Integer region labels.
        UNKNOWN: The source does not state the unit.
    """

    BQ_PER_ML = "Bq/mL"
    KBQ_PER_ML = "kBq/mL"
    MBQ_PER_ML = "MBq/mL"
    NCI_PER_ML = "nCi/mL"
    SUV = "g/mL"
    SUV_AREA = "cm2/mL"
    SUVR = "SUVR"
    COUNTS = "counts"
    PROPORTIONAL_COUNTS = "proportional to counts"
    HU = "HU"
    PER_CM = "1/cm"
    LABEL = "label"
    UNKNOWN = "unknown"


BQ_PER_UNIT = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "uci": 3.7e4, "mci": 3.7e7, "ci": 3.7e10}
BQ_PER_ML_FACTORS = {Unit.BQ_PER_ML: 1.0, Unit.KBQ_PER_ML: 1e3, Unit.MBQ_PER_ML: 1e6, Unit.NCI_PER_ML: 37.0}

_UNITS_BY_SPELLING = {re.sub("[/ ]", "", unit.lower()): unit for unit in Unit} | {
    "suv": Unit.SUV,
    "suvbw": Unit.SUV,
    "cnts": Unit.COUNTS,
    "propcnts": Unit.PROPORTIONAL_COUNTS,
    "mu": Unit.PER_CM,
    "cm-1": Unit.PER_CM,
}


def parse_unit(text: object) -> Unit:
    """Return the unit for a DICOM, BIDS or informal spelling, or `Unit.UNKNOWN`."""
    spelling = re.sub(r"/(cc|cm\^?[3³])$", "/ml", str(text).lower().replace(" ", ""))
    return _UNITS_BY_SPELLING.get(spelling.strip().replace("/", ""), Unit.UNKNOWN)
