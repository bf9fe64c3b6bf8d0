"""Locating the header and the data files of formats that store an image in several files."""

import os
import re
from pathlib import Path

from petlift.core.limits import MAX_FILE_COUNT

_DATA_SUFFIXES = (".img", ".img.gz", ".v", ".i33")
_MAX_HEADER_BYTE_COUNT = 2**20
_DATA_FILE_PATTERN = re.compile(r"^[ \t]*(?:ElementDataFile[ \t]*=|data ?file:)[ \t]*(.*?)\s*$", re.I | re.M)
_FILE_SEQUENCE_PATTERN = re.compile(r"([^%]*%0?\d?d[^%]*?)\s+(-?\d{1,9})\s+(-?\d{1,9})\s+(-?[1-9]\d{0,8})(?:\s+\d)?")


def read_file_start(path: Path, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes, or no bytes if `path` is not a readable regular file."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return b""
    with path.open("rb") as file:
        return file.read(byte_count)


def is_interfile_header(path: Path) -> bool:
    return re.search(rb"(?im)^\W*INTERFILE\s*:=", read_file_start(path, 1024)) is not None


def is_ecat_file(path: Path) -> bool:
    return read_file_start(path, 6) == b"MATRIX"


def get_pair_paths(path: Path) -> tuple[Path, Path]:
    """Return the header and data paths of the `.hdr`/`.img` pair that `path` is part of. Either may be gzipped."""
    uncompressed_path = path.with_suffix("") if path.suffix.lower() == ".gz" else path

    def find_file(suffix: str) -> Path:
        if uncompressed_path.suffix.lower() == suffix:
            return path
        suffix_variants = (suffix, f"{suffix}.gz", suffix.upper(), f"{suffix}.gz".upper())
        candidates = [uncompressed_path.with_suffix(variant) for variant in suffix_variants]
        return next(filter(Path.is_file, candidates), candidates[0])

    return find_file(".hdr"), find_file(".img")


def find_header_file(path: Path) -> Path:
    """Return the header of the data file `path`, or `path` itself if it is not the data file of a known header."""
    filename = path.name.lower()
    if not filename.endswith(_DATA_SUFFIXES) or path.is_dir() or is_ecat_file(path):
        return path
    if filename.endswith((".img", ".img.gz")) and (header_path := get_pair_paths(path)[0]).is_file():
        return header_path
    candidates = (path.with_name(f"{path.name}.hdr"), *map(path.with_suffix, (".hv", ".h33", ".hdr")))
    return next(filter(is_interfile_header, candidates), path)


def list_itk_data_files(header_path: Path) -> list[Path]:
    """Return the data files that a MetaImage or NRRD header names; none if the voxels are in the file itself."""
    text = os.fsdecode(read_file_start(header_path, _MAX_HEADER_BYTE_COUNT))
    if text.startswith("NRRD"):
        text = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0]
    field_match = _DATA_FILE_PATTERN.search(text)
    if field_match is None or field_match[1].upper() == "LOCAL":
        return []
    if re.fullmatch(r"LIST(\s+\dD?)?", field_match[1]):
        filenames = [filename.strip() for filename in text[field_match.end() :].splitlines()]
    elif sequence_match := _FILE_SEQUENCE_PATTERN.fullmatch(field_match[1]):
        first_index, last_index, step = map(int, sequence_match.groups()[1:])
        indices = range(first_index, last_index + (1 if step > 0 else -1), step)[:MAX_FILE_COUNT]
        filenames = [sequence_match[1] % index for index in indices]
    else:
        filenames = [field_match[1]]
    return [header_path.parent / filename for filename in filenames if filename and "\0" not in filename]
