"""The destination of an image that a command writes, as NIfTI or as DICOM."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.paths import StrPath
from petlift.core.provenance import Provenance, parse_provenance
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.io.formats import detect_image_format, get_image_stem
from petlift.io.sidecar_lookup import read_sidecar_provenance
from petlift.runtime.errors import ArgumentError

OutputFormat = Literal["nifti", "dicom"]


def check_format(format: OutputFormat) -> None:
    if format not in get_args(OutputFormat):
        raise ArgumentError(f"`format` must be nifti or dicom, got {format!r}.")


@dataclass(frozen=True, kw_only=True)
class ImageOutput:
    """An output path with its write options. The format's library is imported on first use.

    Attributes:
        path: A NIfTI file, or a directory for DICOM.
        format: `nifti` or `dicom`.
        like: For DICOM, the export that contains the source series.
        series: Selects the source series in `like`.
        facts: Overrides for the header of the source series.
        register: For an attenuation map as DICOM, register it to the source series.
        force: For an attenuation map as DICOM, skip the alignment check.
        overwrite: Replace an existing output.
    """

    path: Path
    format: OutputFormat = "nifti"
    like: StrPath | None = None
    series: str | None = None
    facts: Facts = NO_FACTS
    register: bool = False
    force: bool = False
    overwrite: bool = False

    def build_companion_path(self, suffix: str) -> Path:
        """Return the path beside the output that has its name, without a NIfTI extension, followed by `suffix`."""
        path = self.path.resolve() if self.path.name in ("", "..") else self.path
        return path.parent / f"{get_image_stem(path) if self.format == 'nifti' else path.name}{suffix}"

    @property
    def label_names_path(self) -> Path:
        """The label table of a label image, which is named as in BIDS."""
        return self.build_companion_path(".tsv")

    def check_writable(self) -> None:
        """Raise the errors that writing would raise because of the path or the format, before any computation."""
        check_format(self.format)
        if self.format == "nifti":
            from petlift.io.nifti import check_nifti_output

            check_nifti_output(self.path, overwrite=self.overwrite)
        else:
            from petlift.workflows.write_dicom import check_dicom_output

            self._get_source_path()
            check_dicom_output(self.path, overwrite=self.overwrite)

    def write_volume(self, volume: Volume, *, title: str, description: str) -> None:
        """Write `volume`. Only DICOM stores `title`, as the start of SeriesDescription."""
        if self.format == "nifti":
            from petlift.io.nifti import write_nifti

            write_nifti(volume, self.path, description=description, overwrite=self.overwrite)
        else:
            from petlift.workflows.write_dicom import write_dicom

            write_dicom(
                volume,
                self.path,
                like=self.like or "",
                series=self.series,
                facts=self.facts,
                register=self.register,
                force=self.force,
                title=title,
                description=description,
                overwrite=self.overwrite,
            )

    def write_estimate(self, volume: Volume, provenance: Provenance) -> None:
        """Write a model's result, with `provenance` as its title and description."""
        self.write_volume(volume, title=provenance.format_title(), description=provenance.format_description())

    def read_provenance(self) -> Provenance | None:
        """Return the provenance of the existing output, or None if it does not exist or is not a model's result."""
        if self.format == "nifti":
            return read_sidecar_provenance(self.path) if self.path.is_file() else None
        from petlift.io.dicom.write import read_written_header

        if (header_and_count := read_written_header(self.path)) is None:
            return None
        header, _ = header_and_count
        return parse_provenance(header.get("DerivationDescription"))

    def is_complete(self, reference: Volume) -> bool:
        """Return whether the existing output has as many voxels as `reference`. A DICOM series can lack files."""
        if self.format == "nifti":
            return self.path.is_file()
        from petlift.io.dicom.write import read_written_header

        if (header_and_count := read_written_header(self.path)) is None:
            return False
        header, file_count = header_and_count
        return header.Rows * header.Columns * file_count == reference.array.size

    def hash_source(self, preferred_modality: Modality) -> str:
        """Return a digest of the source series of a DICOM output."""
        from petlift.io.dicom.identity import hash_series

        return hash_series(self._get_source_path(), self.series, preferred_modality)

    def _get_source_path(self) -> Path:
        if self.like is None or detect_image_format(Path(self.like)) != "dicom":
            raise ArgumentError(
                '`format="dicom"` requires a DICOM source series for the patient and the study, and the input is not '
                "DICOM. Specify one with `like`."
            )
        return Path(self.like)


def resolve_source_series(
    image: Volume | StrPath, series: str | None, like: StrPath | None, like_series: str | None
) -> tuple[StrPath | None, str | None]:
    """Return the path and the series selector of the source of a DICOM output: `like` if given, or else `image`."""
    return (like, like_series) if like is not None or isinstance(image, Volume) else (image, like_series or series)
