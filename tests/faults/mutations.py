"""Mutations for fuzzing. Each takes a file's content and a random generator, and returns the damaged content."""

import gzip
import io
import json
import re
import struct
import warnings

import numpy as np
import pydicom
from nibabel import ecat
from pydicom.dataelem import RawDataElement

EDGE_CASE_NUMBERS = [0, -1, 1, 2, 7, 255, 1000, 32_767, 2**31 - 1, 1e-30, 1e-3, 0.5, 1e30, float("nan"), float("inf")]
EDGE_CASE_STRINGS = [
    "", " ", "n/a", "x" * 5000, "é\u202e", "\0", "../..", "/", '"', "{", "{}", "{1,,2}", "=1+1", "<b>", "9" * 5000,
]  # fmt: skip
EDGE_CASE_VALUES = [*EDGE_CASE_NUMBERS, *EDGE_CASE_STRINGS]

_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_QFORM_CODE_OFFSET = 252


def _choose_item(items, rng):
    """Return a random item unchanged, whereas `rng.choice` would convert `items` to one dtype."""
    return items[rng.integers(len(items))]


def truncate_content(content, rng):
    return content[: int(len(content) * rng.random() ** 2)]


def corrupt_bytes(content, rng):
    """Overwrite up to five byte ranges. Offsets are biased towards the start, where the header is."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 6)):
        offset, length = int(len(content) * rng.random() ** 2), _choose_item([1, 1, 1, 4, 64], rng)
        content[offset : offset + length] = _choose_item([rng.bytes(length), bytes(length), b"\xff" * length], rng)
    return bytes(content)


def corrupt_pixel_data(content, rng):
    offset = content.rindex(_PIXEL_DATA_TAG) + 12
    return content[:offset] + corrupt_bytes(content[offset:], rng)


def corrupt_nifti_header(content, rng):
    """Replace one field of the dimensions, the data type, the scaling or the geometry."""
    int16_offsets = [*range(40, 50, 2), 70, 72, _QFORM_CODE_OFFSET, 254]
    float32_offsets = [*range(76, 92, 4), 108, 112, 116, *range(256, 328, 4)]
    content = bytearray(content)
    if rng.random() < 0.4:
        int16_values = [0, -1, 1, 2, 4, 5, 7, 32, 128, 1000, 32_767]
        struct.pack_into("<h", content, _choose_item(int16_offsets, rng), _choose_item(int16_values, rng))
    else:
        # Otherwise the comparison of the qform with the sform would reject most of these mutations.
        struct.pack_into("<h", content, _QFORM_CODE_OFFSET, 0)
        struct.pack_into("<f", content, _choose_item(float32_offsets, rng), _choose_item(EDGE_CASE_NUMBERS, rng))
    return bytes(content)


def corrupt_ecat_header(content, rng):
    """Replace one field of the main header, the directory or the first subheader."""
    directory_fields = [(np.dtype("i4"), 512 + 4 * index) for index in range(12)]
    subheader_fields = [(dtype, 1024 + offset) for dtype, offset in ecat.subhdr_dtype.fields.values()]
    fields = _choose_item([list(ecat.hdr_dtype.fields.values()), directory_fields, subheader_fields], rng)
    dtype, offset = _choose_item([field for field in fields if field[0].kind in "iuf"], rng)
    with np.errstate(all="ignore"):
        value = np.array(_choose_item(EDGE_CASE_NUMBERS, rng)).astype(dtype.newbyteorder(">")).tobytes()
    return content[:offset] + value + content[offset + len(value) :]


def wrap_in_gzip(mutation):
    """Return a mutation that applies `mutation` to the decompressed content, and keeps the checksum valid."""
    return lambda content, rng: gzip.compress(mutation(gzip.decompress(content), rng))


def corrupt_dicom_element(content, rng):
    """Delete or replace one data element, at the top level or inside a sequence."""
    root_dataset = pydicom.dcmread(io.BytesIO(content))
    sequence_items = [item for element in root_dataset.iterall() if element.VR == "SQ" for item in element.value]
    dataset = root_dataset if rng.random() < 0.6 else _choose_item([root_dataset, *sequence_items], rng)
    element = _choose_item([element for element in dataset if element.keyword != "PixelData"], rng)
    if element.VR == "SQ" or rng.random() < 0.2:
        del dataset[element.tag]
    elif element.VR == "US":
        element.value = _choose_item([0, 1, 3, 8, 32, 20_000, 65_535], rng)
    else:
        candidates, multiplicity = [*EDGE_CASE_NUMBERS, *EDGE_CASE_STRINGS[:3]], _choose_item([1, element.VM], rng)
        value = "\\".join(str(_choose_item(candidates, rng)) for _ in range(multiplicity)).encode()
        value += b" " * (len(value) % 2)
        dataset[element.tag] = RawDataElement(element.tag, element.VR, len(value), value, 0, False, True)
    with warnings.catch_warnings(action="ignore"):
        root_dataset.save_as(stream := io.BytesIO())
    return stream.getvalue()


def corrupt_text(content, rng):
    """Replace one token of a text file or text header, or delete or duplicate one line."""
    text_length = content.find(b"\0") if b"\0" in content else len(content)
    if rng.random() < 0.2:
        lines = content[:text_length].splitlines(keepends=True)
        lines[rng.integers(len(lines))] *= _choose_item([0, 2], rng)
        return b"".join(lines) + content[text_length:]
    pattern = rb"-?\d[\d.]*(?!\])" if rng.random() < 0.7 else rb"[\w.-]+"
    token = _choose_item(list(re.finditer(pattern, content[:text_length])), rng)
    return content[: token.start()] + str(_choose_item(EDGE_CASE_VALUES, rng)).encode() + content[token.end() :]


def corrupt_json_value(content, rng):
    """Delete or replace one value at a random depth, keeping the syntax valid."""
    container = document = json.loads(content)
    while True:
        key = _choose_item(list(container) if isinstance(container, dict) else range(len(container)), rng)
        value = container[key]
        if not isinstance(value, dict | list) or not value or rng.random() < 0.2:
            break
        container = value
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = _choose_item([*EDGE_CASE_VALUES, None, True, [], {}, [1], ["a", None], [[0]]], rng)
    return json.dumps(document).encode()
