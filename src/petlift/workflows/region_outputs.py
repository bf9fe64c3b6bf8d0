"""The files that `regions` writes for one scan."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.evaluation.region_table import (
    RegionSelection,
    Row,
    compute_region_rows,
    group_rows_by_region,
    select_curve_column,
)
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.label_names import write_label_names
from petlift.io.tables import write_table
from petlift.registration.forced_alignment import ALIGNMENT_NOT_CHECKED_SUFFIX
from petlift.runtime.errors import ArgumentError
from petlift.workflows.output import ImageOutput
from petlift.workflows.region_frames import PreparedScan
from petlift.workflows.report_files import read_report_header

_REPORT_TITLE = "Regional PET statistics"
_FORCED_WARNING = "The alignment of the labels was not checked (`force=True`). Check the outlines."


@dataclass(frozen=True, kw_only=True)
class RegionOutputs:
    """The output paths. None stands for a file that is not written."""

    table_path: Path | None
    labels_path: Path | None
    tacs_path: Path | None
    report_path: Path | None
    is_segmented: bool
    """Whether the labels come from `segment`. Their names are then written beside them."""
    overwrite: bool

    @classmethod
    def from_arguments(
        cls,
        output: StrPath | None,
        labels_output: StrPath | None,
        tacs_output: StrPath | None,
        report: bool | StrPath,
        *,
        is_segmented: bool,
        overwrite: bool,
    ) -> "RegionOutputs":
        """Resolve these arguments of `regions`. An earlier report is replaced too, or it would be stale."""
        table_path = None if output is None else Path(output)
        if report is True and table_path is None:
            raise ArgumentError("`report=True` requires `output`, because the report is written beside it.")
        report_path = None if isinstance(report, bool) else Path(report)
        if table_path and table_path.name and not report_path:
            default_path = table_path.with_suffix(".html")
            report_path = default_path if report or (overwrite and is_region_report(default_path)) else None
        return cls(
            table_path=table_path,
            labels_path=None if labels_output is None else Path(labels_output),
            tacs_path=None if tacs_output is None else Path(tacs_output),
            report_path=report_path,
            is_segmented=is_segmented,
            overwrite=overwrite,
        )

    @property
    def names_path(self) -> Path | None:
        return ImageOutput(path=self.labels_path).label_names_path if self.labels_path and self.is_segmented else None

    @property
    def file_paths(self) -> list[Path]:
        """The outputs that are not images."""
        return [path for path in (self.table_path, self.tacs_path, self.report_path, self.names_path) if path]

    def check_writable(self) -> None:
        """Raise the errors that writing would raise because of a path, before any computation."""
        check_suffix(self.table_path, ".csv", "`output`")
        check_suffix(self.tacs_path, ".tsv", "`tacs_output`")
        check_suffix(self.report_path, ".html", "`report`")
        check_output_files(*self.file_paths, overwrite=self.overwrite)
        if self.labels_path:
            ImageOutput(path=self.labels_path, overwrite=self.overwrite).check_writable()

    def write_files(
        self,
        selection: RegionSelection,
        scan: PreparedScan,
        labels: Volume,
        rows: Sequence[Row],
        *,
        notes: Sequence[str],
        warnings: Sequence[str],
        is_forced: bool,
    ) -> list[str]:
        """Write every output, or none after an error, and return notes on them. `labels` are on the scan's grid."""
        frame_rows, output_notes = rows, []
        if scan.window_bounds_s and (self.tacs_path or self.report_path):
            frame_rows = compute_region_rows(selection, (scan.frames, labels))
        with ExitStack() as stack:

            def stage_path(path: Path) -> Path:
                return stack.enter_context(stage_files(path.parent)) / path.name

            if self.table_path:
                write_table(rows, stage_path(self.table_path))
            if self.tacs_path:
                output_notes.append(_write_curves(frame_rows, scan.frames, stage_path(self.tacs_path)))
            if self.report_path:
                from petlift.reports.region_curves import plot_region_curves
                from petlift.reports.region_report import write_region_report

                write_region_report(
                    selection,
                    (scan.image, labels),
                    rows,
                    stage_path(self.report_path),
                    title=_REPORT_TITLE,
                    curves=plot_region_curves(frame_rows, scan.displacements_mm, scan.frames, scan.window_bounds_s),
                    notes=notes,
                    warnings=[*warnings, *([_FORCED_WARNING] if is_forced else [])],
                )
            if self.names_path:
                write_label_names(selection.label_names, stage_path(self.names_path))
            if self.labels_path:
                description = "Regions on the scan's grid" + (ALIGNMENT_NOT_CHECKED_SUFFIX if is_forced else "")
                labels_writer = ImageOutput(path=self.labels_path, overwrite=self.overwrite)
                labels_writer.write_volume(labels, title="", description=description)
        return output_notes


def check_suffix(path: Path | None, suffix: str, parameter: str) -> None:
    if path and not path.name.lower().endswith(suffix):
        raise ArgumentError(f"{parameter} must be named *{suffix}, got {path}.")


def is_region_report(path: Path) -> bool:
    return bool(read_report_header(path, _REPORT_TITLE))


def _write_curves(frame_rows: Sequence[Row], frames: Volume, path: Path) -> str:
    """Write the time-activity curves, and return a note on their unit, which the file cannot state."""
    from petlift.io.time_activity_curves import TimeActivityCurve, write_time_activity_curves
    from petlift.transforms.time_window import get_frame_bounds_s

    column = select_curve_column(frame_rows[0])
    curves = [
        TimeActivityCurve(region_rows[0]["label"], region_rows[0]["name"], [row[column] for row in region_rows])
        for region_rows in group_rows_by_region(frame_rows, frames.frame_count)
    ]
    write_time_activity_curves(curves, *get_frame_bounds_s(frames, "time-activity curves"), path)
    is_uncorrected = frames.acquisition.decay_correction == "NONE" and column != "mean_suv"
    return f"The time-activity curves hold {column}{', with no decay correction' if is_uncorrected else ''}."
