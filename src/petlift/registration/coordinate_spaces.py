"""The assignment of a case's masks, label images and mu-maps to the coordinate space of one of its images."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from petlift.core.arrays import Array
from petlift.core.grid import Grid, Reorientation
from petlift.core.hu_conversion import mu_map
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.registration.image_alignment import measure_image_offset
from petlift.registration.label_alignment import measure_label_offset
from petlift.registration.mu_map_alignment import measure_mu_map_offset
from petlift.registration.offset import ALIGNMENT_TOLERANCE_MM, MOTION_THRESHOLD_MM, Offset
from petlift.registration.optimizer import transform_points
from petlift.registration.sampling import draw_points
from petlift.runtime.errors import AlignmentError
from petlift.transforms.foreground import compute_foreground_mask

logger = logging.getLogger(__name__)


@dataclass
class CoordinateSpaces:
    """The coordinate spaces of a case's registered images. A space has the name of its image's column."""

    spaces: dict[str, tuple[Grid, Array]] = field(default_factory=dict)
    """Each image's original grid, and the 4 x 4 transform from its coordinates to the target's."""

    def add_space(self, column: str, grid: Grid, transform: Array | None = None) -> None:
        """Add a space, which has lower priority than those added before. `transform` defaults to the identity."""
        self.spaces[column] = grid, np.eye(4) if transform is None else transform

    def transform_dependents(self, dependent_images: Mapping[str, Volume], target: Volume) -> dict[str, Volume]:
        """Return `dependent_images`, by column, each under the transform of its space. Only the affines change.

        The spaces with a matching grid are the candidates, and the measured offset from `target` selects one. An image
        whose offset is not measurable takes the space of an image on the same grid whose offset is.

        Raises:
            AlignmentError: An image is aligned with no space, or its space is ambiguous.
        """
        points_mm = draw_points(compute_foreground_mask(target), target.grid, 1000)
        measured_spaces = {
            column: space
            for column, image in dependent_images.items()
            if (space := self._measure_space(column, image, target, points_mm))
        }
        transformed_images = {}
        for column, image in dependent_images.items():
            same_grid_spaces = (
                space
                for measured_column, space in measured_spaces.items()
                if dependent_images[measured_column].grid.has_same_geometry(image.grid)
            )
            selected_space = (
                measured_spaces.get(column)
                or next(same_grid_spaces, None)
                or self._infer_space(column, image, points_mm)
            )
            logger.info("Column %s is in the coordinate space of %s", column, selected_space)
            transformed_images[column] = self._transform_image(image, selected_space)
        return transformed_images

    def _measure_space(self, column: str, image: Volume, target: Volume, points_mm: Array) -> str | None:
        """Return the space in which `image` is aligned with `target`, or None if no offset is measurable."""
        candidate_spaces = self._deduplicate_spaces(self._list_candidate_spaces(image), points_mm, MOTION_THRESHOLD_MM)
        distinct_spaces = self._deduplicate_spaces([*candidate_spaces, *self.spaces], points_mm, MOTION_THRESHOLD_MM)
        fallback_spaces = distinct_spaces[len(candidate_spaces) :]
        offsets: dict[str, Offset] = {}
        for spaces in (candidate_spaces, fallback_spaces):
            for space in spaces:
                if offset := _measure_column_offset(column, self._transform_image(image, space), target):
                    offsets[space] = offset
            if aligned_spaces := [space for space, offset in offsets.items() if not offset.is_significant]:
                return max(aligned_spaces, key=lambda space: offsets[space].initial_fit)
        min_offset = min(offsets.values(), key=lambda offset: offset.distance_mm, default=None)
        if min_offset is not None:
            raise AlignmentError(
                f"{column} is aligned with none of {', '.join(self.spaces)}: its smallest offset is {min_offset}. "
                "Register it to the image that it was derived from."
            )
        return None

    def _infer_space(self, column: str, image: Volume, points_mm: Array) -> str:
        """Return the space that the grid of `image` identifies."""
        # A mask on a grid that the T1 and the CT share is assigned to the T1, to which the CT is registered.
        candidate_spaces = self._list_candidate_spaces(image)
        candidate_spaces = [space for space in candidate_spaces if space != "ct"] or candidate_spaces
        distinct_spaces = self._deduplicate_spaces(candidate_spaces, points_mm, ALIGNMENT_TOLERANCE_MM)
        if len(distinct_spaces) != 1:
            raise AlignmentError(
                f"{column} could have been drawn on {' or on '.join(distinct_spaces)}, which are over "
                f"{ALIGNMENT_TOLERANCE_MM:g} mm apart. Save it on a grid that only its source image has, or register "
                "those images first."
            )
        return distinct_spaces[0]

    def _list_candidate_spaces(self, image: Volume) -> list[str]:
        """Return the spaces whose grid matches that of `image` in any axis order, or all spaces if none does."""
        ras_grid = image.reorient_to_ras().grid
        matching_spaces = [
            space
            for space, (grid, _) in self.spaces.items()
            if ras_grid.has_same_geometry(Reorientation.from_grid(grid).grid, tolerance_mm=0.1)
        ]
        return matching_spaces or list(self.spaces)

    def _deduplicate_spaces(self, spaces: list[str], points_mm: Array, threshold_mm: float) -> list[str]:
        """Return `spaces` without those whose mean distance from an earlier one is at most `threshold_mm`."""
        positions_by_space: dict[str, Array] = {}
        for space in spaces:
            positions_mm = transform_points(np.linalg.inv(self.spaces[space][1]), points_mm)
            if all(
                np.linalg.norm(positions_mm - previous_positions_mm, axis=1).mean() > threshold_mm
                for previous_positions_mm in positions_by_space.values()
            ):
                positions_by_space[space] = positions_mm
        return list(positions_by_space)

    def _transform_image(self, image: Volume, space: str) -> Volume:
        return replace(image, affine=self.spaces[space][1] @ image.affine)


def _measure_column_offset(column: str, image: Volume, target: Volume) -> Offset | None:
    """Return None if the offset is not measurable, as for a head mask, which is often dilated or cropped."""
    if column in ("labels", "brain_mask", "lesions"):
        return measure_label_offset(image.with_array(np.rint(image.compute_mean_frame().array)), target)
    if column in ("mu_map", "ct"):
        is_ct = column == "ct" or image.unit == Unit.HU
        return measure_mu_map_offset(mu_map(replace(image, unit=Unit.HU)) if is_ct else image, target)
    return measure_image_offset(image, target) if column == "activity" else None
