"""The preprocessing of Wang et al. 2018: skull stripping, and cropping to at most 128^3 voxels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlift.core.arrays import Mask, compute_bounding_box
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.denoising.pairs import read_static_scans
from petlift.evaluation.case_metrics import resample_labels
from petlift.io.images import write_image
from petlift.io.label_names import load_names_for_label_image, write_label_names
from petlift.runtime.errors import DataError
from petlift.simulation.protocol import Protocol
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.head_mask import fill_slice_holes
from petlift.transforms.resampling import resample_volume

_MAX_AXIS_LENGTH = 128


def read_pet_scans(case: Case) -> dict[str, Volume]:
    """Return `low_dose`, `full_dose` and, if the case has it, `noise_free`."""
    return read_static_scans(case, ("low_dose", "full_dose", *case.images.keys() & {"noise_free"}))


def write_skull_stripped_cases(input_cases: Sequence[Case], directory: Path, protocol: Protocol) -> list[Case]:
    """Write each case to a numbered subdirectory of `directory`. Nothing is simulated, so `protocol` is ignored."""
    return [_write_case(case, directory / str(case_number)) for case_number, case in enumerate(input_cases, 1)]


def _write_case(case: Case, case_directory: Path) -> Case:
    images = read_pet_scans(case)
    grid = images["full_dose"].grid
    valid_mask = np.all([np.isfinite(image.array) for image in images.values()], axis=0)
    brain_mask = _compute_brain_mask(case, images["full_dose"])
    if "t1" in case.images:
        images["t1"] = resample_volume(case.read_image("t1").compute_mean_frame(), grid)
    images = {column: image.with_array(np.where(brain_mask, image.array, 0)) for column, image in images.items()}
    # The stored mask selects the voxels to score, so it excludes missing voxels.
    scoring_mask = brain_mask & valid_mask
    images["brain_mask"] = Volume(scoring_mask.astype(np.uint8), grid.affine, Unit.LABEL)
    if "labels" in case.images and (label_names := load_names_for_label_image(case.images["labels"])):
        images["labels"] = resample_labels(case.read_image("labels"), grid)
        write_label_names(label_names, case_directory / "labels.csv")
    paths = {column: case_directory / f"{column}.nii.gz" for column in images}
    for column, image in images.items():
        write_image(_crop_around_mask(image, scoring_mask), paths[column])
    return replace(case, images=paths, series={}, group=case.group.casefold())


def _compute_brain_mask(case: Case, full_dose: Volume) -> Mask:
    if "brain_mask" in case.images:
        brain_mask = resample_volume(case.read_image("brain_mask"), full_dose.grid).array > 0.5
    else:
        brain_mask = fill_slice_holes(compute_foreground_mask(full_dose))
    if not brain_mask.any():
        raise DataError(f"{case.location} has an empty brain mask. Check its full_dose and brain_mask images.")
    return brain_mask


def _crop_around_mask(image: Volume, mask: Mask) -> Volume:
    crop_shape = np.minimum(mask.shape, _MAX_AXIS_LENGTH)
    center_index = np.array([(axis_slice.start + axis_slice.stop) // 2 for axis_slice in compute_bounding_box(mask)])
    start_index = np.clip(center_index - crop_shape // 2, 0, mask.shape - crop_shape)
    grid = image.grid.translate_origin(image.affine[:3, :3] @ start_index)
    return replace(image, array=image.array[*map(slice, start_index, start_index + crop_shape)], affine=grid.affine)
