"""The steps of `regions` that apply to a dynamic scan: motion correction, and the mean over a time window."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from petlift.core.arrays import Array
from petlift.core.suv import describe_suv_conversion
from petlift.core.volume import Volume
from petlift.evaluation.region_table import Row
from petlift.runtime.progress import ProgressCallback

if TYPE_CHECKING:
    from petlift.transforms.time_window import TimeWindow, WindowOrigin


@dataclass(frozen=True, kw_only=True)
class PreparedScan:
    """A scan after motion correction and averaging."""

    frames: Volume
    """All frames, after motion correction."""
    image: Volume
    """What the table describes: the mean over the window if there is one, and otherwise `frames`."""
    displacements_mm: Array
    """The displacement of each of `frames` before the correction. NaN where it was not measured."""
    window_bounds_s: tuple[float, float] | None
    """In seconds from the scan's time zero."""
    frame_columns: Sequence[Row]
    """For each frame of `image`, the cells that record the window and the motion."""
    notes: Sequence[str]

    def add_columns(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows that `compute_region_rows` gave for `image`, with the window and the motion recorded."""
        return [row | columns for row, columns in zip(rows, cycle(self.frame_columns))]


def create_time_window(window_s: tuple[float, float] | None, origin: "WindowOrigin") -> "TimeWindow | None":
    if window_s is None:
        return None
    from petlift.transforms.time_window import TimeWindow

    return TimeWindow(*window_s, origin)


def prepare_frames(
    scan: Volume, scan_name: str, *, realign: bool, window: "TimeWindow | None", progress: ProgressCallback
) -> PreparedScan:
    """Correct the motion of `scan` if `realign`, and then average it over `window`. `scan_name` starts each note."""
    frames, displacements_mm, notes = scan, np.full(scan.frame_count, np.nan), []
    frame_columns: list[Row] = [{}]
    if scan.is_dynamic:
        status, motion_summary = "off", "Motion between frames was not measured (`realign=False`)."
        if realign:
            from petlift.segmentation.head_motion import correct_head_motion

            frames, motion = correct_head_motion(scan, progress)
            displacements_mm = motion.displacements_mm
            status = "not measured" if motion.skip_reason else "applied" if motion.is_significant else "not needed"
            motion_summary = ("Motion was corrected. " if motion.is_significant else "") + motion.format_summary()
        frame_columns = [{"motion_mm": value, "motion_correction": status} for value in displacements_mm.tolist()]
        notes.append(motion_summary)
    image, window_bounds_s = frames, None
    if window:
        from petlift.transforms.time_window import compute_window_mean

        window_mean = compute_window_mean(frames, window)
        image, window_bounds_s = window_mean.image, window_mean.bounds_s
        window_columns: Row = {
            "window_start_s": window.start_s,
            "window_end_s": window.end_s,
            "window_origin": window.origin,
            "window_covered_s": float(window_mean.overlaps_s.sum()),
        }
        max_displacement_mm = float(np.fmax.reduce(displacements_mm[window_mean.overlaps_s > 0]))
        frame_columns = [window_columns | frame_columns[0] | {"motion_mm": max_displacement_mm}]
        notes.append(window_mean.description)
    notes.insert(0, describe_suv_conversion(image.unit, image.acquisition, image.frame_count))
    return PreparedScan(
        frames=frames,
        image=image,
        displacements_mm=displacements_mm,
        window_bounds_s=window_bounds_s,
        frame_columns=frame_columns,
        notes=[f"{scan_name}: {note}" for note in notes],
    )
