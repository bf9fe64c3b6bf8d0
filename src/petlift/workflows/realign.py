"""`petlift realign`: rigid motion correction between the frames of a dynamic brain PET scan."""

import logging
from dataclasses import dataclass
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.evaluation.motion_table import build_motion_rows
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.image_input import ImageInput
from petlift.io.protected_inputs import ProtectedInputs
from petlift.io.tables import write_table
from petlift.registration.motion import FrameMotion
from petlift.runtime.errors import DataError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.segmentation.head_motion import correct_head_motion
from petlift.workflows.output import ImageOutput, OutputFormat, resolve_source_series

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Realignment:
    """The result of `realign`.

    Attributes:
        image: The corrected scan, with the input's grid, unit and metadata.
        motion: The measured position of the head in each frame.
        table_path: The CSV table of the motion, or None if nothing was written.
        plot_path: The PNG plot of the motion, or None if nothing was written.
    """

    image: Volume
    motion: FrameMotion
    table_path: Path | None = None
    plot_path: Path | None = None


def realign(
    image: Volume | StrPath,
    output: StrPath | None = None,
    *,
    series: str | None = None,
    format: OutputFormat = "nifti",
    like: StrPath | None = None,
    like_series: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Realignment:
    """Correct rigid head motion between the frames of a dynamic PET scan. Attenuation correction is not redone.

    Each frame that moved is resampled to the position in which the head spent most of its counts. Frames that are
    still or unmeasurable keep their voxels, as does a scan that is not a head. A voxel of the head that was outside
    the FOV in a frame becomes NaN in that frame.

    Args:
        image: The dynamic scan or its path.
        output: A NIfTI file, or a directory for DICOM. The table and the plot are written beside it, as
            `NAME_motion.csv` and `NAME_motion.png`. If None, nothing is written.
        series: Selects a series if `image` is a DICOM export with several PET series.
        format: `nifti` or `dicom`.
        like: For DICOM output, the PET series that supplies the patient and the study. The default is `image`.
        like_series: Selects a series of `like`.
        overwrite: Replace the outputs if they exist.
        progress: Called at the start of each frame's registration.

    Returns:
        The corrected scan and the motion.

    Raises:
        DataError: The image is not a PET scan with at least two frames.
        FileReadError: The image cannot be read.
        OutputError: An output exists and `overwrite` is False, or it would replace an input.
    """
    image_input = ImageInput(image, Modality.PET, series)
    if output is None:
        return _realign_scan(image_input.read_volume(), progress)
    like, like_series = resolve_source_series(image, series, like, like_series)
    image_output = ImageOutput(path=Path(output), format=format, like=like, series=like_series, overwrite=overwrite)
    table_path, plot_path = (image_output.build_companion_path(suffix) for suffix in ("_motion.csv", "_motion.png"))
    protected_inputs = ProtectedInputs(images=[image_input, ImageInput(like, Modality.PET, like_series)])
    protected_inputs.check_outputs(images=[output], files=[table_path, plot_path])
    image_output.check_writable()
    check_output_files(table_path, plot_path, overwrite=overwrite)

    result = _realign_scan(image_input.read_volume(), progress)
    from petlift.reports.motion_figure import plot_motion  # Matplotlib's import is slow.

    # The table and the plot are committed only after the image has been written.
    with stage_files(table_path.parent) as staging_directory:
        write_table(build_motion_rows(result.motion, result.image.acquisition), staging_directory / table_path.name)
        plot_motion(result.motion, staging_directory / plot_path.name)
        if result.image.provenance:
            image_output.write_estimate(result.image, result.image.provenance)
        else:
            image_output.write_volume(result.image, title="petlift realigned", description="Realigned by petlift")
    return Realignment(result.image, result.motion, table_path, plot_path)


def _realign_scan(scan: Volume, progress: ProgressCallback) -> Realignment:
    if scan.modality not in (Modality.PET, Modality.UNKNOWN) or scan.unit in (Unit.HU, Unit.PER_CM, Unit.LABEL):
        raise DataError(f"`image` must be a PET scan, got the modality {scan.modality} and the unit {scan.unit}.")
    if not scan.is_dynamic:
        raise DataError("`image` must have at least 2 frames, got 1. Pass a dynamic scan as one 4D image or series.")
    corrected_scan, motion = correct_head_motion(scan, progress)
    if motion.skip_reason:
        logger.warning("%s", motion.format_summary())
    return Realignment(corrected_scan, motion)
