"""Frame motion correction on simulated dynamic scans: `python -m benchmarks.realign HEAD.nii.gz... [--osem]`.

Each head is a SynthSeg label map. `--osem` simulates one scan per head by projection and OSEM, which takes minutes.
"""

import sys
import time
from collections import defaultdict
from contextlib import suppress
from itertools import product

import numpy as np
import SimpleITK as sitk

from benchmarks.timing import print_table
from petlift import Volume, read_image
from petlift.registration.motion import correct_motion, estimate_motion
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import downsample_volume, smooth_volume
from tests.registration import dynamic_scans

TRACERS = ("fdg", "reversible")
DOSES = (1.0, 0.25)


def to_itk_image(volume):
    """Convert an RAS-aligned volume, keeping RAS as ITK's physical space."""
    image = sitk.GetImageFromArray(volume.array.T)
    image.SetSpacing(volume.grid.voxel_mm)
    image.SetOrigin(volume.affine[:3, 3])
    return image


def register_with_simpleitk(scan, *, metric="mutual information", fwhm_mm=4, round_count=2):
    """Register each frame to the mean frame, which is recomputed after each round. Return the transforms."""
    frames = [
        smooth_volume(downsample_volume(Volume(array, scan.affine), 4, apply_smoothing=False), fwhm_mm)
        for array in np.moveaxis(scan.array, 3, 0)
    ]
    images, transforms = list(map(to_itk_image, frames)), [sitk.Euler3DTransform() for _ in frames]
    for _ in range(round_count):
        arrays = [sitk.GetArrayFromImage(sitk.Resample(*pair)).T for pair in zip(images, transforms, strict=True)]
        mean_frame = frames[0].with_array(np.average(arrays, axis=0, weights=scan.acquisition.frame_durations_s))
        mask = mean_frame.with_array(compute_foreground_mask(mean_frame, 0.05))
        for image, transform in zip(images, transforms, strict=True):
            method = sitk.ImageRegistrationMethod()
            if metric == "correlation":
                method.SetMetricAsCorrelation()
            else:
                method.SetMetricAsMattesMutualInformation(32)
            method.SetMetricFixedMask(to_itk_image(mask))
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(0.3, seed=1)
            method.SetInterpolator(sitk.sitkLinear)
            method.SetOptimizerAsRegularStepGradientDescent(2, 0.02, 60, gradientMagnitudeTolerance=1e-10)
            method.SetOptimizerScales([3000] * 3 + [1] * 3)
            method.SetInitialTransform(transform)
            with suppress(RuntimeError):  # An empty frame has no histogram.
                method.Execute(to_itk_image(mean_frame), image)
    matrices = np.tile(np.eye(4), (len(frames), 1, 1))
    for matrix, transform in zip(matrices, transforms, strict=True):
        matrix[:3] = np.column_stack([np.reshape(transform.GetMatrix(), (3, 3)), transform.GetTranslation()])
    return matrices


def time_call(function, *arguments):
    start_s = time.process_time()
    return function(*arguments), time.process_time() - start_s


def measure_scan(simulation):
    """Yield each method's name, and per frame its residual in mm, whether petlift measured it, and the CPU seconds."""
    scan = simulation.scan.with_array(np.asfortranarray(simulation.scan.array))  # The layout of a file.
    motion, estimation_s = time_call(estimate_motion, scan)
    correction_s = time_call(correct_motion, scan, motion)[1]
    print(f"{motion.format_summary()} Resampling took {correction_s:.1f} s.", file=sys.stderr)
    for method_name, transforms, elapsed_s in (
        ("uncorrected", np.eye(4), 0),
        ("SimpleITK", *time_call(register_with_simpleitk, scan)),
        ("petlift", np.where(motion.is_moved[:, None, None], motion.transforms, np.eye(4)), estimation_s),
    ):
        columns = simulation.compute_residuals_mm(transforms), np.isfinite(motion.displacements_mm)
        yield method_name, np.column_stack([*columns, np.full(scan.frame_count, elapsed_s / scan.frame_count)])


def summarize_results(results):
    residuals_mm, is_measured, times_s = np.concatenate(results).T
    measured_mm = residuals_mm[is_measured > 0]
    values = (*np.percentile(residuals_mm, (50, 95, 100)), *np.percentile(measured_mm, (95, 100)), times_s.mean())
    return f"{len(measured_mm)} of {len(residuals_mm)}", *(f"{value:.2f}" for value in values)


def main(*arguments):
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    results, still_results = defaultdict(list), []
    for head_index, path in enumerate(argument for argument in arguments if argument != "--osem"):
        tissues = dynamic_scans.convert_to_tissues(read_image(path), is_synthseg=True)
        simulate_scan, cases = dynamic_scans.simulate_dynamic_scan, product(TRACERS, DOSES, ("still", "steps", "walk"))
        if "--osem" in arguments:
            simulate_scan, cases = dynamic_scans.simulate_osem_scan, [(TRACERS[head_index % 2], 0.25, "steps")]
        for seed, (tracer, dose, pattern) in enumerate(cases, 100 * (head_index + 1)):
            transforms = dynamic_scans.draw_motion(pattern, seed)
            simulation = simulate_scan(tissues, transforms, tracer=tracer, dose=dose, seed=seed)
            if pattern == "still":
                still_results.append(estimate_motion(simulation.scan).is_significant)
                continue
            for method_name, values in measure_scan(simulation):
                results[tracer, dose, method_name].append(values)
                results["all", "all", method_name].append(values)
    statistics = ("Median, mm", "95th percentile", "Worst", "Measurable: 95th percentile", "Measurable: worst")
    print_table(
        ("Tracer", "Dose", "Method", "Measurable frames", *statistics, "Seconds per frame"),
        [(*key, *summarize_results(values)) for key, values in results.items()],
    )
    print(f"Still scans with a resampled frame: {sum(still_results)} of {len(still_results)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
