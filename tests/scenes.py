"""Small synthetic images, scanners and cohorts with a ground truth."""

import json
from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlift import BIOGRAPH_MMR, Grid, Modality, Unit, Volume, write_image

SHORT_MMR = replace(BIOGRAPH_MMR, rings=16, max_ring_difference=15)
"""The Biograph mMR's ring geometry, gaps and span, with a quarter of its axial FOV."""

SMALL_SCANNER = replace(
    BIOGRAPH_MMR, rings=8, crystals_per_ring=72, radius_mm=100.0, radial_bins=40, max_ring_difference=7, span=3
)


def create_pet_volume(array, grid, unit=Unit.BQ_PER_ML):
    return Volume(array, grid.affine, unit, Modality.PET)


def create_sphere_mask(grid, radius_mm, center_mm=(0, 0, 0)):
    axes = zip(grid.mesh_mm(), center_mm, strict=True)
    squared_distance_mm2 = sum((axis_mm - origin_mm) ** 2 for axis_mm, origin_mm in axes)
    return squared_distance_mm2 <= radius_mm**2


def compute_cylinder_fractions(grid, radius_mm):
    """Return the approximate fraction of each voxel that is inside an axial cylinder."""
    x, y, _ = grid.mesh_mm()
    return np.broadcast_to(np.clip(0.5 + (radius_mm - np.hypot(x, y)) / grid.voxel_mm[0], 0, 1), grid.shape)


def create_folded_sphere(seed=0, shape=(40, 40, 36), voxel_mm=2.5):
    """Return a sphere of two interleaved tissues with a contrast of 4:1, blurred by a typical PSF."""
    grid = Grid.create_centered(shape, (voxel_mm,) * 3)
    fold_mask = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 6 / voxel_mm) > 0
    activity = (5000.0 + 15000.0 * fold_mask) * create_sphere_mask(grid, 0.42 * min(shape) * voxel_mm)
    return create_pet_volume(ndimage.gaussian_filter(activity, 2.2 / voxel_mm) + 200, grid)


def add_noise(volume, noise_level=0.2, seed=0):
    """Add Gaussian noise whose variance is proportional to the value, with an SD of `noise_level` at the maximum."""
    noise = np.random.default_rng([seed, 1]).standard_normal(volume.array.shape)
    return volume.with_array(volume.array + noise_level * np.sqrt(volume.array * volume.array.max()) * noise)


def compute_center_of_mass_mm(volume):
    thresholded_values = np.maximum(volume.array - volume.array.max() / 2, 0)
    return volume.grid.to_mm(np.array(ndimage.center_of_mass(thresholded_values)))


def generate_axis_orientations(volume):
    """Yield `volume` in each of the 48 axis orders and directions, with unchanged patient coordinates."""
    for axis_order, flips in product(permutations(range(3)), product((False, True), repeat=3)):
        array, affine = volume.array.transpose(axis_order), volume.affine[:, [*axis_order, 3]]
        for axis in np.flatnonzero(flips):
            array = np.flip(array, axis)
            affine[:, 3] += affine[:, axis] * (array.shape[axis] - 1)
            affine[:, axis] *= -1
        yield replace(volume, array=array, affine=affine)


def write_cohort(directory, *, subject_count=6, low_dose_gain=1.0):
    """Write a manifest and, for each subject, a low-dose scan, a full-dose scan and a T1."""
    rows = ["subject,low_dose,full_dose,t1"]
    for subject_index in range(subject_count):
        ground_truth = create_folded_sphere(subject_index)
        low_dose = add_noise(ground_truth, 0.3, subject_index)
        images = {
            "low": low_dose.with_array(low_dose.array * low_dose_gain),
            "full": add_noise(ground_truth, 0.03, 100 + subject_index),
            "t1": Volume(1000 - ground_truth.array / 40, ground_truth.affine, modality=Modality.MR),
        }
        for name, image in images.items():
            write_image(image, directory / f"{subject_index}-{name}.nii")
        rows.append(
            f"Rossi^Maria{subject_index},{subject_index}-low.nii,{subject_index}-full.nii,{subject_index}-t1.nii"
        )
    (directory / "manifest.csv").write_text("\n".join(rows))
    return directory


def write_bids_dataset(root):
    """Write a valid BIDS data set in which one subject has a dynamic PET scan, and another has only a T1."""
    sidecar_fields = {
        "Manufacturer": "Siemens", "ManufacturersModelName": "Biograph mMR", "Units": "Bq/mL", "TracerName": "FDG",
        "TracerRadionuclide": "F18", "InjectedRadioactivity": 185, "InjectedRadioactivityUnits": "MBq",
        "InjectedMass": "n/a", "InjectedMassUnits": "n/a", "SpecificRadioactivity": "n/a",
        "SpecificRadioactivityUnits": "n/a", "ModeOfAdministration": "bolus", "TimeZero": "10:00:00", "ScanStart": 0,
        "InjectionStart": 0, "FrameTimesStart": [0, 60], "FrameDuration": [60, 120], "AcquisitionMode": "list mode",
        "ImageDecayCorrected": True, "ImageDecayCorrectionTime": 0, "ReconMethodName": "OSEM",
        "ReconMethodParameterLabels": ["iterations"], "ReconMethodParameterUnits": ["none"],
        "ReconMethodParameterValues": [3], "ReconFilterType": "none", "AttenuationCorrection": "CT",
    }  # fmt: skip
    ground_truth = create_folded_sphere(shape=(20, 20, 16))
    scan_path = root / "sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_pet.nii"
    write_image(
        ground_truth.with_array(np.stack([add_noise(ground_truth, seed=seed).array for seed in range(2)], 3)), scan_path
    )
    write_image(
        replace(ground_truth, modality=Modality.MR, unit=Unit.UNKNOWN), root / "sub-02/ses-a/anat/sub-02_ses-a_T1w.nii"
    )
    scan_path.with_suffix(".json").write_text(json.dumps(sidecar_fields))
    (root / "dataset_description.json").write_text(json.dumps({"Name": "Test", "BIDSVersion": "1.10.0"}))
    return root


@cache
def build_small_head():
    """Return the built-in head at 2 mm: its FDG image with a PSF of 5 mm FWHM, its T1 and its labels."""
    from petlift.simulation.heads import STANDARD_GRID, load_builtin_head
    from petlift.simulation.labels import UPTAKE_BQ_PER_ML, Tracer, build_label_lookup_table
    from petlift.simulation.mr import build_default_sequence
    from petlift.transforms.resampling import resample_volume, smooth_volume

    grid, labels = Grid((98, 116, 94), STANDARD_GRID.affine @ np.diag([2, 2, 2, 1])), load_builtin_head().labels
    scan = smooth_volume(
        resample_volume(create_pet_volume(UPTAKE_BQ_PER_ML[Tracer.FDG][labels], STANDARD_GRID), grid), 5
    )
    signal_by_label = build_label_lookup_table(build_default_sequence("t1").signal | {"fat": 1.5})
    t1 = resample_volume(Volume(1000 * signal_by_label[labels], STANDARD_GRID.affine, modality=Modality.MR), grid)
    return scan, t1, resample_volume(Volume(labels, STANDARD_GRID.affine, Unit.LABEL), grid)


def apply_motion(volume, rotation_degrees=(0, 0, 0), translation_mm=(0, 0, 0), scale_factor=1.0):
    """Scale, rotate (by Euler angles about the origin) and translate `volume`. Only its affine changes."""
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_euler("xyz", rotation_degrees, degrees=True).as_matrix() * scale_factor
    motion[:3, 3] = translation_mm
    return replace(volume, affine=motion @ volume.affine)


@cache
def build_coarse_head(tracer="fdg"):
    """Return the built-in head at 3 mm, centred in a scanner: its activity, T1, labels and mu-map."""
    from petlift.core.hu_conversion import convert_hu_to_mu_per_cm
    from petlift.simulation.labels import HU_BY_LABEL, UPTAKE_BQ_PER_ML, Tracer
    from petlift.transforms.resampling import resample_volume, smooth_volume

    _, t1, labels = (apply_motion(volume, translation_mm=(0, 18, -8)) for volume in build_small_head())
    grid = Grid.create_centered((64, 76, 60), (3, 3, 3))
    activity = smooth_volume(
        resample_volume(create_pet_volume(UPTAKE_BQ_PER_ML[Tracer(tracer)][labels.array], labels.grid), grid), 5
    )
    mu_map = resample_volume(
        Volume(convert_hu_to_mu_per_cm(HU_BY_LABEL)[labels.array], labels.affine, Unit.PER_CM), grid
    )
    return activity, t1, labels, mu_map


def select_regions(labels):
    """Return the grey-matter regions of a simulated head's `labels`, which leave most of the brain unlabelled."""
    return labels.with_array(labels.array * (labels.array >= 20))
