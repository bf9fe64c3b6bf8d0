"""Small non-rigid corrections between two modalities: a cubic B-spline that maximises normalised mutual information.

After Rueckert et al., IEEE TMI 18(8), 1999.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from petlift.core.arrays import Array, Float32Array, Mask
from petlift.core.grid import Grid
from petlift.core.volume import Volume

_POINT_COUNT = 24_000
_BIN_COUNT = 32
_ITERATION_COUNT = 30

WeightFunction = Callable[[Array], Array]
"""Maps positions, (n, 3), to the factor from 0 to 1 by which a spline's displacement is scaled there."""


def compute_uniform_weights(points_mm: Array) -> Float32Array:
    """Return 1 at each of `points_mm`, as the `WeightFunction` of a spline that applies everywhere."""
    return np.ones(len(points_mm), np.float32)


@dataclass(frozen=True)
class BSplineTransform:
    """A displacement field, as a cubic B-spline times a spatial weight."""

    knot_grid: Grid
    coefficients_mm: Float32Array
    """Of shape (3, x, y, z)."""
    weight_function: WeightFunction

    def __call__(self, points_mm: Array) -> Array:
        """Return the displacement in mm at each of `points_mm`, (n, 3)."""
        knot_indices = ((points_mm - self.knot_grid.affine[:3, 3]) / self.knot_grid.voxel_mm).T
        components_mm = [
            ndimage.map_coordinates(coefficients, knot_indices, order=3, prefilter=False, mode="nearest")
            for coefficients in self.coefficients_mm
        ]
        return np.stack(components_mm, 1) * self.weight_function(points_mm)[:, None]


def fit_spline(
    moving_image: Volume,
    fixed_image: Volume,
    mask: Mask,
    *,
    spacing_mm: float,
    regularization_weight: float,
    weight_function: WeightFunction,
    previous_splines: Sequence[BSplineTransform] = (),
) -> BSplineTransform:
    """Return the displacement from positions in `fixed_image` to the matching positions in `moving_image`.

    Args:
        moving_image: With values from 0 to 1.
        fixed_image: With values from 0 to 1.
        mask: The voxels of `fixed_image` over which the normalised mutual information (NMI) is computed.
        spacing_mm: The distance between knots.
        regularization_weight: The gain in NMI that balances a uniform displacement of 1 mm.
        weight_function: The spatial weight of the spline.
        previous_splines: Constant displacements, to which the result is added.
    """
    rng, mask_indices = np.random.default_rng(0), np.argwhere(mask)
    voxel_indices = mask_indices[rng.integers(len(mask_indices), size=_POINT_COUNT)]
    sample_indices = voxel_indices + rng.uniform(-0.5, 0.5, (_POINT_COUNT, 3))
    points_mm = fixed_image.grid.to_mm(sample_indices)
    knot_grid = Grid.from_bounds(points_mm.min(axis=0) - spacing_mm, points_mm.max(axis=0) + 2 * spacing_mm, spacing_mm)
    x_basis, y_basis, z_basis = (
        _evaluate_cubic_basis(
            _to_tensor(points_mm[:, [axis]] - knot_grid.compute_axis_coordinates_mm(axis)) / spacing_mm
        )
        for axis in range(3)
    )
    xy_basis = (x_basis[:, :, None] * y_basis[:, None]).flatten(1) * _to_tensor(weight_function(points_mm))[:, None]
    fixed_values = _to_tensor(ndimage.map_coordinates(fixed_image.array, sample_indices.T, order=1))
    fixed_bin_weights = _compute_bin_weights(fixed_values)

    initial_points_mm = _to_tensor(points_mm + sum(spline(points_mm) for spline in previous_splines))
    moving_tensor = _to_tensor(moving_image.array.T)[None, None]
    mm_to_index = _to_tensor(np.linalg.inv(moving_image.affine))
    center_index = (_to_tensor(np.array(moving_image.grid.shape)) - 1) / 2
    coefficients_mm = torch.zeros(3, *knot_grid.shape, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coefficients_mm], max_iter=_ITERATION_COUNT, line_search_fn="strong_wolfe", tolerance_change=1e-4
    )

    def evaluate_loss() -> Tensor:
        optimizer.zero_grad()
        displacements_mm = ((xy_basis @ coefficients_mm.flatten(1, 2)) * z_basis).sum(2).T
        moving_indices = (initial_points_mm + displacements_mm) @ mm_to_index[:3, :3].T + mm_to_index[:3, 3]
        sampling_grid = (moving_indices / center_index - 1)[None, None, None]
        moving_values = functional.grid_sample(moving_tensor, sampling_grid, padding_mode="border", align_corners=True)
        joint_histogram = fixed_bin_weights.T @ _compute_bin_weights(moving_values.ravel()) / _POINT_COUNT
        marginal_entropy = _compute_entropy(joint_histogram.sum(0)) + _compute_entropy(joint_histogram.sum(1))
        mutual_information = marginal_entropy / _compute_entropy(joint_histogram)
        bending_energy = sum(coefficients_mm.diff(n=2, dim=axis).square().mean() for axis in (1, 2, 3))
        penalty = displacements_mm.square().sum(1).mean() + bending_energy
        loss = 1000 * (regularization_weight * penalty - mutual_information)
        loss.backward()
        return loss

    optimizer.step(evaluate_loss)
    return BSplineTransform(knot_grid, coefficients_mm.numpy(force=True), weight_function)


def _to_tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


def _evaluate_cubic_basis(distance: Tensor) -> Tensor:
    distance = distance.abs()
    return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6


def _compute_bin_weights(values: Tensor) -> Tensor:
    """Return a Parzen window over four bins for each of `values`, which makes the histogram differentiable."""
    bin_positions = 1 + values.clamp(0, 1)[:, None] * (_BIN_COUNT - 3.001)
    bin_indices = bin_positions.long() + torch.arange(-1, 3)
    weights = _evaluate_cubic_basis(bin_positions - bin_indices)
    return torch.zeros(len(values), _BIN_COUNT).scatter(1, bin_indices, weights)


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-9).log()).sum()
