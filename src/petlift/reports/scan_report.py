"""The HTML report that shows how a denoiser changed one scan."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from petlift.core.arrays import compute_bounding_box
from petlift.core.provenance import DENOISED_KIND, Provenance
from petlift.core.suv import describe_suv_conversion
from petlift.core.volume import Volume
from petlift.io.atomic import stage_files
from petlift.reports.plots import plot_comparison
from petlift.reports.rendering import render_png, write_html
from petlift.runtime.messages import format_message
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import smooth_volume

_CHANGE_FWHM_MM = 8
_FORCED_WARNING = "The input checks were skipped with `force=True`. The model may be unsuitable for this image."


def write_scan_report(scan: Volume, estimate: Volume, path: Path, *, provenance: Provenance) -> None:
    """Write a page with planes through the brain's centroid and through the largest change. Frames are averaged."""
    mean_scan, mean_estimate = (volume.compute_mean_frame().reorient_to_ras() for volume in (scan, estimate))
    valid_mask = np.isfinite(scan.reorient_to_ras().array).reshape(*mean_scan.grid.shape, -1).any(axis=3)
    brain_mask = compute_foreground_mask(mean_scan) & valid_mask
    if not brain_mask.any():
        brain_mask = np.ones_like(brain_mask)
    difference = mean_scan.with_array(mean_estimate.array - mean_scan.array)
    bounding_box = compute_bounding_box(compute_foreground_mask(mean_scan, 0.1) | brain_mask, margin_voxels=4)
    smoothed_change = np.abs(smooth_volume(difference, _CHANGE_FWHM_MM).array * brain_mask)[bounding_box]

    images = {
        caption: Volume(volume.array[bounding_box], volume.affine, volume.unit)
        for caption, volume in (("Input", mean_scan), ("Estimate", mean_estimate), ("Estimate minus input", difference))
    }
    display_max, difference_max = (
        float(np.percentile(np.abs(volume.array[brain_mask]), 99.9)) or 1 for volume in (mean_estimate, difference)
    )
    display_ranges = [(0, display_max)] * 2 + [(-difference_max, difference_max)]
    max_change_index = np.unravel_index(smoothed_change.argmax(), smoothed_change.shape)
    voxel_indices = {
        "Through the brain's centroid": np.rint(ndimage.center_of_mass(brain_mask[bounding_box])).astype(int).tolist(),
        "Through the largest change": [int(index) for index in max_change_index],
    }
    figures = {
        title: render_png(
            partial(plot_comparison, images, title=title, voxel_index=voxel_index, display_ranges=display_ranges)
        )
        for title, voxel_index in voxel_indices.items()
    }

    brain_mean = float(mean_scan.array[brain_mask].mean()) or np.nan
    with stage_files(path.parent) as staging_directory:
        write_html(
            "scan_report.html",
            staging_directory / path.name,
            title=DENOISED_KIND,
            provenance_text=provenance.format_description(),
            warnings=[format_message(_FORCED_WARNING)] if provenance.is_forced else [],
            scan_description=_describe_scan(scan),
            missing_fraction=1 - valid_mask.mean(),
            mean_change=difference.array[brain_mask].mean() / brain_mean,
            difference_sd=difference.array[brain_mask].std() / brain_mean,
            max_change=smoothed_change.max() / brain_mean,
            change_fwhm_mm=_CHANGE_FWHM_MM,
            figures=figures,
        )


def _describe_scan(scan: Volume) -> dict[str, str | None]:
    acquisition = scan.acquisition
    shape_text = " x ".join(map(str, scan.array.shape))
    voxel_size_text = " x ".join(f"{size_mm:.3g}" for size_mm in scan.grid.voxel_mm)
    return {
        "Scanner": " ".join(filter(None, (acquisition.manufacturer, acquisition.scanner_model))),
        "Tracer": acquisition.tracer,
        "Image": f"{shape_text} voxels of {voxel_size_text} mm, unit: {scan.unit}",
        "SUV": format_message(describe_suv_conversion(scan.unit, acquisition, scan.frame_count)),
    }
