"""`petlift regions` for a cohort: one table of ROI statistics for all its cases."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

from petlift.core.facts import NO_FACTS, Facts
from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.datasets.labeled_scans import LabeledCase, read_labeled_cases
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.evaluation.cohort_regions import list_cohort_notes
from petlift.evaluation.region_table import Row
from petlift.io.formats import detect_image_format
from petlift.io.label_names import read_label_names
from petlift.io.labels import read_labels
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError, DataError
from petlift.runtime.messages import format_message
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.segmentation.composites import parse_composite
from petlift.transforms.time_window import WindowOrigin
from petlift.workflows.batch import build_unique_filenames, run_case
from petlift.workflows.batch_summary import BatchOutcomes
from petlift.workflows.cohort_region_outputs import CohortOutputs
from petlift.workflows.region_frames import create_time_window
from petlift.workflows.regions import (
    ImageSource,
    check_label_options,
    find_default_names,
    regions,
    select_regions,
    to_entries,
)

logger = logging.getLogger(__name__)

_PROTOCOL_FACT_NAMES = ("unit", "half_life_s", "decay_correction", "frame_duration_s")
"""The fields of `Facts` that can be true of every scan in a cohort."""


@dataclass(frozen=True)
class CohortRegionTable:
    """The result of `regions_cohort`.

    Attributes:
        rows: The rows of every case that succeeded, as in `RegionTable`, with the columns `case` and `subject`.
        outcomes: The outcome of each case, with the reason for a failure.
        notes: The number of cases that have no SUV, an incomplete region or motion, and the regions whose labels
            differ between cases.
        summary_path: The table of each case's outcome and notes, or None without `output`.
    """

    rows: list[Row]
    outcomes: BatchOutcomes
    notes: list[str]
    summary_path: Path | None


def regions_cohort(
    cohort: StrPath,
    output: StrPath | None = None,
    *,
    column: str | None = None,
    bids_labels: str = "",
    labels: ImageSource | None = None,
    atlases: Sequence[tuple[ImageSource, ImageSource]] = (),
    names: StrPath | None = None,
    suvr_region: Sequence[int | str] = (),
    composites: Sequence[str] = (),
    window_s: tuple[float, float] | None = None,
    window_origin: WindowOrigin = "injection",
    realign: bool = True,
    series: str | None = None,
    t1_series: str | None = None,
    facts: Facts = NO_FACTS,
    register: bool = False,
    affine: bool = False,
    force: bool = False,
    labels_output: StrPath | None = None,
    tacs_output: StrPath | None = None,
    report: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> CohortRegionTable:
    """Apply `regions` to every case of a cohort, and join the tables. The failure of a case does not stop the others.

    A case's labels are in the coordinates of its T1 if it has one, unless they are on the grid of its scan. If no
    case has labels, they come from `segment`: of each T1 if every case has one, and otherwise of each scan.

    Args:
        cohort: A CSV manifest, a BIDS data set or a directory of subjects.
        output: The CSV file to write, if any. The outcomes are written beside it, as `NAME-summary.csv`.
        column: The PET column to measure. By default it is `low_dose`, or `full_dose` for a case without one, and
            every PET scan of a BIDS data set.
        bids_labels: Selects the `*_dseg` image of a BIDS data set whose path contains this text.
        labels: One label image for all cases, in the coordinates of their scans. By default, each case's own.
        atlases: Pairs of a T1 image and its labels, which are fused to segment each case's T1.
        names: A table of label values and names. By default, the table beside each label image.
        suvr_region: The SUVR reference region, as in `regions`.
        composites: Unions of labels that get rows of their own, as in `regions`.
        window_s: The start and the end of a time window over which each scan is averaged.
        window_origin: The time from which `window_s` counts: `injection` or `scan`.
        realign: Measure and correct the head motion between the frames of each dynamic scan.
        series: Selects the PET series in each DICOM export for which the cohort specifies none.
        t1_series: Selects the T1 series in the same way.
        facts: The unit, half-life, decay correction or frame duration of every scan. A value that belongs to one
            patient, such as the weight or the dose, is rejected.
        register: Register whole-brain labels to the scan or to the T1.
        affine: Let the registrations scale and shear.
        force: Skip the checks of the labels' alignment and of the segmentation, and record that in the table.
        labels_output: A directory for each case's labels on the grid of its scan.
        tacs_output: A directory for each case's time-activity curves.
        report: Also write an HTML report for each case, in the directory `NAME-reports` beside `output`.
        overwrite: Replace existing outputs.
        progress: Called after each case.

    Returns:
        The rows, and the outcome of each case. If every case fails, only the summary is written.

    Raises:
        ArgumentError: The options are incompatible, or `facts` has a value that belongs to one patient.
        FileReadError: The cohort or `names` cannot be read.
        OutputError: An output exists and `overwrite` is False, or it would replace an input.
    """
    _check_shared_facts(facts)
    # An invalid option fails the batch, not each case.
    check_label_options(labels, atlases, register=register, force=force)
    create_time_window(window_s, window_origin)
    for entry in to_entries(composites):
        parse_composite(entry)
    if names := names or find_default_names(labels, atlases):
        read_label_names(Path(names))
    outputs = CohortOutputs.from_arguments(output, labels_output, tacs_output, report=report, overwrite=overwrite)
    labeled_cases = read_labeled_cases(Path(cohort), column, bids_labels, outputs.directories)
    cases = [labeled_case.case for labeled_case in labeled_cases]
    # All cases get their labels by one method, or the method would confound the differences between them.
    is_segmented = labels is None and not (atlases or bids_labels or any(case.has_column("labels") for case in cases))
    is_t1_segmented = bool(atlases) or (is_segmented and all(case.has_column("t1") for case in cases))
    if is_segmented:
        select_regions([], names, suvr_region, composites)
        outputs = replace(outputs, is_segmented=True)
    case_names = build_unique_filenames([_select_scan(labeled_case) for labeled_case in labeled_cases], "pet")
    outputs.check_writable(
        case_names,
        protect_cohorts(
            cohorts=[(cohort, cases)],
            images=[labels, *(source for atlas in atlases for source in atlas)],
        ),
        ProtectedInputs(files=[names, *_list_label_tables(labeled_cases)]),
    )

    tables: dict[str, tuple[list[Row], list[str]]] = {}

    def measure_case(labeled_case: LabeledCase, case_name: str, *_: object) -> bool:
        case = _apply_default_series(labeled_case.case, {labeled_case.column: series, "t1": t1_series})
        scan, case_labels, t1 = case.get_input(labeled_case.column).read_volume(facts), labels, None
        names_path = names
        if is_t1_segmented:
            t1 = case.read_image("t1")
        elif labels is None and not is_segmented:
            case_labels = read_labels(labeled_case.get_labels_path())
            names_path = names or labeled_case.find_names_path()
            t1 = _read_label_t1(case, case_labels, scan)
        case_outputs = outputs.get_case_outputs(case_name)
        table = regions(
            scan,
            labels=case_labels,
            t1=t1,
            atlases=atlases,
            names=names_path,
            suvr_region=suvr_region,
            composites=composites,
            window_s=window_s,
            window_origin=window_origin,
            realign=realign,
            register=register,
            affine=affine,
            force=force,
            labels_output=case_outputs.labels_path,
            tacs_output=case_outputs.tacs_path,
            report=case_outputs.report_path or False,
            overwrite=overwrite,
        )
        tables[case_name] = table.rows, [*table.notes, *(["The scan was registered to the T1."] if t1 else [])]
        return True

    outcomes, rows, summary_rows = BatchOutcomes(), list[Row](), list[Row]()
    progress("Cases", 0, f"0 of {len(case_names)}")
    for case_number, (labeled_case, case_name) in enumerate(zip(labeled_cases, case_names, strict=True), 1):
        case = labeled_case.case
        outcome = run_case(partial(measure_case, labeled_case, case_name), (case, Path(case_name)))
        table_path = outputs.table_path if outcome.status == "done" else None
        outcomes.append(outcome := replace(outcome, output=table_path, problem=format_message(outcome.problem)))
        case_rows, case_notes = tables.get(case_name, ([], []))
        case_columns = {"case": case_name, "subject": case.subject, "group": case.group, "scan": labeled_case.column}
        rows += [case_columns | row for row in case_rows]
        summary_rows.append(
            case_columns | {"status": outcome.status, "problem": outcome.problem, "notes": " ".join(case_notes)}
        )
        logger.info("Case %d of %d: %s", case_number, len(case_names), outcome.status)
        progress("Cases", case_number / len(case_names), f"{case_number} of {len(case_names)}")
    outputs.write_tables(rows, summary_rows)
    return CohortRegionTable(rows, outcomes, list_cohort_notes(rows), outputs.summary_path)


def _check_shared_facts(facts: Facts) -> None:
    patient_fact_names = [
        f"`{field.name}`"
        for field in fields(facts)
        if field.name not in _PROTOCOL_FACT_NAMES and getattr(facts, field.name) is not None
    ]
    if patient_fact_names:
        raise ArgumentError(
            f"{', '.join(patient_fact_names)} would apply one patient's value to every case of the cohort. Store it "
            "in that scan's sidecar with petlift convert, or measure the scan alone."
        )


def _list_label_tables(labeled_cases: Sequence[LabeledCase]) -> list[Path | None]:
    table_paths = []
    for labeled_case in labeled_cases:
        with suppress(DataError, OSError):  # The case reports this error when it runs.
            table_paths.append(labeled_case.find_names_path())
    return table_paths


def _select_scan(labeled_case: LabeledCase) -> Case:
    """Return the case with only its scan, in the column `pet`."""
    scan_path = labeled_case.case.images.get(labeled_case.column)
    return replace(labeled_case.case, images={"pet": scan_path} if scan_path else {})


def _apply_default_series(case: Case, series_by_column: dict[str, str | None]) -> Case:
    default_series = {
        column: series
        for column, series in series_by_column.items()
        if series and column in case.images and detect_image_format(case.images[column]) == "dicom"
    }
    return replace(case, series=default_series | case.series)


def _read_label_t1(case: Case, labels: Volume, scan: Volume) -> Volume | None:
    """Return the T1 in whose coordinates `labels` are, or None if they are in those of `scan`."""
    return case.read_image("t1") if case.has_column("t1") and not labels.grid.has_same_geometry(scan.grid) else None
