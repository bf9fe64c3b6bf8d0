"""NMSE of a denoiser on images with real noise: `python -m benchmarks.real_noise DATA WORK [MODEL]`.

The noise is each real GE cylinder scan minus its local mean. It is added to images on the cylinder's grid, with the
cylinder's coefficient of variation. Target: less error than both oracle filters.
"""

import sys
from pathlib import Path

import numpy as np

import petlift
from benchmarks.brainweb import generate_test_images
from benchmarks.comparison import COMPARISON_HEADER, compute_nmse_values, format_comparison
from benchmarks.timing import print_table
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.real_scans import BRAINS, CYLINDERS, compute_interior_mask, read_real_scan


def extract_relative_noise(cylinder: petlift.Volume):
    """Return the noise as a fraction of the cylinder's mean, and the mask in which it is defined."""
    interior_mask = compute_interior_mask(cylinder, 9)
    weighted_sum, weight = (
        smooth_volume(cylinder.with_array(array), 40).array for array in (cylinder.array * interior_mask, interior_mask)
    )
    local_mean = weighted_sum / np.maximum(weight, 1e-3)
    return interior_mask * (cylinder.array - local_mean) / cylinder.array[interior_mask].mean(), interior_mask


def compute_centroid_mm(mask, grid: petlift.Grid):
    return grid.to_mm(np.argwhere(mask).mean(axis=0))


def add_cylinder_noise(image: petlift.Volume, cylinder: petlift.Volume):
    """Return `image` on the cylinder's grid with and without noise, and the mask of the noisy brain voxels."""
    relative_noise, interior_mask = extract_relative_noise(cylinder)
    brain_centroid_mm = compute_centroid_mm(compute_foreground_mask(image), image.grid)
    grid = cylinder.grid.translate_origin(brain_centroid_mm - compute_centroid_mm(interior_mask, cylinder.grid))
    truth = resample_volume(image, grid)
    brain_mask = compute_foreground_mask(truth) & interior_mask
    return truth.with_array(truth.array + relative_noise * truth.array[brain_mask].mean()), truth, brain_mask


def main(data_directory, work_directory, model_name="default"):
    model = petlift.load_model(model_name)
    cylinders = [read_real_scan(Path(data_directory), source) for source in CYLINDERS.values()]
    images = {
        f"{image_name} (real)": read_real_scan(Path(data_directory), source)
        for image_name, source in BRAINS.items()
        if not image_name.startswith("GE")
    }
    images["BrainWeb 47 (simulated)"] = next(generate_test_images(data_directory, work_directory, "25%"))[1]

    def score_image(image_name):
        nmse_rows = [
            compute_nmse_values(*add_cylinder_noise(images[image_name], cylinder), model, work_directory)
            for cylinder in cylinders
        ]
        return image_name, *format_comparison(nmse_rows)

    print_table(("Image", *COMPARISON_HEADER), map(score_image, images))


if __name__ == "__main__":
    main(*sys.argv[1:])
