"""Radionuclide half-lives and decay equations."""

import re
import unicodedata
from math import exp, expm1, log

FLUORINE_18_HALF_LIFE_S = 6586.2
CLOCK_ROUNDING_S = 2.0

# (symbol, mass number): (element name, half-life in seconds)
_RADIONUCLIDES = {
    ("C", 11): ("carbon", 1221.8),
    ("N", 13): ("nitrogen", 597.9),
    ("O", 15): ("oxygen", 122.24),
    ("F", 18): ("fluorine", FLUORINE_18_HALF_LIFE_S),
    ("Na", 22): ("sodium", 8.211e7),
    ("Sc", 44): ("scandium", 14_400.0),
    ("Mn", 52): ("manganese", 483_062.0),
    ("Co", 55): ("cobalt", 63_108.0),
    ("Cu", 61): ("copper", 12_020.0),
    ("Cu", 62): ("copper", 580.4),
    ("Cu", 64): ("copper", 45_724.0),
    ("Ga", 68): ("gallium", 4062.6),
    ("Ge", 68): ("germanium", 2.341e7),
    ("Br", 76): ("bromine", 58_320.0),
    ("Rb", 82): ("rubidium", 75.45),
    ("Y", 86): ("yttrium", 53_064.0),
    ("Y", 90): ("yttrium", 230_580.0),
    ("Zr", 89): ("zirconium", 282_280.0),
    ("I", 124): ("iodine", 360_806.0),
}
_NAME_PATTERNS = {
    (symbol, mass): (rf"{mass}[-^\s]?(?:{element}|{symbol})", rf"{element}[-^\s]?{mass}", rf"{symbol}[-^\s]?{mass}")
    for (symbol, mass), (element, _) in _RADIONUCLIDES.items()
}
_HALF_LIVES_S = {f"{symbol}{mass}": half_life_s for (symbol, mass), (_, half_life_s) in _RADIONUCLIDES.items()}
RADIONUCLIDE_TERMS = " ".join(pattern for patterns in _NAME_PATTERNS.values() for pattern in patterns)


def parse_radionuclide(text: str | None) -> str | None:
    """Return the PET-BIDS name, such as `F18`, for a spelling such as `18F`, `F-18` or `^18^Fluorine`."""
    text = unicodedata.normalize("NFKC", text or "").replace("_", " ")
    for (symbol, mass), patterns in _NAME_PATTERNS.items():
        if str(mass) in text and re.search(rf"(?<![a-z\d])(?:{'|'.join(patterns)})(?![a-z\d])", text, re.IGNORECASE):
            return f"{symbol}{mass}"
    return None


def get_half_life_s(radionuclide: str | None) -> float | None:
    """Return the half-life for a name from `parse_radionuclide`, or None for any other."""
    return _HALF_LIVES_S.get(radionuclide or "")


def compute_time_tolerance_s(half_life_s: float | None) -> float:
    """Return the tolerance between two records of one time: 1% of decay, and at least the clock rounding error."""
    return max(CLOCK_ROUNDING_S, (half_life_s or FLUORINE_18_HALF_LIFE_S) * log(1.01, 2))


def compute_remaining_fraction(elapsed_s: float, half_life_s: float) -> float:
    return exp(-log(2) * elapsed_s / half_life_s)


def compute_effective_duration_s(start_s: float, duration_s: float, half_life_s: float) -> float:
    """Return the integral of the decay curve over a frame: the number of decays per Bq at time zero."""
    decay_constant = log(2) / half_life_s
    return compute_remaining_fraction(start_s, half_life_s) * -expm1(-decay_constant * duration_s) / decay_constant


def compute_mean_activity_time_s(duration_s: float, half_life_s: float) -> float:
    """Return the time from the frame start at which the activity equals its frame mean, just under `duration_s` / 2."""
    return half_life_s * log(duration_s / compute_effective_duration_s(0, duration_s, half_life_s), 2)
