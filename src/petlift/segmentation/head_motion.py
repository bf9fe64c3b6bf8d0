"""Motion correction of a dynamic scan, for every command that combines its frames."""

from petlift.core.volume import Volume
from petlift.registration.motion import FrameMotion, correct_motion, create_unmeasured_motion, estimate_motion
from petlift.runtime.progress import ProgressCallback


def correct_head_motion(scan: Volume, progress: ProgressCallback) -> tuple[Volume, FrameMotion]:
    """Return the corrected `scan` and its motion. A scan without a brain, such as one of a limb, is not corrected."""
    motion = estimate_motion(scan, progress=progress)
    corrected_scan = correct_motion(scan, motion)
    if motion.is_significant:
        from petlift.segmentation.localization import find_half_turn_axis, locate_brain  # It loads PyTorch.

        mean_frame = corrected_scan.compute_mean_frame()
        # Rigid motion does not depend on the orientation in the header.
        if not (locate_brain(mean_frame) or find_half_turn_axis(mean_frame)):
            return scan, create_unmeasured_motion(scan, "the scan shows no human brain")
    return corrected_scan, motion
