"""`petlift regions`: a table of ROI statistics."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.paths import StrPath
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.denoising.inputs import check_pet
from petlift.evaluation.region_table import RegionSelection, compute_region_rows, list_incomplete_region_warnings
from petlift.io.image_input import ImageInput, check_same_patient
from petlift.io.images import load_volume
from petlift.io.label_names import find_label_table, read_label_names
from petlift.io.labels import read_labels
from petlift.io.protected_inputs import ProtectedInputs
from petlift.registration.forced_alignment import ALIGNMENT_NOT_CHECKED
from petlift.runtime.errors import ArgumentError, DataError
from petlift.runtime.messages import format_message
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.segmentation.classes import SEGMENTATION_LABEL_NAMES
from petlift.segmentation.label_transfer import LabelAligner, segment_with_atlases
from petlift.workflows.region_frames import create_time_window, prepare_frames
from petlift.workflows.region_outputs import RegionOutputs

if TYPE_CHECKING:
    from petlift.transforms.time_window import WindowOrigin

logger = logging.getLogger(__name__)

ImageSource = Volume | StrPath


@dataclass(frozen=True)
class RegionTable:
    """The result of `regions`.

    Attributes:
        rows: One dictionary for each region and frame, with the CSV file's column names as keys.
        labels: The labels on the scan's grid.
        notes: The SUV conversion that was applied, the offsets and motion that were corrected, the labels of the SUVR
            reference region, any incomplete region, and the reason for any absent column.
    """

    rows: list[dict[str, object]]
    labels: Volume
    notes: list[str]


def regions(
    image: ImageSource,
    output: StrPath | None = None,
    *,
    labels: ImageSource | None = None,
    t1: ImageSource | None = None,
    atlases: Sequence[tuple[ImageSource, ImageSource]] = (),
    names: StrPath | None = None,
    suvr_region: Sequence[int | str] = (),
    composites: Sequence[str] = (),
    window_s: tuple[float, float] | None = None,
    window_origin: "WindowOrigin" = "injection",
    realign: bool = True,
    reference: ImageSource | None = None,
    series: str | None = None,
    t1_series: str | None = None,
    reference_series: str | None = None,
    facts: Facts = NO_FACTS,
    register: bool = False,
    affine: bool = False,
    force: bool = False,
    labels_output: StrPath | None = None,
    tacs_output: StrPath | None = None,
    report: bool | StrPath = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> RegionTable:
    """Compute the mean, maximum and peak of each region, in Bq/mL, SUV and SUVR as far as the metadata allows.

    Each voxel of the scan takes the label at its centre. Only the frames in which the head moved are resampled.
    Without `labels` and `atlases`, the labels come from `segment`: of `t1` if that is given, and otherwise of the scan.

    Args:
        image: The PET scan.
        output: The CSV file to write, if any.
        labels: An integer image, in the coordinates of `t1` if that is given, and otherwise in the scan's.
        t1: The subject's T1, which is registered to the scan.
        atlases: Pairs of a T1 image and its labels, which are fused to segment `t1`. An alternative to `labels`.
        names: A table of label values and names. By default, the table beside the label image.
        suvr_region: The labels whose joint mean has an SUVR of 1, by value, by a substring of their names, or as a
            built-in composite such as `whole_cerebellum`. For labels from `segment`, the default is the cerebellar
            cortex, if the scan is attenuation-corrected and shows at least 70% of it.
        composites: Unions of labels that get rows of their own. An entry is a built-in composite, a structure whose
            two sides are merged, `name=part,part`, or one of the sets `bilateral` and `dementia`.
        window_s: The start and the end of a time window. The table then describes the mean of the frames over it.
        window_origin: The time from which `window_s` counts: `injection`, or `scan` for the start of the first frame.
        realign: Measure the head motion between the frames of a dynamic scan, and correct it.
        reference: A second scan of the subject. The table then includes the differences from it.
        series: The DICOM series of `image`.
        t1_series: The DICOM series of `t1`.
        reference_series: The DICOM series of `reference`.
        facts: Values that complete or override the scan's header. Weight, height and sex also apply to `reference`.
        register: Register whole-brain labels to the scan, or to `t1` if that is given, and correct for head motion in
            `reference`. Otherwise a misalignment is an error.
        affine: Let the registrations scale and shear, as in Wang et al. 2018. A template needs this.
        force: Skip the alignment checks of the labels and of `reference`, and the checks of the segmentation, and
            record that in the table.
        labels_output: The path to which the labels on the scan's grid are written, for inspection.
        tacs_output: A TSV file for the mean of each region in each frame, in the layout of PETPrep's tables.
        report: Also write an HTML report: beside `output` if True, or else at this path.
        overwrite: Replace existing outputs.
        progress: Called during the motion estimation, and at the start of each atlas.

    Returns:
        The table's rows, the labels on the scan's grid, and notes on the conversions and corrections.

    Raises:
        ArgumentError: The options are incompatible, or an entry of `suvr_region` matches no label.
        AlignmentError: The labels or `reference` are misaligned with the scan, or a registration failed.
        DataError: An image has the wrong modality or content, it cannot be segmented, a composite lacks a part, or the
            frames do not cover `window_s`.
        FileReadError: An input cannot be read.
        MetadataError: `window_s` or `tacs_output` needs a time or a decay correction that the scan does not state.
        OutputError: An output exists and `overwrite` is False, or it would replace an input.
    """
    is_segmented = labels is None and not atlases
    check_label_options(labels, atlases, register=register, force=force)
    if atlases and t1 is None:
        raise ArgumentError("`atlases` needs the subject's T1 as the registration target. Pass `t1`.")
    window = create_time_window(window_s, window_origin)
    label_sources = [atlas_labels for _, atlas_labels in atlases] if labels is None else [labels]
    names = names or find_default_names(labels, atlases)
    inputs = {
        "the scan": ImageInput(image, Modality.PET, series),
        "`t1`": ImageInput(t1, Modality.MR, t1_series),
        "`reference`": ImageInput(reference, Modality.PET, reference_series),
    }
    outputs = RegionOutputs.from_arguments(
        output, labels_output, tacs_output, report, is_segmented=is_segmented, overwrite=overwrite
    )
    ProtectedInputs(
        images=[*inputs.values(), labels, *(source for atlas in atlases for source in atlas)], files=[names]
    ).check_outputs(images=[outputs.labels_path], files=outputs.file_paths)
    outputs.check_writable()

    scans = {"The scan": load_volume(image, Modality.PET, series, facts)}
    if reference is not None:
        body_facts = Facts(weight_kg=facts.weight_kg, height_cm=facts.height_cm, sex=facts.sex)
        scans["The reference"] = load_volume(reference, Modality.PET, reference_series, body_facts)
    for scan_name, volume in scans.items():
        check_pet(volume, scan_name)
    t1_image = None if t1 is None else _read_t1(t1, t1_series, "`t1`")
    check_same_patient(inputs)
    label_images = [read_labels(source) for source in label_sources]
    selection = select_regions(label_images, names, suvr_region, composites)
    logger.info("Measuring %d region(s) in %d scan(s)", len(selection.label_values), len(scans))

    scan = prepare_frames(scans["The scan"], "The scan", realign=realign, window=window, progress=progress)
    prepared_scans = [scan]
    if reference_scan := scans.get("The reference"):
        reference_window = window if reference_scan.is_dynamic else None
        prepared_scans.append(
            prepare_frames(reference_scan, "The reference", realign=realign, window=reference_window, progress=progress)
        )

    subject = None
    if is_segmented:
        from petlift.workflows.region_segmentation import segment_subject  # It loads PyTorch.

        subject = segment_subject(scan.frames, t1_image, force=force)
        subject_labels = subject.labels
    elif atlases and t1_image:
        atlas_t1_images = [_read_t1(source, None, "The first image of an atlas") for source, _ in atlases]
        atlas_pairs = list(zip(atlas_t1_images, label_images, strict=True))
        subject_labels = segment_with_atlases(t1_image, atlas_pairs, force=force, progress=progress)
    else:
        subject_labels = label_images[0]
    aligner = LabelAligner(
        labels=subject_labels, t1=t1_image, register=register, affine=affine, force=force, is_derived=labels is None
    )
    aligner.align_with_t1()
    resampled_labels = aligner.resample_labels(*(prepared_scan.frames for prepared_scan in prepared_scans))
    labeled_scans = list(zip((prepared_scan.image for prepared_scan in prepared_scans), resampled_labels, strict=True))
    if subject and not suvr_region:
        selection = select_regions(label_images, names, subject.select_default_suvr_region(labeled_scans), composites)
    rows = scan.add_columns(compute_region_rows(selection, *labeled_scans))
    if segmentation := subject and subject.segmentation:
        rows = [row | {"segmentation_confidence": round(segmentation.prediction.confidence, 3)} for row in rows]
    if force:
        rows = [row | {"alignment": ALIGNMENT_NOT_CHECKED} for row in rows]

    notes = [
        *(note for prepared_scan in prepared_scans for note in prepared_scan.notes),
        *([segmentation.summary] if segmentation else []),
        *aligner.notes,
        *selection.notes,
        selection.describe_suvr_reference(),
    ]
    warnings = [*(segmentation.warnings if segmentation else []), *list_incomplete_region_warnings(rows)]
    notes += outputs.write_files(
        selection, scan, resampled_labels[0], rows, notes=notes, warnings=warnings, is_forced=force
    )
    return RegionTable(rows, resampled_labels[0], [format_message(note) for note in (*notes, *warnings)])


def check_label_options(labels: object, atlases: Sequence[object], *, register: bool, force: bool) -> None:
    """Raise `ArgumentError` if these arguments of `regions` are incompatible."""
    if labels is not None and atlases:
        raise ArgumentError("Pass only one of `labels` and `atlases`. An atlas is a T1 image and its labels.")
    if register and force:
        raise ArgumentError("`register=True` corrects a misalignment, and `force=True` ignores it. Pass only one.")
    if register and atlases:
        raise ArgumentError("Atlases are always registered. Omit `register=True`.")


def select_regions(
    label_images: Sequence[Volume], names: StrPath | None, suvr_region: Sequence[int | str], composites: Sequence[str]
) -> RegionSelection:
    """Return the regions of `label_images`, or those of `segment` if there are none."""
    label_names, entries = read_label_names(Path(names)) if names else {}, map(to_entries, (suvr_region, composites))
    if label_images:
        return RegionSelection.from_labels(label_images, label_names, *entries)
    label_values = np.array(list(SEGMENTATION_LABEL_NAMES))
    return RegionSelection.from_label_values(label_values, label_names or SEGMENTATION_LABEL_NAMES, *entries)


def find_default_names(labels: ImageSource | None, atlases: Sequence[tuple[ImageSource, ImageSource]]) -> Path | None:
    """Return the label table beside `labels`, or beside the labels of the first atlas."""
    source = atlases[0][1] if atlases else labels
    return None if source is None or isinstance(source, Volume) else find_label_table(Path(source))


def to_entries(argument: Sequence[int | str]) -> list[str]:
    """Return the entries of a list argument. A string is one entry, not a sequence of characters."""
    return [argument] if isinstance(argument, str) else [str(entry) for entry in argument]


def _read_t1(source: ImageSource, series: str | None, image_name: str) -> Volume:
    volume = load_volume(source, Modality.MR, series)
    if volume.modality not in (Modality.MR, Modality.UNKNOWN):
        raise DataError(f"{image_name} must be a T1-weighted MR image, got {volume.modality}.")
    return volume
