"""The private DICOM elements of the vendors that petlift reads, and petlift's private block."""

from collections.abc import Collection
from datetime import datetime

from pydicom import Dataset

from petlift.core.acquisition import UNRESOLVED_FIELD_NAMES
from petlift.core.header_terms import parse_manufacturer
from petlift.io.dicom.tags import get_code_string, get_datetime

PHILIPS_SUV_FACTOR_TAG, PHILIPS_ACTIVITY_FACTOR_TAG = 0x70531000, 0x70531009
GE_INJECTION_TIME_TAG = 0x0009103B
DECAY_TIME_TAGS = {"Siemens": 0x00711022, "GE": 0x0009100D}

_PRIVATE_CREATORS = {"Siemens": "SIEMENS MED PT", "GE": "GEMS_PETD_01"}
_PETLIFT_GROUP, _PETLIFT_CREATOR = 0x0077, "petlift"
_UNRESOLVED_ELEMENT, _CONFIRMED_ELEMENT = 0x01, 0x02


def get_vendor(image: Dataset) -> str | None:
    """Return the canonical name of the Manufacturer, such as "Siemens", or None if it is not recognised."""
    return parse_manufacturer(get_code_string(image, "Manufacturer"))


def read_private_time(image: Dataset, vendor: str, tag: int) -> datetime | None:
    """Return the DT value of the private element `tag` of `vendor`, or None.

    Anonymisers remove the private creator or the Manufacturer, so either one identifies the element.
    """
    creator_tag = tag & 0xFFFF0000 | 0x10
    if tag in image and (
        get_code_string(image, creator_tag) == _PRIVATE_CREATORS[vendor] or get_vendor(image) == vendor
    ):
        return get_datetime(image, tag, image)
    return None


def write_private_decay_time(image: Dataset, reference_time: datetime) -> None:
    """Store `reference_time` in the vendor's private decay reference element, if it has one. Viewers read it."""
    if (vendor := get_vendor(image) or "") in DECAY_TIME_TAGS:
        block = image.private_block(DECAY_TIME_TAGS[vendor] >> 16, _PRIVATE_CREATORS[vendor], create=True)
        block.add_new(DECAY_TIME_TAGS[vendor] & 0xFF, "DT", f"{reference_time:%Y%m%d%H%M%S.%f}")


def write_field_status(image: Dataset, unresolved_fields: Collection[str], confirmed_fields: Collection[str]) -> None:
    """Record which `Acquisition` fields the source left unresolved, and which the user specified."""
    for element, field_names in ((_UNRESOLVED_ELEMENT, unresolved_fields), (_CONFIRMED_ELEMENT, confirmed_fields)):
        if field_names:
            block = image.private_block(_PETLIFT_GROUP, _PETLIFT_CREATOR, create=True)
            block.add_new(element, "LT", " ".join(sorted(field_names)))


def read_field_status(image: Dataset) -> tuple[set[str], set[str]]:
    """Return the unresolved and the confirmed field names that `write_field_status` recorded."""
    if _PETLIFT_CREATOR not in image.private_creators(_PETLIFT_GROUP):
        return set(), set()
    block = image.private_block(_PETLIFT_GROUP, _PETLIFT_CREATOR)
    unresolved_fields, confirmed_fields = (
        set(get_code_string(image, block.get_tag(element)).lower().split()) & UNRESOLVED_FIELD_NAMES
        for element in (_UNRESOLVED_ELEMENT, _CONFIRMED_ELEMENT)
    )
    return unresolved_fields, confirmed_fields
