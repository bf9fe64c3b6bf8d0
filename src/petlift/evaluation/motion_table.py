"""The table of the head's position in each frame of a dynamic scan."""

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.acquisition import Acquisition
from petlift.registration.motion import FrameMotion
from petlift.registration.optimizer import transform_points

TRANSLATION_COLUMNS = ("translation_x_mm", "translation_y_mm", "translation_z_mm")
ROTATION_COLUMNS = ("rotation_x_deg", "rotation_y_deg", "rotation_z_deg")


def compute_motion_columns(motion: FrameMotion) -> dict[str, list[float]]:
    """Return the numeric columns, with NaN for unmeasurable frames.

    The head rotates about `motion.center_mm`, around the fixed x, y and z axes in that order, and then translates.
    """
    translations_mm = [transform_points(matrix, motion.center_mm) - motion.center_mm for matrix in motion.transforms]
    rotations_deg = Rotation.from_matrix(motion.transforms[:, :3, :3]).as_euler("xyz", degrees=True)
    values = np.column_stack([translations_mm, rotations_deg, motion.displacements_mm, motion.uncertainties_mm])
    values[np.isnan(motion.displacements_mm)] = np.nan
    names = (*TRANSLATION_COLUMNS, *ROTATION_COLUMNS, "displacement_mm", "uncertainty_mm")
    return dict(zip(names, (values.round(3) + 0.0).T.tolist(), strict=True))  # Adding 0.0 turns -0.0 into 0.0.


def build_motion_rows(motion: FrameMotion, acquisition: Acquisition) -> list[dict[str, object]]:
    """Return one row per frame. Frames are numbered from 1, and their times are None if the scan states none."""
    columns, frame_count = compute_motion_columns(motion), len(motion.transforms)
    starts_s, durations_s = acquisition.frame_starts_s or (), acquisition.frame_durations_s or ()
    has_times = len(starts_s) == len(durations_s) == frame_count
    rows: list[dict[str, object]] = []
    for index in range(frame_count):
        is_measured = np.isfinite(motion.displacements_mm[index])
        rows.append(
            {
                "frame": index + 1,
                "frame_start_s": starts_s[index] if has_times else None,
                "frame_end_s": starts_s[index] + durations_s[index] if has_times else None,
                "status": "corrected" if motion.is_moved[index] else "unchanged" if is_measured else "unmeasurable",
                **{name: values[index] for name, values in columns.items()},
                "reason": None if is_measured else motion.skip_reason or "too few counts or too little structure",
            }
        )
    return rows
