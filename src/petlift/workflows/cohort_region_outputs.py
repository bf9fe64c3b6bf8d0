"""The files that `regions` writes for a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from petlift.core.paths import StrPath
from petlift.evaluation.region_table import Row
from petlift.io.atomic import check_output_files, stage_files
from petlift.io.protected_inputs import ProtectedInputs
from petlift.io.tables import write_table
from petlift.runtime.errors import ArgumentError, OutputError
from petlift.workflows.region_outputs import RegionOutputs, check_suffix, is_region_report


@dataclass(frozen=True, kw_only=True)
class CohortOutputs:
    """The table, and the directories of the files of each case. None stands for an output that is not written."""

    table_path: Path | None
    labels_directory: Path | None
    tacs_directory: Path | None
    report: bool
    is_segmented: bool = False
    overwrite: bool

    @classmethod
    def from_arguments(
        cls,
        output: StrPath | None,
        labels_output: StrPath | None,
        tacs_output: StrPath | None,
        *,
        report: bool,
        overwrite: bool,
    ) -> "CohortOutputs":
        """Resolve these arguments of `regions_cohort`."""
        table_path, labels_directory, tacs_directory = (
            None if path is None else Path(path) for path in (output, labels_output, tacs_output)
        )
        check_suffix(table_path, ".csv", "`output`")
        if report and table_path is None:
            raise ArgumentError("`report=True` requires `output`, because the reports are written beside it.")
        for parameter, directory in (("`labels_output`", labels_directory), ("`tacs_output`", tacs_directory)):
            if directory and (directory.is_file() or directory.name.lower().endswith((".nii", ".nii.gz", ".tsv"))):
                raise OutputError(f"For a cohort, {parameter} must be a directory, got the file name {directory}.")
        return cls(
            table_path=table_path,
            labels_directory=labels_directory,
            tacs_directory=tacs_directory,
            report=report,
            overwrite=overwrite,
        )

    @property
    def summary_path(self) -> Path | None:
        return self.table_path and self.table_path.with_name(f"{self.table_path.stem}-summary.csv")

    @property
    def report_directory(self) -> Path | None:
        return self.table_path and self.table_path.with_name(f"{self.table_path.stem}-reports")

    @property
    def directories(self) -> list[Path]:
        return [path for path in (self.labels_directory, self.tacs_directory, self.report_directory) if path]

    def get_case_outputs(self, case_name: str) -> RegionOutputs:
        """Return the files of one case. An earlier report is replaced too, or it would be stale."""
        report_path = self.report_directory and self.report_directory / f"{case_name}.html"
        has_report = self.report or (self.overwrite and report_path and is_region_report(report_path))
        return RegionOutputs(
            table_path=None,
            labels_path=self.labels_directory and self.labels_directory / f"{case_name}_dseg.nii.gz",
            tacs_path=self.tacs_directory and self.tacs_directory / f"{case_name}_tacs.tsv",
            report_path=report_path if has_report else None,
            is_segmented=self.is_segmented,
            overwrite=self.overwrite,
        )

    def check_writable(self, case_names: Sequence[str], *protected_inputs: ProtectedInputs) -> None:
        """Raise the errors that writing would raise because of a path, before any case runs."""
        case_outputs = [self.get_case_outputs(case_name) for case_name in case_names]
        table_paths = [path for path in (self.table_path, self.summary_path) if path]
        for inputs in protected_inputs:
            inputs.check_outputs(
                images=[outputs.labels_path for outputs in case_outputs],
                files=[*table_paths, *(path for outputs in case_outputs for path in outputs.file_paths)],
            )
        check_output_files(*table_paths, overwrite=self.overwrite)
        for outputs in case_outputs:
            outputs.check_writable()

    def write_tables(self, rows: Sequence[Row], summary_rows: Sequence[Row]) -> None:
        """Write the summary, and the table unless it has no rows."""
        if self.table_path and self.summary_path:
            with stage_files(self.table_path.parent) as staging_directory:
                write_table(summary_rows, staging_directory / self.summary_path.name)
                if rows:
                    write_table(rows, staging_directory / self.table_path.name)
