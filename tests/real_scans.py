"""The public real PET scans, and the measurements that the tests and the benchmarks make on them."""

import numpy as np
from scipy import ndimage

import petlift
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import smooth_volume

# Each source is a path relative to the data directory, and a DICOM series name or None.
BRAINS = {
    "Philips Gemini, Hoffman phantom": ("phantom-scans/PhilipsGeminiPETMR-Unimedizin.zip", "reqCTAC"),
    "GE Advance, Hoffman phantom": ("phantom-scans/GeneralElectricAdvance-JHU.zip", None),
    "Human brain": ("brain-pet/subject.nii.gz", None),
}
CYLINDERS = {
    f"GE Advance, {series_name}": ("phantom-scans/GeneralElectricAdvance-NIMH.zip", series_name)
    for series_name in ("2d_unif", "3d_unif", "3d375_unif")
}


def read_real_scan(data_directory, source):
    relative_path, series_name = source
    return petlift.read_image(data_directory / relative_path, series=series_name).reorient_to_ras()


def denoise_real_scan(data_directory, source, model="default"):
    """Return the scan and its estimate."""
    scan = read_real_scan(data_directory, source)
    return scan, petlift.denoise(scan, model=model)


def compute_interior_mask(scan, depth_mm):
    """Return the foreground mask, eroded by `depth_mm` within each axial slice."""
    slice_masks = np.moveaxis(compute_foreground_mask(scan), 2, 0)
    depth_maps_mm = [
        ndimage.distance_transform_edt(ndimage.binary_fill_holes(slice_mask), scan.grid.voxel_mm[:2])
        for slice_mask in slice_masks
    ]
    return np.stack(depth_maps_mm, 2) > depth_mm


def measure_brain_changes(scan, estimate):
    """Return the relative changes of the brain mean, the grey-to-white ratio and the anatomical contrast.

    After 6 mm of smoothing, grey matter is the top 30% of the brain's voxels, and white matter the bottom 25% of its
    interior. The contrast change is the regression slope of `estimate - scan` on the scan's 6 to 20 mm band.
    """
    brain_mask, interior_mask = compute_interior_mask(scan, 0), compute_interior_mask(scan, 14)
    smoothed_image = smooth_volume(scan, 6).array
    gray_mask = brain_mask & (smoothed_image > np.percentile(smoothed_image[brain_mask], 70))
    white_mask = interior_mask & (smoothed_image < np.percentile(smoothed_image[interior_mask], 25))
    ratio_change = (1 + petlift.bias(estimate, scan, gray_mask)) / (1 + petlift.bias(estimate, scan, white_mask)) - 1
    band_pass_image = smoothed_image - smooth_volume(scan, 20).array
    contrast_change = np.polyfit(band_pass_image[brain_mask], (estimate.array - scan.array)[brain_mask], 1)[0]
    return petlift.bias(estimate, scan, brain_mask), ratio_change, contrast_change


def measure_cylinder_changes(scan, estimate):
    """Return the relative change of the mean, and the coefficients of variation of `scan` and of `estimate`.

    The ROI starts 25 mm inside the cylinder wall.
    """
    roi_mask = compute_interior_mask(scan, 25)
    noise_levels = (image.array[roi_mask].std() / image.array[roi_mask].mean() for image in (scan, estimate))
    return petlift.bias(estimate, scan, roi_mask), *noise_levels
