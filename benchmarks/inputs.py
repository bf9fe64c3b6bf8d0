"""Inputs on which to time the commands.

Each `write_*` function takes one key, writes its input to the working directory unless it exists, and returns the path.
"""

from pathlib import Path

import numpy as np

import petlift
from petlift.transforms.resampling import resample_volume
from tests.dicom_series import create_pet_slices, save_series
from tests.scenes import add_noise, create_folded_sphere

TYPICAL_SIZE = "128 x 128 x 127"
PET_VOXEL_MM_BY_SIZE = {"64 x 64 x 47": 4.0, TYPICAL_SIZE: 2.09, f"{TYPICAL_SIZE} x 30": 2.09, "440 x 440 x 645": 1.65}
T1_VOXEL_MM_BY_SIZE = {TYPICAL_SIZE: 2.09, "256 x 256 x 256": 1.0, "512 x 512 x 640": 0.5}
SINOGRAM_SAMPLINGS = {
    "mMR, 127 planes": {"span": 3, "max_ring_difference": 1},
    "mMR, 837 planes": {},
    "mMR, 4,084 planes": {"span": 1},
}
"""Arguments of `petlift.project`."""


def _cache_on_disk(prefix, suffix=""):
    """Turn `write_input(key, path)` into a function of `key` that writes the input if necessary and returns `path`."""

    def decorate_writer(write_input):
        def get_input_path(key):
            path = Path(f"{prefix}-{''.join(filter(str.isalnum, str(key)))}{suffix}")
            if not path.exists():
                write_input(key, path)
            return path

        return get_input_path

    return decorate_writer


def _parse_size(size):
    return tuple(int(axis_length) for axis_length in size.split(" x "))


def _resample_head_image(column, size, voxel_mm) -> petlift.Volume:
    if not Path("head").exists():
        petlift.simulate("head", subjects=1, seed=5)
    image = petlift.read_image(f"head/sim-001/{column}.nii.gz")
    return resample_volume(image, petlift.Grid.create_centered(_parse_size(size)[:3], (voxel_mm,) * 3))


def _create_pet_scan(size) -> petlift.Volume:
    """Add noise to every voxel, so that no command can skip the background."""
    shape = _parse_size(size)
    head_image = _resample_head_image("low_dose", size, PET_VOXEL_MM_BY_SIZE[size])
    noise = 300 * np.random.default_rng(0).random(shape[::-1], np.float32).T
    activity = head_image.array.reshape(*shape[:3], *[1] * len(shape[3:]))
    return petlift.Volume(noise + activity, head_image.affine, head_image.unit, head_image.modality)


@_cache_on_disk("nifti", ".nii.gz")
def write_pet_nifti(size, path):
    petlift.write_image(_create_pet_scan(size), path)


@_cache_on_disk("labels", ".nii.gz")
def write_labels(size, path):
    petlift.write_image(_resample_head_image("labels", size, PET_VOXEL_MM_BY_SIZE[size]), path)


@_cache_on_disk("t1", ".nii.gz")
def write_t1(size, path):
    petlift.write_image(_resample_head_image("t1", size, T1_VOXEL_MM_BY_SIZE[size]), path)


@_cache_on_disk("dicom")
def write_pet_dicom(size, path):
    scan = _create_pet_scan(size)
    for frame_index, frame in enumerate(scan.array.reshape(*scan.grid.shape, -1).T):
        slices = create_pet_slices(
            (frame / 4).astype(np.uint16),
            slopes=np.linspace(3, 4, len(frame)),
            SeriesInstanceUID="1.2.826.3",
            AcquisitionTime=f"10{frame_index:02d}00",
            ActualFrameDuration=60_000,
            FrameReferenceTime=60_000 * frame_index + 30_000,
        )
        save_series(slices, path, str(frame_index))


@_cache_on_disk("sinogram", ".hs")
def write_sinogram(sampling_name, path):
    petlift.project(write_pet_nifti(TYPICAL_SIZE), path, **SINOGRAM_SAMPLINGS[sampling_name])


@_cache_on_disk("pairs", ".csv")
def write_paired_cohort(subject_count, path):
    """Write synthetic low-dose and full-dose images of 48^3 voxels, and their manifest at `path`."""
    manifest_rows = ["subject,low_dose,full_dose"]
    for index in range(subject_count):
        truth = create_folded_sphere(index, shape=(48, 48, 48), voxel_mm=4)
        for dose_name, noise_level, seed in (("low", 0.2, 2 * index), ("full", 0.08, 2 * index + 1)):
            scan = add_noise(truth, noise_level, seed)
            petlift.write_image(scan, f"pairs/{index}-{dose_name}.nii.gz", overwrite=True)
        manifest_rows.append(f"s{index},pairs/{index}-low.nii.gz,pairs/{index}-full.nii.gz")
    path.write_text("\n".join(manifest_rows))
