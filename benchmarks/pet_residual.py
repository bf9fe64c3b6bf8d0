"""Differentiable PET residuals against the full 3D reconstruction: `python -m benchmarks.pet_residual MODEL COHORT`.

Each method predicts, at 4 mm, the PET error that a pseudo-CT model causes in the first three heads of a cohort.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import petlift
from benchmarks.timing import print_table
from petlift.core.hu_conversion import convert_hu_to_mu_per_cm
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.pseudoct.inputs import find_working_grid, resample_to_array
from petlift.pseudoct.samples import compute_fov_grid, read_prepared_images, resample_reference_ct
from petlift.reconstruction.attenuation_residual import compute_pet_residual
from petlift.reconstruction.noiseless_scan import NoiselessScan
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

COARSE_SCANNER = replace(
    petlift.BIOGRAPH_MMR,
    rings=32,
    ring_pitch_mm=8.125,
    crystals_per_ring=252,
    gap_period=0,
    radial_bins=68,
    span=11,
    max_ring_difference=27,
)
COARSE_GRID = COARSE_SCANNER.grid(64)


def create_subset_operators(subset_count) -> list[petlift.PetOperator]:
    """Return one operator for each subset of the even views."""
    view_indices = np.arange(COARSE_SCANNER.view_count * COARSE_SCANNER.radial_bins) // COARSE_SCANNER.radial_bins
    subset_lor_indices = [
        np.flatnonzero(view_indices % (2 * subset_count) == 2 * subset_index) for subset_index in range(subset_count)
    ]
    return [
        petlift.PetOperator(petlift.Projector(COARSE_SCANNER, COARSE_GRID, lines=lor_indices, radius_mm=134))
        for lor_indices in subset_lor_indices
    ]


def compute_linearized_residual(activity, mu, mu_error):
    return compute_pet_residual(activity, mu_error[..., None])[..., 0]


def compute_unrolled_residual(activity, mu, mu_error, operators: list[petlift.PetOperator], iteration_count=2):
    """Return the change of the image in OSEM iterations that start from `activity`."""
    subsets = [
        (operator, operator(activity, mu), operator.adjoint(operator.compute_attenuation_factors(mu + mu_error)) + 1e-6)
        for operator in operators
    ]
    image = activity
    for operator, counts, sensitivity in subsets * iteration_count:
        image = image * operator.adjoint(counts / (operator(image) + 1e-6)) / sensitivity
    return image - activity


def compute_implicit_residual(activity, mu, mu_error, operator: petlift.PetOperator, step_count=10):
    """Return the change of the maximum-likelihood image, by preconditioned conjugate gradients."""
    attenuation_factors = operator.compute_attenuation_factors(mu)
    weights = attenuation_factors / (operator(activity) + 1e-3)
    preconditioner = activity / (operator.adjoint(attenuation_factors) + 1e-6)
    cg_residual = operator.adjoint(attenuation_factors - operator.compute_attenuation_factors(mu + mu_error))
    solution, direction = 0, preconditioner * cg_residual
    squared_norm = (preconditioner * cg_residual * cg_residual).sum()
    for _ in range(step_count):
        hessian_product = operator.adjoint(weights * operator(direction))
        step_size = squared_norm / (direction * hessian_product).sum()
        solution = solution + step_size * direction
        cg_residual = cg_residual - step_size * hessian_product
        previous_squared_norm, squared_norm = squared_norm, (preconditioner * cg_residual * cg_residual).sum()
        direction = preconditioner * cg_residual + squared_norm / previous_squared_norm * direction
    return solution


def prepare_case(case: Case, model: petlift.CtModel):
    """Return the activity, the true mu-map, its error, the brain mask and the full reconstruction's relative error.

    The first four are on the coarse grid. The last has one value for each voxel of the mask.
    """
    images = read_prepared_images(case, model.recipe.input_columns)
    working_grid = find_working_grid(images["t1"])
    mr_images = [images[column] for column in model.recipe.input_columns]
    pseudo_ct_hu = model.estimate(mr_images, working_grid, torch.device("cpu")).ct_hu
    true_mu_map, estimated_mu_map = (
        petlift.Volume(convert_hu_to_mu_per_cm(hu), working_grid.grid.affine, petlift.Unit.PER_CM)
        for hu in (resample_reference_ct(images["ct"], working_grid.grid), pseudo_ct_hu)
    )
    scan = NoiselessScan(images["activity"], true_mu_map, working_grid.center_mm)

    origin_mm = compute_fov_grid(working_grid)[0].affine[:3, 3] + (0, 0, COARSE_GRID.voxel_mm[2] / 4)
    grid = COARSE_GRID.translate_origin(origin_mm - COARSE_GRID.affine[:3, 3])
    reference_pet, estimated_pet = (
        resample_to_array(scan.reconstruct_with_mu_map(mu_map), grid) for mu_map in (true_mu_map, estimated_mu_map)
    )
    brain_mask = resample_to_array(images["brain_mask"], grid) > 0.5
    brain_mask &= reference_pet > 0.2 * reference_pet[brain_mask].mean()
    expected_error = estimated_pet[brain_mask] / reference_pet[brain_mask] - 1
    activity = create_gaussian_operator(grid, 5)(resample_to_array(images["activity"], grid))
    rebinning = create_rebinning_operator(working_grid.grid, grid)
    mu, mu_error = rebinning(true_mu_map.array), rebinning(estimated_mu_map.array - true_mu_map.array)
    return activity, mu, mu_error, brain_mask, expected_error


def score_method(compute_residual, activity, mu, mu_error, brain_mask, expected_error):
    """Return the correlation, the relative L2 error, the ratio of mean magnitudes, and the CPU time with a gradient."""
    for _ in range(2):  # The first pass is a warm-up.
        mu_error_tensor = torch.tensor(mu_error, requires_grad=True)
        start_time = time.process_time()
        residual = compute_residual(torch.tensor(activity / activity.max()), torch.tensor(mu), mu_error_tensor)
        residual[brain_mask].square().sum().backward()
        cpu_time_s = time.process_time() - start_time
    predicted_error = residual.detach().numpy()[brain_mask] * activity.max() / activity[brain_mask]
    return (
        np.corrcoef(predicted_error, expected_error)[0, 1],
        np.linalg.norm(predicted_error - expected_error) / np.linalg.norm(expected_error),
        np.abs(predicted_error).mean() / np.abs(expected_error).mean(),
        cpu_time_s,
    )


def main(model_name, cohort):
    model = petlift.load_ct_model(model_name)
    methods = {
        "linearised": compute_linearized_residual,
        "unrolled": partial(compute_unrolled_residual, operators=create_subset_operators(9)),
        "implicit": partial(compute_implicit_residual, operator=create_subset_operators(1)[0]),
    }
    scores_by_method = defaultdict(list)
    for case in read_cohort(cohort)[:3]:
        case_arrays = prepare_case(case, model)
        for method, compute_residual in methods.items():
            scores_by_method[method].append(score_method(compute_residual, *case_arrays))
    print_table(
        ("Residual", "Correlation", "Relative error", "Magnitude ratio", "Core-seconds with its gradient"),
        (
            (method, *(f"{value:.3f}" for value in np.mean(scores, axis=0)))
            for method, scores in scores_by_method.items()
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
