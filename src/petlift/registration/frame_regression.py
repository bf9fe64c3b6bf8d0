"""The linearised least-squares problem that aligns one frame with a prediction from other frames.

The residual is made orthogonal to the prediction's derivatives with respect to the six parameters. That equation is
linear in the frame's values, so their noise does not bias it towards positions at which interpolation smooths most.
"""

import numpy as np

from petlift.core.arrays import Array

_OUTLIER_SIGMAS = 5.0
_CONTRAST_CHANGE_SIGMAS = 0.6
_MIN_SIGNAL_TO_NOISE_RATIO = 8.0
_MIN_EIGENVALUE_RATIO = 0.05
"""Rejects a cylinder whose noise passes for structure in a single frame. A head has about 0.3."""
_EPSILON = 1e-12


class BlockRegression:
    """Weighted regression on `regressor` with a separate gain and offset in each block. `block_starts` delimit them."""

    def __init__(self, regressor: Array, weights: Array, block_starts: Array) -> None:
        self._weights, self._block_starts = weights, block_starts
        self._block_sizes = np.diff(block_starts, append=len(weights))
        self.centered_regressor = regressor - self._fit_column(regressor, np.ones_like(regressor))

    def sum_blocks(self, rows: Array) -> Array:
        """Return the weighted sum of `rows`, (..., n), in each block."""
        return np.add.reduceat(rows * self._weights, self._block_starts, axis=-1)

    def compute_residuals(self, rows: Array) -> Array:
        offsets = self._fit_column(rows, np.ones_like(self._weights))
        return rows - offsets - self._fit_column(rows, self.centered_regressor)

    def _fit_column(self, rows: Array, column: Array) -> Array:
        coefficients = self.sum_blocks(rows * column) / (self.sum_blocks(column**2) + _EPSILON)
        return np.repeat(coefficients, self._block_sizes, axis=-1) * column


def predict_frame(values: Array, predictors: Array, valid_mask: Array) -> Array:
    """Return the combination of `predictors` and a constant that best fits `values`, with its gradients.

    Args:
        values: The frame at the sample points, (n,).
        predictors: The values and the three gradients of each predictor, (predictors, 4, n).
        valid_mask: The points to fit.
    """
    design = np.vstack([predictors[:, 0], np.ones(len(values))]) * valid_mask
    *coefficients, offset = np.linalg.lstsq(design @ design.T, design @ values, rcond=1e-7)[0]
    prediction: Array = np.tensordot(np.array(coefficients, np.float32), predictors, 1).astype(np.float64)
    prediction[0] += offset
    return prediction


def compute_weights(
    values: Array, prediction: Array, mean_values: Array, valid_mask: Array, block_starts: Array
) -> Array:
    """Return inverse variances, reduced at outliers and where `prediction` differs locally from `mean_values`.

    A vessel beside the cortex fades slowly from frame to frame, which looks like a small shift. In one frame the change
    is below the noise, but the shifts add up to a millimetre. It is clear between the prediction and the mean frame.
    """
    inverse_variances = valid_mask / (np.maximum(prediction, 0) + np.abs(prediction).mean() + _EPSILON)
    weights = inverse_variances
    for target, regressor, sigmas in (
        (values, prediction, _OUTLIER_SIGMAS),
        (prediction, mean_values, _CONTRAST_CHANGE_SIGMAS),
    ):
        residuals = BlockRegression(regressor, inverse_variances, block_starts).compute_residuals(target)
        squares = inverse_variances * residuals**2
        weights = weights / (1 + squares / (sigmas**2 * squares.mean() + 1e-6 * np.abs(prediction).mean() + _EPSILON))
    return weights


class FrameEquations:
    """The normal equations of the six parameters, with a free gain and offset in each block."""

    def __init__(self, prediction: Array, jacobian: Array, weights: Array, block_starts: Array) -> None:
        self._regression = BlockRegression(prediction, weights, block_starts)
        self._jacobian = self._regression.compute_residuals(jacobian)
        self._weighted_jacobian = self._jacobian * weights
        self._inverse_hessian = np.linalg.pinv(self._weighted_jacobian @ self._jacobian.T)

    def compute_step(self, values: Array) -> Array:
        """Return the Gauss-Newton step for the frame's `values` at the current transform."""
        return -self._inverse_hessian @ (self._weighted_jacobian @ values)

    def estimate_covariance(self, values: Array, frame_jacobian: Array) -> Array | None:
        """Return the covariance of the parameters at the solution, or None if the frame does not determine them.

        This is the cluster-robust sandwich estimator over the blocks, which needs no model of the noise. Its slope
        pairs the prediction's derivatives with the frame's own, so the noise in either does not count as structure.
        """
        regression, regressor = self._regression, self._regression.centered_regressor
        products, squares = regression.sum_blocks(regressor * np.array([values, regressor]))
        signal, noise = products.sum(), np.linalg.norm(products - products.sum() / (squares.sum() + _EPSILON) * squares)
        slope = self._weighted_jacobian @ frame_jacobian.T
        eigenvalues = np.linalg.eigvalsh(slope + slope.T)
        is_constrained = eigenvalues[0] > _MIN_EIGENVALUE_RATIO * abs(eigenvalues[-1])
        if not (is_constrained and signal > _MIN_SIGNAL_TO_NOISE_RATIO * noise):
            return None
        block_scores = regression.sum_blocks(self._jacobian * regression.compute_residuals(values))
        influences = np.linalg.solve(slope, block_scores)
        return influences @ influences.T
