"""Local minimisation of a cost over rigid or affine transforms of sample points, with analytic gradients."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array
from petlift.core.volume import Volume

CostFunction = Callable[[Array], tuple[float, Array]]
"""Maps the image's values at the points to a cost and its derivative with respect to each value."""

_DAMPING_PER_MM2 = 1e-4
_MAX_EVALUATION_COUNT = 25


def transform_points(transform: Array, points_mm: Array) -> Array:
    """Apply the 4 x 4 matrix `transform` to `points_mm`, (n, 3)."""
    return points_mm @ transform[:3, :3].T + transform[:3, 3]


def interpolate_with_gradient(image: Volume, points_mm: Array) -> tuple[Array, Array]:
    """Return trilinear values, (n,), and their gradients per mm, (n, 3). Edge voxels are repeated outside the grid."""
    mm_to_index, max_index = np.linalg.inv(image.affine), np.array(image.array.shape) - 1
    unclipped_indices = transform_points(mm_to_index, points_mm)
    indices = np.clip(unclipped_indices, 0, max_index)
    corner_indices = np.minimum(indices.astype(np.intp), np.maximum(max_index - 1, 0))
    strides = np.array([image.array[0].size, image.array.shape[2], 1])
    neighbor_offsets = np.array(list(product((0, 1), repeat=3))) @ (strides * (max_index > 0))
    values = image.array.ravel()[neighbor_offsets[:, None] + corner_indices @ strides].reshape(2, 2, 2, -1)
    derivatives: list[Array] = []
    for weights in (indices - corner_indices).T.astype(np.float32):
        difference = values[1] - values[0]
        derivatives = [*(pair[0] + weights * (pair[1] - pair[0]) for pair in derivatives), difference]
        values = values[0] + weights * difference
    return values, (np.array(derivatives).T * (indices == unclipped_indices)) @ mm_to_index[:3, :3]


def sample_image(image: Volume, points_mm: Array, transform: Array | None = None) -> Array:
    """Return the trilinear values of `image` at `points_mm`, after an optional 4 x 4 `transform`."""
    transformed_points_mm = points_mm if transform is None else transform_points(transform, points_mm)
    indices = transform_points(np.linalg.inv(image.affine), transformed_points_mm)
    return ndimage.map_coordinates(image.array, indices.T, order=1, mode="nearest")


def minimize_cost(
    image: Volume, points_mm: Array, cost_function: CostFunction, initial_transform: Array, *, affine: bool = False
) -> Array:
    """Return the 4 x 4 transform near `initial_transform` that minimises the cost of `image` at the transformed points.

    The squared displacement from `initial_transform` has a small penalty, so that a parameter which the images do not
    constrain, such as the rotation of a sphere, stays at zero.
    """
    from scipy import optimize  # The import is slow, and small ROIs do not need it.

    initial_points_mm = transform_points(initial_transform, points_mm)
    center_mm = initial_points_mm.mean(axis=0)
    centered_points_mm = initial_points_mm - center_mm
    # With these scales, a unit step of any parameter displaces the points by about 1 mm.
    variances = centered_points_mm.var(axis=0) + 1
    scales_mm = np.sqrt(variances if affine else variances.sum() - variances)

    def build_matrix(parameters: Array) -> Array:
        if affine:
            return np.eye(3) + parameters[3:].reshape(3, 3) / scales_mm
        skew_matrix = np.cross(np.eye(3), parameters[3:] / scales_mm / 2)
        return np.linalg.solve(np.eye(3) - skew_matrix, np.eye(3) + skew_matrix)  # The Cayley transform is a rotation.

    def evaluate_objective(parameters: Array) -> tuple[float, Array]:
        rotated_points_mm = centered_points_mm @ build_matrix(parameters).T
        values, image_gradients = interpolate_with_gradient(image, rotated_points_mm + center_mm + parameters[:3])
        cost, derivatives = cost_function(values)
        point_gradients = image_gradients * derivatives[:, None]
        moment = point_gradients.T @ (centered_points_mm if affine else rotated_points_mm)
        # The antisymmetric part of the moment is the rigid gradient to first order in the angles, with the same zeros.
        matrix_gradient = moment if affine else (moment.T - moment)[(1, 2, 0), (2, 0, 1)]
        gradient = np.concatenate([point_gradients.sum(axis=0), (matrix_gradient / scales_mm).ravel()])
        return cost + _DAMPING_PER_MM2 * float(parameters @ parameters), gradient + 2 * _DAMPING_PER_MM2 * parameters

    options = {"maxfun": _MAX_EVALUATION_COUNT, "maxls": 6, "ftol": 1e-5}
    initial_parameters = np.zeros(12 if affine else 6)
    parameters = optimize.minimize(
        evaluate_objective, initial_parameters, jac=True, method="L-BFGS-B", options=options
    ).x
    transform = np.eye(4)
    transform[:3, :3] = build_matrix(parameters)
    transform[:3, 3] = center_mm + parameters[:3] - transform[:3, :3] @ center_mm
    return transform @ initial_transform
