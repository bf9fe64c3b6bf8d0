"""Filters that reduce the sidecar fields of a derived image to numbers and known technical terms."""

import re
from collections.abc import Mapping
from math import isfinite
from typing import Any

from petlift.core.acquisition import UNRESOLVED_FIELD_NAMES
from petlift.core.header_terms import extract_terms
from petlift.io.note_vocabulary import NOTE_WORDS

_QUANTITY_KEY_PATTERN = (
    "InjectedMass|SpecificRadioactivity|MolarActivity|TracerMolecularWeight|InfusionSpeed|InfusionRadioactivity|"
    "InfusionStart|InjectionEnd|InjectedVolume|ScanStart|ReconFilterSize|ReconMethodParameterValues"
)
_BASE_UNIT_PATTERN = (
    r"(?:[kmgtunpµμ]?(?:bq|ci|g|mol|l|m|s|ev|hz)|cm|cc|min|h|%?id|%|1|rad|ppm|counts?|suvr?|none|arbitrary|a\.?u\.?)"
)
_UNIT_POWER_PATTERN = rf"{_BASE_UNIT_PATTERN}(?:\^?-?[123])?"
_UNIT_PATTERN = rf"{_UNIT_POWER_PATTERN}(?:[/*. ]{_UNIT_POWER_PATTERN}){{0,2}}|unitless|dimensionless"
_VOCABULARIES = {
    "ModeOfAdministration": "bolus infusion constant continuous intravenous oral inhalation",
    "AcquisitionMode": "list~mode sinogram histogram static dynamic gated frame mode [23]d emission",
    "BodyPart": "brain head neck chest thorax heart lung breast abdomen liver kidney pancreas spine pelvis prostate "
    "leg knee extremity whole~body phantom",
    "ReconFilterType": "none gauss(?:ian)? hann(?:ing)? hamming butterworth shepp logan ramp all~pass parzen rectangle",
    "ReconMethodParameterLabels": "none iterations? subsets? (?:lower|upper)~threshold zoom factor beta lambda fwhm",
    "TaskName": "rest(?:ing)? state eyes open closed baseline task motor visual auditory memory",
}
_NOTE_NAMES = frozenset({"conversion", "coverage", "posture", "efficiency", "additive", "alignment", "grid", "motion"})
_FALLBACK_REASON = "the image that this one is derived from had missing or conflicting values"


def is_numeric(value: object) -> bool:
    """Return whether a JSON value is a finite number, or a list of them."""
    items = value if isinstance(value, list) else [value]
    return all(type(item) is int or (type(item) is float and isfinite(item)) for item in items)


def filter_unit(value: object) -> str:
    """Return `value` if it is a physical unit, and otherwise `n/a`."""
    return value if isinstance(value, str) and re.fullmatch(_UNIT_PATTERN, value, re.IGNORECASE) else "n/a"


def filter_bids_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the technical fields that `Acquisition` has no attribute for. Unknown text becomes `n/a`."""
    filtered_fields = dict[str, Any]()
    for key, value in fields.items():
        items = value if isinstance(value, list) else [value]
        if re.fullmatch(_QUANTITY_KEY_PATTERN, key):
            filtered_fields[key] = value if is_numeric(value) else "n/a"
        elif key == "SkullStripped" and isinstance(value, bool):
            filtered_fields[key] = value
        elif key in _VOCABULARIES or re.fullmatch(f"({_QUANTITY_KEY_PATTERN}|ReconMethodParameter)Units", key):
            vocabulary = _VOCABULARIES.get(key)
            terms = [
                extract_terms(str(item), vocabulary) or "n/a" if vocabulary else filter_unit(item) for item in items
            ]
            filtered_fields[key] = terms if isinstance(value, list) else terms[0]
    return filtered_fields


def filter_rules(stored_notes: object) -> dict[str, str]:
    """Return the entries of `PetliftRules` whose key and text petlift could have written."""
    entries = stored_notes.items() if isinstance(stored_notes, dict) else ()
    return {
        name: text for name, text in entries if name in UNRESOLVED_FIELD_NAMES | _NOTE_NAMES and _is_petlift_note(text)
    }


def filter_unresolved_fields(stored_notes: object) -> dict[str, str]:
    """Return the entries of `PetliftDoubts`, with a generic reason in place of any text that petlift did not write."""
    entries = stored_notes.items() if isinstance(stored_notes, dict) else ()
    return {
        name: text if _is_petlift_note(text) else _FALLBACK_REASON
        for name, text in entries
        if name in UNRESOLVED_FIELD_NAMES
    }


def _is_petlift_note(text: object) -> bool:
    if not isinstance(text, str) or re.search(r"(?<![\d.])(\d{7}|0\d{3})|\d[-/.]\d+[-/.]\d", text):  # An ID or a date
        return False
    words = re.findall(r"[^\W\d_]+", text.lower())
    return bool(words) and NOTE_WORDS.issuperset(words)
