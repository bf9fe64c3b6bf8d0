"""Parsing and formatting of the `key := value` lines of an Interfile header."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from petlift.runtime.errors import FileReadError

_MAX_HEADER_CHARACTERS = 1_000_000
_COMMENT_PREFIX = "; "
_PETLIFT_KEY_PREFIX = "petlift "
"""Keys with this prefix are written as comments, so that STIR ignores them."""
_DTYPE_KINDS = {"float": "f", "shortfloat": "f", "longfloat": "f", "signedinteger": "i", "unsignedinteger": "u"}
_BYTE_ORDERS = {"littleendian": "<", "bigendian": ">"}
_ORIENTATION_CODES = {"headin": "HF", "feetin": "FF"}
_ROTATION_CODES = {"supine": "S", "prone": "P"}


@dataclass(frozen=True, repr=False)
class InterfileHeader:
    """A parsed Interfile header. Error messages quote no value, because a value can identify the patient.

    Key lookup ignores case, whitespace and the characters `_`, `-`, `!` and `%`.

    Attributes:
        path: The header file.
        values: The raw value of each normalised key.
    """

    path: Path
    values: dict[str, str]

    @classmethod
    def from_file(cls, path: Path) -> "InterfileHeader":
        """Parse the header at `path`. If a key is repeated, its last value applies."""
        if not path.is_file():
            raise FileReadError(f"{path} does not exist. Check the path.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MAX_HEADER_CHARACTERS).replace("\\\n", "").splitlines()
        values = {}
        for line in map(str.strip, lines):
            key, separator, value = line.partition(":=")
            if key.startswith(_COMMENT_PREFIX + _PETLIFT_KEY_PREFIX):
                key = key.removeprefix(_COMMENT_PREFIX)
            if separator and not key.startswith(";"):
                values[_normalize_text(key)] = value.strip()
        if "interfile" not in values:
            raise FileReadError(f"{path} is not an Interfile header. Pass the *.hs or *.hdr file, not the data file.")
        return cls(path, values)

    def get_text(self, key: str, default: str = "") -> str:
        """Return the value without its inline comment, or `default` if it is missing or empty."""
        return self.values.get(_normalize_text(key), "").partition(";")[0].strip() or default

    def get_normalized_text(self, key: str, default: str = "") -> str:
        """Return the value, normalised like a key."""
        return _normalize_text(self.get_text(key, default))

    def get_normalized_list(self, key: str) -> list[str]:
        """Return the items of a list in braces, normalised like keys."""
        return [item for item in self.get_normalized_text(key).strip("{}").split(",") if item]

    def get_floats(self, key: str, count: int | None = None) -> list[float]:
        """Return a single number or a list in braces as a list. With `count`, return the first `count` items."""
        try:
            numbers = [float(item) for item in re.sub(r"^\{|\}$", "", self.get_text(key)).split(",")[:count]]
        except ValueError:
            numbers = []
        if len(numbers) < (count or 1) or not all(abs(number) < 1e30 for number in numbers):
            raise self.create_invalid_field_error(key)
        return numbers

    def get_integers(self, key: str) -> list[int]:
        """Return a single integer or a list in braces as a list."""
        numbers = self.get_floats(key)
        if not all(number.is_integer() for number in numbers):
            raise self.create_invalid_field_error(key)
        return [int(number) for number in numbers]

    def get_float(self, key: str, default: float | None = None) -> float:
        """Return one number. The key is required if `default` is None."""
        if default is not None and not self.get_text(key):
            return default
        if len(numbers := self.get_floats(key)) != 1:
            raise self.create_invalid_field_error(key)
        return numbers[0]

    def get_integer(self, key: str, default: int | None = None) -> int:
        """Return one integer. The key is required if `default` is None."""
        if not float(number := self.get_float(key, default)).is_integer():
            raise self.create_invalid_field_error(key)
        return int(number)

    def get_dtype(self) -> np.dtype:
        """Return the data type of the data file. Interfile's default byte order is big-endian."""
        dtype_kind = _DTYPE_KINDS.get(self.get_normalized_text("number format"))
        item_size = self.get_integer("number of bytes per pixel")
        if dtype_kind is None or item_size not in ((4, 8) if dtype_kind == "f" else (1, 2, 4, 8)):
            raise self.create_invalid_field_error("number format")
        byte_order = _BYTE_ORDERS.get(self.get_normalized_text("imagedata byte order", "bigendian"))
        if byte_order is None:
            raise self.create_invalid_field_error("imagedata byte order")
        return np.dtype(f"{byte_order}{dtype_kind}{item_size}")

    def get_patient_position(self) -> str | None:
        """Return the DICOM PatientPosition code, with `?` for an unknown component, or None if both are missing."""
        orientation = self.get_normalized_text("patient orientation", "unknown")
        rotation = self.get_normalized_text("patient rotation", "unknown")
        if orientation == rotation == "unknown":
            return None
        if orientation.startswith(("hf", "ff")):
            return orientation.upper()
        return _ORIENTATION_CODES.get(orientation, "?") + _ROTATION_CODES.get(rotation, "?")

    def find_data_file(self) -> Path:
        """Return the path of the data file. Its stated name can contain a semicolon, or an obsolete directory."""
        key = "name of data file"
        names = self.get_text(key), self.values.get(_normalize_text(key), "")
        candidate_paths = (
            self.path.parent / relative_path for name in names for relative_path in (name, PureWindowsPath(name).name)
        )
        # Unlike Path.is_file, os.path.isfile returns False for a name that is too long.
        data_path = next(filter(os.path.isfile, candidate_paths), None)
        if data_path is None:
            raise FileReadError(f"The data file of {self.path} ('{key}') does not exist. Put it beside the header.")
        return data_path

    def create_invalid_field_error(self, key: str) -> FileReadError:
        """Return the error for a missing or invalid value of `key`."""
        return FileReadError(f"{self.path} has a missing or invalid value for '{key}'. Add or correct that line.")

    def create_data_size_error(self, actual_byte_count: int, expected_byte_count: int) -> FileReadError:
        """Return the error for a data file whose size contradicts this header."""
        return FileReadError(
            f"The data file of {self.path} has {actual_byte_count:,} bytes, and the header describes "
            f"{expected_byte_count:,}. It is truncated, or belongs to another header."
        )


def format_interfile_header(fields: Mapping[str, object]) -> str:
    """Return one line per field. A sequence is written in braces, and a key that starts with `petlift` as a comment."""
    return "".join(
        f"{_COMMENT_PREFIX if key.startswith(_PETLIFT_KEY_PREFIX) else ''}{key} := {_format_value(value)}\n"
        for key, value in fields.items()
    )


def _format_value(value: object) -> str:
    return f"{{{','.join(map(str, value))}}}" if isinstance(value, list | tuple) else " ".join(str(value).split())


def _normalize_text(text: str) -> str:
    return re.sub(r"[\s_!%-]", "", text.lower())
