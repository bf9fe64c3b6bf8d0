"""Hot and cold spherical lesions."""

from dataclasses import dataclass

import numpy as np

from petlift.core.arrays import Array, Float32Array, Mask, Vector3, compute_bounding_box
from petlift.core.grid import Grid
from petlift.runtime.errors import DataError
from petlift.simulation.random_fields import draw_log_uniform

MAX_LESION_COUNT = 30
_MIN_GAP_MM = 6
_ATTEMPTS_PER_LESION = 100


@dataclass(frozen=True)
class Lesion:
    """A sphere of uniform activity. The field names are keys of `truth.json`."""

    centre_mm: Vector3
    diameter_mm: float
    contrast: float
    """The ratio of the lesion's activity to the mean activity that it replaces."""

    def compute_mask(self, grid: Grid) -> Mask:
        """Return the voxels of `grid` whose centres are inside the sphere."""
        x, y, z = (axis_mm - center_mm for axis_mm, center_mm in zip(grid.mesh_mm(), self.centre_mm, strict=True))
        return z**2 <= (self.diameter_mm / 2) ** 2 - x**2 - y**2


def draw_lesions(lesion_count: int, candidate_mask: Mask, grid: Grid, rng: np.random.Generator) -> tuple[Lesion, ...]:
    """Draw disjoint lesions of 5 to 24 mm diameter, centred in `candidate_mask`. They alternate hot, cold, hot."""
    lesions: list[Lesion] = []
    for flat_index in rng.choice(np.flatnonzero(candidate_mask), _ATTEMPTS_PER_LESION * lesion_count):
        if len(lesions) == lesion_count:
            break
        center_mm = grid.to_mm(np.array(np.unravel_index(flat_index, grid.shape)))
        diameter_mm = draw_log_uniform(rng, 5, 24)
        if all(
            np.linalg.norm(center_mm - lesion.centre_mm) > (diameter_mm + lesion.diameter_mm) / 2 + _MIN_GAP_MM
            for lesion in lesions
        ):
            contrast = rng.uniform(0, 0.7) if len(lesions) % 2 else draw_log_uniform(rng, 1.4, 6)
            lesions.append(Lesion(tuple(center_mm.tolist()), diameter_mm, contrast))
    if len(lesions) != lesion_count:
        raise DataError(
            f"Only {len(lesions)} of {lesion_count} lesions fit in this anatomy with gaps of {_MIN_GAP_MM} mm. "
            "Reduce `lesions`."
        )
    return tuple(lesions)


def insert_lesions(activity: Float32Array, grid: Grid, lesions: tuple[Lesion, ...]) -> None:
    """Set the voxels of each lesion in `activity`, in place, to their mean times the lesion's contrast."""
    for lesion in lesions:
        lesion_mask = lesion.compute_mask(grid)
        bounding_box = compute_bounding_box(lesion_mask)
        activity_view, cropped_mask = activity[bounding_box], lesion_mask[bounding_box]
        activity_view[cropped_mask] = lesion.contrast * activity_view[cropped_mask].mean()


def build_lesion_labels(grid: Grid, lesions: tuple[Lesion, ...]) -> Array:
    """Return a label image in which the lesions are numbered from 1."""
    labels = np.zeros(grid.shape, np.uint8)
    for label, lesion in enumerate(lesions, 1):
        labels[lesion.compute_mask(grid)] = label
    return labels
