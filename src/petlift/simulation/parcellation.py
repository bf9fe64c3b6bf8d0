"""Assignment of the Desikan-Killiany parcels to the cortex of a head in standard space."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError
from petlift.simulation.heads import STANDARD_GRID, load_builtin_head
from petlift.simulation.labels import UNPARCELLATED_CORTEX_LABELS, compute_cortex_mask
from petlift.simulation.standard_space import find_template_points_mm
from petlift.simulation.structures import PARCEL_LABEL_OFFSETS, PARCEL_NAMES
from petlift.transforms.resampling import resample_volume

_MIN_PARCEL_COUNT = 31
"""The Desikan-Killiany-Tourville variant omits 3 of the 34 parcels."""
_MIN_CORTEX_OVERLAP = 0.6


@dataclass(frozen=True)
class Parcellation:
    """The parcel labels of both hemispheres on `STANDARD_GRID`. Other labels are ignored."""

    labels: Array

    @classmethod
    def from_atlas(cls, atlas: Volume, names: Mapping[int, str]) -> "Parcellation":
        """Convert an atlas in MNI space, whose parcels have `names` or FreeSurfer's numbers. The side is that of x."""
        indices_by_value = {10 * offset + index: index for offset in PARCEL_LABEL_OFFSETS for index in PARCEL_NAMES}
        if names:
            indices_by_value = {
                value: index
                for value, name in names.items()
                for index, parcel_name in PARCEL_NAMES.items()
                if parcel_name in re.split("[^a-z]+", name.lower())
            }
        values = resample_volume(atlas, STANDARD_GRID).array
        unique_values = np.unique(values)
        lookup_table = np.array([indices_by_value.get(value, 0) for value in unique_values], np.uint8)
        indices = lookup_table[np.searchsorted(unique_values, values)]
        offsets = np.where(STANDARD_GRID.mesh_mm()[0] < 0, *PARCEL_LABEL_OFFSETS).astype(np.uint8)
        parcellation = cls((indices + offsets) * (indices > 0))
        if not min(parcel_counts := parcellation.count_parcels()) >= _MIN_PARCEL_COUNT:
            raise DataError(
                f"`parcellation` must have at least {_MIN_PARCEL_COUNT} Desikan-Killiany parcels on each side of MNI "
                f"space, got {parcel_counts}. Use FreeSurfer's numbers, or put a table of FreeSurfer's parcel names "
                "beside it, with the same stem."
            )
        if not (overlap := compute_cortex_mask(load_builtin_head().labels)[indices > 0].mean()) > _MIN_CORTEX_OVERLAP:
            raise DataError(
                f"More than {_MIN_CORTEX_OVERLAP:.0%} of `parcellation` must lie in the cortex of the MNI template, "
                f"got {overlap:.0%}. Pass a parcellation in MNI space."
            )
        return parcellation

    def count_parcels(self) -> list[int]:
        """Return the number of parcels in the left and in the right hemisphere."""
        return [len(np.unique(self.labels[self._select_hemisphere(offset)])) for offset in PARCEL_LABEL_OFFSETS]

    def find_nearest_labels(self, points_mm: Array, side_index: int) -> Array:
        """Return the label of the parcel nearest to each point, in the left (0) or the right (1) hemisphere."""
        tree, labels = self._search_trees[side_index]
        return labels[tree.query(points_mm)[1]]

    def _select_hemisphere(self, offset: int) -> Array:
        return (self.labels > offset) & (self.labels <= offset + max(PARCEL_NAMES))

    @cached_property
    def _search_trees(self) -> list[tuple[KDTree, Array]]:
        masks = map(self._select_hemisphere, PARCEL_LABEL_OFFSETS)
        return [
            (KDTree(STANDARD_GRID.to_mm(np.argwhere(mask)), balanced_tree=False), self.labels[mask]) for mask in masks
        ]


def assign_parcels(labels: Array, atlas_parcellation: Parcellation | None) -> None:
    """Give each cortex voxel without a parcel the nearest one of its hemisphere, in place.

    The parcels are those of `labels` if both hemispheres have any, and otherwise those of `atlas_parcellation` after
    deformable registration. If there are neither, `labels` do not change.
    """
    own_parcellation = Parcellation(labels.copy())
    parcellation = own_parcellation if all(own_parcellation.count_parcels()) else atlas_parcellation
    if parcellation is None:
        return
    cortex_mask = np.isin(labels, UNPARCELLATED_CORTEX_LABELS)
    cortex_labels, points_mm = labels[cortex_mask], STANDARD_GRID.to_mm(np.argwhere(cortex_mask))
    if parcellation is atlas_parcellation:
        points_mm = find_template_points_mm(labels, points_mm)
    for side_index, label in enumerate(UNPARCELLATED_CORTEX_LABELS):
        side_mask = cortex_labels == label
        cortex_labels[side_mask] = parcellation.find_nearest_labels(points_mm[side_mask], side_index)
    labels[cortex_mask] = cortex_labels
