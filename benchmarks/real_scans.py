"""A denoiser on real scans: `python -m benchmarks.real_scans DATA [MODEL [PLOT_DIRECTORY]]`.

Targets: means within 1%, grey-to-white ratios within 3%, and the cylinders' noise at least halved. These scans
are test data, so no setting may be tuned on them.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.timing import print_table
from petlift.reports.plots import plot_comparison
from tests.real_scans import (
    BRAINS,
    CYLINDERS,
    compute_interior_mask,
    denoise_real_scan,
    measure_brain_changes,
    measure_cylinder_changes,
)


def plot_estimate(scan_name, scan, estimate, plot_directory):
    object_mask, difference = compute_interior_mask(scan, 0), scan.with_array(estimate.array - scan.array)
    max_intensity = float(np.percentile(scan.array, 99.9))
    max_difference = 4 * float(difference.array[object_mask].std())
    plot_comparison(
        {"Scan": scan, "Estimate": estimate, "Difference": difference},
        Path(plot_directory) / f"{scan_name}.png",
        title=f"{scan_name} (real)",
        voxel_index=np.rint(ndimage.center_of_mass(object_mask)).astype(int) + np.array([6, 0, 2]),
        display_ranges=[(0, max_intensity), (0, max_intensity), (-max_difference, max_difference)],
    )


def format_brain_row(scan_name, scan, estimate):
    return scan_name, *(f"{change:+.2%}" for change in measure_brain_changes(scan, estimate))


def format_cylinder_row(scan_name, scan, estimate):
    mean_change, input_noise, output_noise = measure_cylinder_changes(scan, estimate)
    noise_ratio = input_noise / output_noise
    return scan_name, f"{mean_change:+.2%}", f"{input_noise:.1%}", f"{output_noise:.1%}", f"{noise_ratio:.1f}"


def main(data_directory, model="default", plot_directory=None):
    image_pairs = {
        scan_name: denoise_real_scan(Path(data_directory), source, model)
        for scan_name, source in (BRAINS | CYLINDERS).items()
    }
    print_table(
        ("Real scan", "Brain mean", "Grey-to-white ratio", "Anatomical contrast"),
        (format_brain_row(scan_name, *image_pairs[scan_name]) for scan_name in BRAINS),
    )
    print_table(
        ("Real cylinder", "Mean", "Noise before", "Noise after", "Divided by"),
        (format_cylinder_row(scan_name, *image_pairs[scan_name]) for scan_name in CYLINDERS),
    )
    if plot_directory:
        for scan_name, (scan, estimate) in image_pairs.items():
            plot_estimate(scan_name, scan, estimate, plot_directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
