"""Detection of an image's format from its name and first bytes, without loading any format's library."""

from pathlib import Path

from petlift.io.data_files import find_header_file, is_ecat_file, is_interfile_header

FILE_SUFFIXES = {
    "nifti": (".nii", ".nii.gz"),
    "minc": (".mnc", ".mnc.gz"),
    "mgh": (".mgh", ".mgz"),
    "itk": (".mha", ".mhd", ".nrrd", ".nhdr"),
    "ecat": (".v", ".v.gz"),
    "interfile": (".hv", ".h33", ".hdr", ".mhdr"),
}
PAIR_HEADER_SUFFIXES = (".hdr", ".hdr.gz")


def detect_image_format(path: Path) -> str:
    """Return the key in `FILE_SUFFIXES` of the image that `path` is part of, or else `dicom`."""
    if path.is_dir():
        return "dicom"
    header_path = find_header_file(path)
    if is_pair_header(header_path):
        return "nifti"
    filename = header_path.name.lower()
    if filename.endswith((".img", ".ecat")) and is_ecat_file(header_path):
        return "ecat"
    return next(
        (format_name for format_name, suffixes in FILE_SUFFIXES.items() if filename.endswith(suffixes)), "dicom"
    )


def has_nifti_suffix(path: Path) -> bool:
    return path.name.lower().endswith(FILE_SUFFIXES["nifti"])


def is_pair_header(path: Path) -> bool:
    """Return whether `path` is named like the header of a NIfTI or Analyze pair, and is not an Interfile header."""
    return path.name.lower().endswith(PAIR_HEADER_SUFFIXES) and not is_interfile_header(path)


def is_data_file(path: Path) -> bool:
    """Return whether `path` is the data file of a separate header. Directory listings count only the header."""
    return find_header_file(path) != path


def get_image_stem(path: Path) -> str:
    """Return a directory's name, or a file's name without `.gz` and its format suffix."""
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
