"""Reading and writing of an Interfile sinogram, which is a text header and a binary data file."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array, Vector3
from petlift.core.position import Position
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.core.units import Unit, parse_unit
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.interfile.header import InterfileHeader, format_interfile_header
from petlift.io.interfile.layout import InterfileLayout, parse_sinogram_layout
from petlift.io.interfile.sinogram_data import read_sinogram_data, write_sinogram_data
from petlift.io.interfile.stir_fields import build_stir_fields
from petlift.runtime.errors import FileReadError, MetadataError, OutputError, check_format_version

logger = logging.getLogger(__name__)

SINOGRAM_FORMAT_VERSION = 1

_ISOCENTER_KEY = "petlift isocentre (mm)"


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The scale of a sinogram that petlift projected: its values are `gain` times the line integrals in `unit` x mm.

    Attributes:
        unit: The unit of the projected image.
        gain: The factor from line integrals to stored values.
        attenuated: Whether the projection includes attenuation.
        forced: Whether the alignment check of the attenuation map was skipped.
    """

    unit: Unit
    gain: float = 1.0
    attenuated: bool = False
    forced: bool = False


@dataclass(frozen=True, kw_only=True, repr=False)
class SinogramFile:
    """A non-TOF sinogram in STIR's or Siemens' Interfile dialect. Create it with `SinogramFile.open`.

    Attributes:
        header: The parsed header.
        layout: The geometry, data type and storage order that the header describes.
    """

    header: InterfileHeader
    layout: InterfileLayout

    @classmethod
    def open(cls, path: str | Path) -> "SinogramFile":
        """Parse a sinogram header, without reading the data file.

        Args:
            path: The header file, usually with the suffix `.hs` or `.s.hdr`.

        Returns:
            The opened sinogram. It keeps no file open, so it needs no closing.

        Raises:
            FileReadError: The header is missing or invalid, or describes unsupported data, such as list-mode, TOF,
                compressed, arc-corrected or view-mashed data.
            ResourceError: The sinogram has more than 2^32 bins.
        """
        header = InterfileHeader.from_file(Path(path))
        check_format_version(header.get_integer("petlift format version", 1), SINOGRAM_FORMAT_VERSION, path)
        return cls(header=header, layout=parse_sinogram_layout(header))

    @property
    def scanner(self) -> Scanner:
        """The geometry and sampling in the header, with `gap_period` 0."""
        return self.layout.scanner

    @property
    def posture(self) -> str | None:
        """The patient position as a DICOM code such as HFS, or None if the header does not state it."""
        return self.header.get_patient_position()

    @property
    def isocentre_mm(self) -> Vector3:
        """The scanner's isocentre in RAS patient coordinates. It is the origin unless petlift recorded it."""
        coordinates_mm = self.header.get_floats(_ISOCENTER_KEY) if self.header.get_text(_ISOCENTER_KEY) else []
        x, y, z, *_ = *coordinates_mm, 0.0, 0.0, 0.0
        return x, y, z

    @property
    def calibration(self) -> Calibration | None:
        """The scale of a sinogram that petlift projected, or None for any other sinogram."""
        if not (unit_text := self.header.get_text("petlift unit")):
            return None
        gain = self.header.get_float("petlift gain")
        is_attenuated = bool(self.header.get_integer("petlift attenuated"))
        if not gain > 0:
            raise MetadataError(f"'petlift gain' in {self.header.path} must be positive, got {gain:g}.")
        is_forced = bool(self.header.get_integer("petlift forced", 0))
        return Calibration(unit=parse_unit(unit_text), gain=gain, attenuated=is_attenuated, forced=is_forced)

    def has_scan_data(self, data_type: str) -> bool:
        """Return whether the header lists a data set of a type. Only Siemens' dialect lists them.

        Args:
            data_type: `"prompts"` or `"randoms"`.

        Returns:
            True if a 'scan data type description' of the header is `data_type`.
        """
        return self._find_data_set(data_type) is not None

    def read(self, lines: Array | None = None, kind: str = "prompts") -> Sinogram:
        """Read the values of some or all transaxial LORs. Apart from the result, only a few views are in memory.

        Args:
            lines: The LOR indices (view x `radial_bins` + radial bin), in ascending order. By default, all LORs.
            kind: The data set of a Siemens file, `"prompts"` or `"randoms"`. Any other file has only prompts.

        Returns:
            The float32 values, multiplied by the header's scaling factor.

        Raises:
            FileReadError: The data file is missing, its size contradicts the header, or it has no such data set.
        """
        if kind != "prompts" and not self.has_scan_data(kind):
            raise FileReadError(f"{self.header.path} lists no data set of the type '{kind}'.")
        scanner = self.scanner
        lor_indices = np.arange(scanner.view_count * scanner.radial_bins) if lines is None else lines
        data_path = self.header.find_data_file()
        offset = self._find_data_offset(self._find_data_set(kind) or 1, data_path.stat().st_size)
        scale = self.header.get_float("image scaling factor [1]", 1)
        logger.info("Reading %d LORs x %d planes of a sinogram", len(lor_indices), scanner.plane_count)
        return read_sinogram_data(data_path, offset, self.layout, lor_indices, scale)

    def _find_data_set(self, data_type: str) -> int | None:
        """Return the 1-based number of the data set of `data_type`, or None."""
        for number in (1, 2):
            if self.header.get_normalized_text(f"scan data type description [{number}]") == data_type:
                return number
        return None

    def _find_data_offset(self, data_set_number: int, file_byte_count: int) -> int:
        """Return the byte offset of a data set, after checking that it is consistent with the size of the file."""
        header, scanner, item_size = self.header, self.scanner, self.layout.dtype.itemsize
        data_set_byte_count = scanner.view_count * scanner.radial_bins * scanner.plane_count * item_size
        data_set_count = header.get_integer("number of scan data types", 1)
        default_offset = header.get_integer("data offset in bytes", 0)
        offset = header.get_integer(f"data offset in bytes [{data_set_number}]", default_offset)
        if self.layout.is_raw_counts and file_byte_count == data_set_count * data_set_byte_count:
            # After decompression, the header still has the offsets of the compressed file.
            offset = (data_set_number - 1) * data_set_byte_count
        if not (
            0 <= offset <= file_byte_count - data_set_byte_count
            and (file_byte_count - offset) % item_size == 0
            and (self.layout.is_raw_counts or offset + data_set_byte_count == file_byte_count)
        ):
            raise header.create_data_size_error(file_byte_count, offset + data_set_byte_count)
        return offset


def check_sinogram_output(path: Path, *, overwrite: bool) -> None:
    """Raise `OutputError` unless the header `path` and its data file can be written."""
    if path.suffix.lower() != ".hs":
        raise OutputError(f"The sinogram {path} must be named *.hs. Its data file is written beside it as *.s.")
    check_output_files(path, path.with_suffix(".s"), overwrite=overwrite)


def write_sinogram(
    sinogram: Sinogram,
    path: str | Path,
    *,
    position: Position | None = None,
    calibration: Calibration | None = None,
    overwrite: bool = False,
) -> None:
    """Write a sinogram atomically in STIR's Interfile dialect, as float32.

    Args:
        sinogram: The values. LORs that it omits are written as 0.
        path: The header file, with the suffix `.hs`. The data file has the same name with the suffix `.s`.
        position: The patient position and the isocentre to record in the header.
        calibration: The scale to record in the header, with which `reconstruct` restores the image's unit.
        overwrite: Replace existing files.

    Raises:
        OutputError: `path` has another suffix, or either file exists and `overwrite` is False.
    """
    check_sinogram_output(path := Path(path), overwrite=overwrite)
    data_filename = path.with_suffix(".s").name
    fields = _build_header_fields(sinogram.scanner, data_filename, position, calibration)
    with stage_files(path.parent) as staging_directory:
        write_sinogram_data(sinogram, staging_directory / data_filename)
        (staging_directory / path.name).write_text(format_interfile_header(fields), encoding="utf-8")


def _build_header_fields(
    scanner: Scanner, data_filename: str, position: Position | None, calibration: Calibration | None
) -> dict[str, object]:
    fields = build_stir_fields(scanner, data_filename)
    fields["petlift format version"] = SINOGRAM_FORMAT_VERSION
    if position:
        fields["patient orientation"] = "feet_in" if position.posture.startswith("F") else "head_in"
        fields["patient rotation"] = "prone" if position.posture.endswith("P") else "supine"
        fields[_ISOCENTER_KEY] = position.isocentre_mm
    if calibration:
        fields["petlift unit"] = calibration.unit
        fields["petlift gain"] = calibration.gain
        fields["petlift attenuated"] = int(calibration.attenuated)
        if calibration.forced:
            fields["petlift forced"] = 1
    fields["!END OF INTERFILE"] = ""
    return fields
