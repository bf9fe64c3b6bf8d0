"""A parameterisation of rigid motion in millimetres of displacement."""

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.arrays import Array
from petlift.registration.optimizer import transform_points


class RigidParameters:
    """Three translations and three rotations, scaled so that their norm is the RMS displacement of `points_mm`."""

    def __init__(self, points_mm: Array) -> None:
        self.center_mm: Array = points_mm.mean(axis=0)
        second_moments = np.cov(points_mm.T, bias=True) + np.eye(3)
        inertia = np.trace(second_moments) * np.eye(3) - second_moments
        self._rotation_basis = np.linalg.inv(np.linalg.cholesky(inertia)).T

    def to_transform(self, parameters: Array) -> Array:
        transform = np.eye(4)
        transform[:3, :3] = Rotation.from_rotvec(self._rotation_basis @ parameters[3:]).as_matrix()
        transform[:3, 3] = self.center_mm + parameters[:3] - transform[:3, :3] @ self.center_mm
        return transform

    def from_transform(self, transform: Array) -> Array:
        rotation_vector = Rotation.from_matrix(transform[:3, :3]).as_rotvec()
        translation_mm = transform_points(transform, self.center_mm) - self.center_mm
        return np.concatenate([translation_mm, np.linalg.solve(self._rotation_basis, rotation_vector)])

    def compute_jacobian(self, points_mm: Array, gradients: Array) -> Array:
        """Return the derivatives, (6, n), of an image's values at `points_mm`, from its spatial `gradients`, (3, n)."""
        moments = np.cross((points_mm - self.center_mm).T, gradients, axis=0)
        return np.concatenate([gradients, self._rotation_basis.T @ moments])
