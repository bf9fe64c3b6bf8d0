"""Removal of patient identifiers from the header text that `info` shows."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import permutations

from pydicom import Dataset

from petlift.core.header_terms import is_technical_term, parse_series_description
from petlift.io.dicom.tags import get_text

_NAME_KEYWORDS = (
    "PatientName",
    "OtherPatientNames",
    "PatientBirthName",
    "PatientMotherBirthName",
    "ReferringPhysicianName",
    "PerformingPhysicianName",
    "OperatorsName",
)
_ID_KEYWORDS = ("PatientID", "OtherPatientIDs", "AccessionNumber", "MedicalRecordLocator", "PatientTelephoneNumbers")
IDENTITY_KEYWORDS = (*_NAME_KEYWORDS, *_ID_KEYWORDS, "OtherPatientIDsSequence", "PatientBirthDate")
"""The attributes that `scrub_text` reads from its header."""

_WORD_PATTERN = r"[^\W_]+"
_MIN_SUBSTRING_LENGTH = 4
_TRANSLITERATIONS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "a", "œ": "o", "\u0131": "i"}
)
"""For letters that Unicode does not decompose into a base letter and an accent."""
_DATE_OR_LONG_NUMBER_PATTERN = (
    r"(?<!\d)(?:\d{1,2}[./-]\d{1,2}[./-](?:\d\d){1,2}|\d{4}[./-]\d{1,2}[./-]\d{1,2})(?!\d)|\d{5,}"
)


def scrub_text(text: str, header: Dataset) -> str:
    """Replace by `*` each word that contains a name or an ID of `header`, a date, or a number of 5 or more digits."""
    text = unicodedata.normalize("NFKC", text)
    words = list(re.finditer(_WORD_PATTERN, text))
    date_spans = [match.span() for pattern in _build_date_patterns(header) for match in re.finditer(pattern, text)]
    identifiers = _collect_identifiers(header)
    substring_identifiers = [
        identifier for identifier in identifiers if len(identifier) >= _MIN_SUBSTRING_LENGTH or not identifier.isascii()
    ]

    def is_identifying(index: int) -> bool:
        word = words[index]
        if any(start < word.end() and word.start() < end for start, end in date_spans):
            return True
        if is_technical_term(word[0]):
            return False
        normalized_word = _normalize_word(word[0])
        if any(identifier in normalized_word for identifier in substring_identifiers):
            return True
        if any(_is_joined_to_terms(identifier, normalized_word) for identifier in identifiers):
            return True
        # Otherwise a short identifier must equal the word, a token of it, or its concatenation with adjacent words.
        concatenations = (
            "".join(match[0] for match in words[start_index:stop_index])
            for start_index in range(max(index - 2, 0), index + 1)
            for stop_index in range(index + 1, index + 4)
        )
        return any(_normalize_word(token) in identifiers for token in (*_split_word(word[0]), *concatenations))

    replacements = ("*" if is_identifying(index) else word[0] for index, word in enumerate(words))
    return re.sub(_WORD_PATTERN, lambda _: next(replacements), text)


def _is_joined_to_terms(identifier: str, word: str) -> bool:
    """Return whether `word` consists of `identifier` and technical terms, as in FOXBRAIN."""
    if not identifier.isalpha() or identifier not in word or parse_series_description(word) == word:
        return False
    return all(parse_series_description(token) == token for token in word.split(identifier) if token)


def _normalize_word(word: str) -> str:
    """Return a form that is independent of case, accents and transliteration: Müller, MULLER and Mueller are equal."""
    decomposed_word = unicodedata.normalize("NFKD", word.casefold()).translate(_TRANSLITERATIONS)
    return re.sub(r"(?<=[aou])e|(?<=a)a", "", "".join(filter(str.isalnum, decomposed_word)))


def _split_word(word: str) -> list[str]:
    """Return the tokens of `word` when split at letter-digit boundaries, then those when split at changes of case."""
    character_classes = "".join(
        "9" if character.isdigit() else "A" if character.isupper() else "a" for character in word
    )
    return [
        word[match.start() : match.end()]
        for pattern in (r"9+|[Aa]+", r"A?a+|A+(?!a)")
        for match in re.finditer(pattern, character_classes)
    ]


def _collect_identifiers(header: Dataset) -> set[str]:
    """Return the normalised names and IDs of `header`, their components, and combinations such as JaneDoe and JDoe."""
    identifiers = set[str]()
    for keyword in _NAME_KEYWORDS:
        tokens = re.findall(_WORD_PATTERN, unicodedata.normalize("NFKC", get_text(header, keyword)))
        identifiers.update(token for token in tokens if not is_technical_term(token))
        for given_name, family_name in permutations(tokens[:8], 2):
            identifiers.update((given_name + family_name, given_name[0] + family_name, family_name + given_name[0]))
    additional_ids = (get_text(item, "PatientID") for item in header.get("OtherPatientIDsSequence") or ())
    for text in (*(get_text(header, keyword) for keyword in _ID_KEYWORDS), *additional_ids):
        tokens = [
            token for pattern in (_WORD_PATTERN, r"\d{3,}", r"[1-9]\d{2,}") for token in re.findall(pattern, text)
        ]
        identifiers.update(token for token in (*tokens, text) if not is_technical_term(token))
    return {
        _normalize_word(identifier) for identifier in identifiers if len(identifier) > 1 or not identifier.isascii()
    }


def _build_date_patterns(header: Dataset) -> Iterator[str]:
    """Yield the pattern of any numeric date, then those of the birth date in any order and with any month name."""
    yield _DATE_OR_LONG_NUMBER_PATTERN
    if birth_date := re.fullmatch(r"(\d\d)(\d\d)\D?0?(\d?\d)\D?(\d\d)", get_text(header, "PatientBirthDate")):
        century, year, month, day = birth_date.groups()
        yield rf"(?<!\d){century}{year}(?!\d)"
        patterns = (f"(?:{century})?{year}", rf"(?:0?{month}|[^\W\d_]{{3,10}})", f"0?{int(day)}(?:st|nd|rd|th)?")
        for permutation in permutations(patterns):
            yield r"(?<!\d)" + r"[\W_]{0,2}".join(permutation) + r"(?!\d)"
