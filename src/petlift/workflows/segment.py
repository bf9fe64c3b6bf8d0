"""`petlift segment`: brain labels from a PET or a T1."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlift.core.paths import StrPath
from petlift.core.provenance import FORCED_SUFFIX
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.image_input import ImageInput
from petlift.io.label_names import write_label_names
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError
from petlift.runtime.messages import format_message
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.segmentation.classes import SEGMENTATION_LABEL_NAMES, Contrast
from petlift.workflows.output import ImageOutput
from petlift.workflows.report_files import read_report_header

_REPORT_TITLE = "Brain segmentation"


@dataclass(frozen=True)
class Segmentation:
    """The result of `segment`.

    Attributes:
        labels: FreeSurfer's label numbers, on the grid of the image.
        names: FreeSurfer's name for each label number.
        contrast: What the image was taken for, such as `PET` or `T1-weighted MR`.
        confidence: The network's estimate of its Dice coefficient, from 0 to 1, as a mean over the structures.
        notes: The confidence, any motion between frames, and any incomplete part of the brain.
    """

    labels: Volume
    names: dict[int, str]
    contrast: str
    confidence: float
    notes: list[str]


def segment(
    image: Volume | StrPath,
    output: StrPath | None = None,
    *,
    series: str | None = None,
    report: bool = False,
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Segmentation:
    """Label the deep nuclei, the cerebellum, the brain stem and the Desikan-Killiany cortical parcels of a brain.

    The labels of a dynamic scan are those of its mean frame, after motion correction.

    Args:
        image: A PET of any tracer or a T1, or its path. It can show more than the head.
        output: The NIfTI file to write, if any. The names are written beside it, as `NAME.tsv`.
        series: Selects a series if `image` is a DICOM export. The default is its PET series.
        report: Also write the outlines and the volumes beside `output`, as `NAME.html`.
        force: Accept a brain of another contrast, a small part of one, or a low confidence, and record that.
        overwrite: Replace the outputs if they exist.
        progress: Called during the motion estimation.

    Returns:
        The labels, their names, and the confidence.

    Raises:
        DataError: The image shows no brain, is neither a PET nor a T1, or gives too low a confidence.
        FileReadError: The image cannot be read.
        OutputError: An output exists and `overwrite` is False, or it would replace an input.
    """
    image_input = ImageInput(image, Modality.PET, series)
    if output is None:
        if report:
            raise ArgumentError("`report=True` requires `output`, because the report is written beside it.")
        return _segment_volume(image_input.read_volume(), force, progress)[0]
    image_output = ImageOutput(path=Path(output), overwrite=overwrite)
    names_path, report_path = image_output.label_names_path, image_output.build_companion_path(".html")
    report = report or bool(overwrite and read_report_header(report_path, _REPORT_TITLE))
    file_paths = [names_path, *([report_path] if report else [])]
    ProtectedInputs(images=[image_input]).check_outputs(images=[output], files=file_paths)
    image_output.check_writable()
    check_output_files(*file_paths, overwrite=overwrite)

    result, frames, warnings = _segment_volume(image_input.read_volume(), force, progress)
    with stage_files(names_path.parent) as staging_directory:
        write_label_names(result.names, staging_directory / names_path.name)
        if report:
            _write_report(result, frames, warnings, staging_directory / report_path.name)
        description = f"Segmented by petlift, confidence {result.confidence:.2f}" + FORCED_SUFFIX * force
        image_output.write_volume(result.labels, title="", description=description)
    return result


def _segment_volume(image: Volume, force: bool, progress: ProgressCallback) -> tuple[Segmentation, Volume, list[str]]:
    """Return the result, the image after motion correction, and those of the notes that are warnings."""
    from petlift.segmentation.automatic import segment_image  # It loads PyTorch.

    motion_notes = []
    if image.is_dynamic:
        from petlift.segmentation.head_motion import correct_head_motion

        image, motion = correct_head_motion(image, progress)
        motion_notes.append(motion.format_summary())
    segmentation = segment_image(image, "the image", (Contrast.PET, Contrast.T1), force=force)
    warnings = [format_message(warning) for warning in segmentation.warnings]
    result = Segmentation(
        segmentation.prediction.compute_labels(image.grid),
        dict(SEGMENTATION_LABEL_NAMES),
        segmentation.contrast.value,
        segmentation.prediction.confidence,
        [*motion_notes, segmentation.summary, *warnings],
    )
    return result, image, warnings


def _write_report(result: Segmentation, image: Volume, warnings: list[str], path: Path) -> None:
    from petlift.evaluation.region_table import RegionSelection
    from petlift.reports.region_report import write_region_report

    voxel_counts = np.bincount(result.labels.array.ravel("K"), minlength=max(result.names) + 1)
    write_region_report(
        RegionSelection(np.array(list(result.names)), result.names),
        (image, result.labels),
        [
            {"label": value, "name": name, "volume_ml": float(voxel_counts[value] * image.grid.voxel_ml)}
            for value, name in result.names.items()
        ],
        path,
        title=_REPORT_TITLE,
        curves=None,
        notes=[note for note in result.notes if note not in warnings],
        warnings=warnings,
    )
