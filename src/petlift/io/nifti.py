"""Reading and writing NIfTI images."""

from math import prod
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.fileholders import FileHolder

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array, make_contiguous
from petlift.core.grid import Grid
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.data_files import find_header_file, get_pair_paths
from petlift.io.formats import FILE_SUFFIXES, PAIR_HEADER_SUFFIXES, has_nifti_suffix, is_pair_header
from petlift.io.sidecar import format_sidecar, is_orphan_sidecar, read_sidecar
from petlift.io.sidecar_lookup import get_sidecar_path, read_sidecar_provenance
from petlift.io.voxels import is_gzipped, open_image_file, read_voxels
from petlift.runtime.errors import ArgumentError, FileReadError, OutputError, wrap_read_errors

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # NIFTI_UNITS_METER and NIFTI_UNITS_MICRON
_SPATIAL_UNIT_BITS = 7
_TEMPLATE_SFORM_CODES = (3, 4, 5)  # Talairach, MNI 152 and any other template
_XFORM_TOLERANCE_MM = 0.5
_MODALITY_BY_BIDS_SUFFIX = {
    "pet": Modality.PET,
    "ct": Modality.CT,
    **dict.fromkeys(("t1w", "t2w", "flair", "pdw"), Modality.MR),
}


def read_nifti(path: Path, half_life_s: float | None = None) -> Volume:
    """Read an image and its sidecars. `half_life_s` overrides the sidecar's half-life."""
    unit, modality, acquisition = read_nifti_metadata(path, half_life_s)
    image, provenance = _load_header(path), read_sidecar_provenance(path)
    data_path = get_pair_paths(path)[1] if is_pair_header(path) else path
    with wrap_read_errors(str(data_path)), open_image_file(data_path) as stream:
        header_file = FileHolder(str(path)) if is_pair_header(path) else FileHolder(fileobj=stream)
        image = type(image).from_file_map({"header": header_file, "image": FileHolder(fileobj=stream)})
        array = read_voxels(image, stream, data_path, None if unit == Unit.LABEL else np.float32)
        return Volume(array, _select_affine(image.header, path), unit, modality, acquisition, provenance=provenance)


def _load_header(path: Path) -> nib.Nifti1Pair:
    """Return nibabel's image for a single file or for either file of a pair, without reading the voxels."""
    if is_pair_header(path := find_header_file(path)):
        data_path = get_pair_paths(path)[1]
        if not data_path.is_file():
            raise FileReadError(f"{path} has no data file {data_path.name}. Put both files in one directory.")
    with wrap_read_errors(str(path)):
        image = nib.load(path)
    if not isinstance(image, nib.Nifti1Pair) and is_pair_header(path):
        raise FileReadError(
            f"{path} is Analyze 7.5, which does not define the left-right orientation. Convert the original images "
            "to NIfTI."
        )
    return cast(nib.Nifti1Pair, image)


def read_nifti_geometry(path: Path) -> tuple[Grid, int]:
    """Return the grid and the frame count, reading only the header."""
    with wrap_read_errors(str(path)):
        image = _load_header(path)
        shape = cast(tuple[int, int, int], image.shape[:3])
        return Grid(shape, _select_affine(image.header, path)), prod(image.shape[3:])


def read_nifti_slope(path: Path) -> float:
    """Return the magnitude of the slope that scales the stored integers, or 0 for floating-point data."""
    with wrap_read_errors(str(path)):
        image = _load_header(path)
        return abs(float(cast(ArrayProxy, image.dataobj).slope)) if image.get_data_dtype().kind in "iu" else 0


def read_nifti_metadata(path: Path, half_life_s: float | None = None) -> tuple[Unit, Modality, Acquisition]:
    """Return the metadata in the sidecars. If they state no modality, take it from the BIDS suffix of `path`."""
    header = _load_header(path).header
    axial_length_mm = int(header["dim"][3]) * abs(float(header["pixdim"][3]))
    unit, modality, acquisition = read_sidecar(path, half_life_s=half_life_s, axial_length_mm=axial_length_mm)
    if modality == Modality.UNKNOWN:
        modality = _parse_suffix_modality(get_sidecar_path(path).stem.lower())
    return unit, modality, acquisition


def _parse_suffix_modality(stem: str) -> Modality:
    prefix, _, suffix = stem.rpartition("_")
    if "pet" in prefix and suffix != "pet":  # In `pet_in_T1w` the suffix names the space, not the modality.
        return Modality.UNKNOWN
    return _MODALITY_BY_BIDS_SUFFIX.get(suffix, Modality.UNKNOWN)


def _select_affine(header: nib.Nifti1Header, path: Path) -> Array:
    """Return the sform, or else the qform, in millimetres. If both are set, they must be consistent."""
    (sform, sform_code), (qform, _) = header.get_sform(coded=True), header.get_qform(coded=True)
    if sform is None and qform is None:
        raise FileReadError(
            f"{path} does not define the left-right orientation: qform_code and sform_code are both 0. "
            "Convert it again from DICOM, or set the code of the correct transform."
        )
    if sform is not None and qform is not None and not _is_qform_consistent(header, qform, sform, sform_code):
        raise FileReadError(
            f"The qform and sform of {path} disagree in handedness or by more than {_XFORM_TOLERANCE_MM} mm. Copy the "
            "correct one over the other (after a registration that is the sform: fslorient -copysform2qform)."
        )
    mm_per_unit = _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS, 1.0)
    return np.diag([mm_per_unit, mm_per_unit, mm_per_unit, 1]) @ (qform if sform is None else sform)


def _is_qform_consistent(header: nib.Nifti1Header, qform: Array, sform: Array, sform_code: int) -> bool:
    """Return whether both transforms give one grid. An sform to a template need only have the same handedness."""
    if sform_code in _TEMPLATE_SFORM_CODES:
        return bool(np.linalg.det(sform) * np.linalg.det(qform) > 0)
    shear_free_header = header.copy()  # A qform cannot represent a shear.
    shear_free_header.set_qform(sform)
    grid = Grid(header.get_data_shape()[:3], qform)
    return grid.has_same_geometry(Grid(grid.shape, shear_free_header.get_qform()), tolerance_mm=_XFORM_TOLERANCE_MM)


def check_nifti_output(path: Path, *, overwrite: bool) -> None:
    """Raise an error unless `write_nifti` may write `path` and its sidecar."""
    if not has_nifti_suffix(path):
        raise ArgumentError(f"The output must be named *.nii or *.nii.gz, got {path}.")
    check_output_files(path, overwrite=overwrite)
    sidecar_path = get_sidecar_path(path)
    check_output_files(sidecar_path, overwrite=overwrite or is_orphan_sidecar(sidecar_path))
    _check_sidecar_unshared(path, sidecar_path)


def _check_sidecar_unshared(output_path: Path, sidecar_path: Path) -> None:
    """Raise `OutputError` if the sidecar would also apply to another image, as with `a.nii` and `a.nii.gz`."""
    for suffix in (*FILE_SUFFIXES["nifti"], *PAIR_HEADER_SUFFIXES):
        for image_path in map(sidecar_path.with_suffix, (suffix, suffix.upper())):
            if image_path.exists() and not (output_path.exists() and image_path.samefile(output_path)):
                raise OutputError(
                    f"The output {output_path} would share the sidecar {sidecar_path} with the existing image "
                    f"{image_path}. Choose another output, or remove that image."
                )


def write_nifti(volume: Volume, path: Path, *, description: str = "", overwrite: bool = False) -> None:
    """Write an image and its sidecar atomically. The qform is unset if it cannot represent the affine."""
    check_nifti_output(path, overwrite=overwrite)
    if volume.provenance and not description:
        description = volume.provenance.format_description()
    image = nib.Nifti1Image(make_contiguous(volume.array.T).T, volume.affine, dtype=volume.array.dtype)
    image.set_qform(volume.affine, code="scanner")
    if not volume.grid.has_same_geometry(Grid(volume.grid.shape, image.get_qform()), tolerance_mm=0.1):
        image.set_qform(None)
    image.set_sform(volume.affine, code="scanner")
    image.header.set_xyzt_units("mm", "sec")
    with (
        stage_files(path.parent) as staging_directory,
        (staged_path := staging_directory / path.name).open("wb") as file,
    ):
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if is_gzipped(path) else file as stream:
            image.to_stream(stream)
        get_sidecar_path(staged_path).write_text(format_sidecar(volume, description), encoding="utf-8")
