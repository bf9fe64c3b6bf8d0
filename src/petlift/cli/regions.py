"""`petlift regions`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import petlift
from petlift.cli.fact_options import add_fact_options
from petlift.cli.options import Overwrite, Series
from petlift.cli.outcomes import finish_batch
from petlift.cli.parsers import parse_duration_s
from petlift.cli.progress import display_progress
from petlift.runtime.errors import ArgumentError


@add_fact_options
def run_regions(
    image: Annotated[Path, Argument(help="An image file, a DICOM directory or zip, or a cohort.")],
    output: Annotated[Path, Option("--output", "-o", help="The ROI table: *.csv.")],
    labels: Annotated[
        Path | None,
        Option(help="A label image, aligned with --t1 if given, otherwise with the scan. [default: segment]"),
    ] = None,
    t1: Annotated[
        Path | None, Option(help="The subject's T1, to which the scan is registered. It is segmented by default.")
    ] = None,
    atlases: Annotated[
        list[Path] | None,
        Option("--atlas", metavar="T1 LABELS", help="Propagate the labels of this atlas. Repeat to fuse several."),
    ] = None,
    names: Annotated[
        Path | None, Option(help="A table of label numbers and names. [default: the one next to --labels]")
    ] = None,
    suvr_region: Annotated[
        list[str] | None,
        Option(
            help="The SUVR reference region: label numbers (7,8), part of a name (cerebel), or whole-cerebellum, "
            "cerebellar-cortex, brain-stem, pons, cerebral-white-matter or whole-brain. "
            "[default: cerebellar-cortex, if the brain is segmented]"
        ),
    ] = None,
    composites: Annotated[
        list[str] | None,
        Option(
            "--composite",
            help="Add a union of labels: a built-in one (temporal_meta), both sides of a structure (hippocampus), "
            "NAME=PART,PART, or the set bilateral or dementia. Repeat for several.",
        ),
    ] = None,
    window_s: Annotated[
        str | None, Option("--window", metavar="START-END", help="Average the frames over this time, such as 50m-70m.")
    ] = None,
    window_origin: Annotated[
        str, Option(help="The time from which --window counts: injection, or scan for the start of the first frame.")
    ] = "injection",
    realign: Annotated[
        bool, Option("--realign/--no-realign", help="Measure and correct the head motion between frames.")
    ] = True,
    reference: Annotated[Path | None, Option(help="A reference scan. The table gains the differences from it.")] = None,
    series: Series = None,
    t1_series: Annotated[str | None, Option(help="The DICOM series of --t1.")] = None,
    reference_series: Annotated[str | None, Option(help="The DICOM series of --reference.")] = None,
    register: Annotated[
        bool,
        Option("--register", help="Register whole-brain labels to the scan, and correct the motion of --reference."),
    ] = False,
    affine: Annotated[
        bool, Option("--affine", help="Use affine instead of rigid registration, as for a template.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Skip the checks of the labels' alignment and of the segmentation.")
    ] = False,
    labels_output: Annotated[
        Path | None,
        Option("--labels-out", help="Write the labels on the scan's grid, for review. A directory for a cohort."),
    ] = None,
    tacs_output: Annotated[
        Path | None,
        Option("--tacs-out", help="Write time-activity curves as PETPrep does: *.tsv, or a directory for a cohort."),
    ] = None,
    report: Annotated[
        bool, Option("--report", help="Also write an HTML report with the outlines, the table and the curves.")
    ] = False,
    batch: Annotated[
        bool | None, Option("--batch/--single", help="Whether the input is a cohort. [default: detected]")
    ] = None,
    column: Annotated[
        str | None,
        Option(help="For a cohort, the PET column to measure, such as full_dose. [default: low_dose, else full_dose]"),
    ] = None,
    bids_labels: Annotated[
        str, Option(metavar="TEXT", help="For a BIDS cohort, the *_dseg image whose path contains this: seg-gtm.")
    ] = "",
    overwrite: Overwrite = False,
    *,
    facts: "petlift.Facts",
) -> None:
    """Tabulate mean, maximum and peak Bq/mL, SUV and SUVR by ROI, for a scan or a cohort.

    Without --labels or --atlas, it segments the brain in --t1, or else in the scan. A cohort is a CSV manifest, a BIDS
    data set, or a directory of subjects. It gives one table; if any of its cases fails, the exit code is 1.
    """
    atlas_paths = atlases or []
    if len(atlas_paths) == 1 and labels:
        atlas_paths, labels = [*atlas_paths, labels], None
    if len(atlas_paths) % 2 != 0:
        raise ArgumentError(
            f"Each `atlases` takes two images, a T1 and then its labels, got {len(atlas_paths)} in all."
        )
    options: dict[str, Any] = {
        "labels": labels,
        "atlases": list(zip(atlas_paths[::2], atlas_paths[1::2], strict=True)),
        "names": names,
        "suvr_region": [part for text in suvr_region or () for part in text.split(",")],
        "composites": [entry for text in composites or () for entry in ([text] if "=" in text else text.split(","))],
        "window_s": None if window_s is None else _parse_window_s(window_s),
        "window_origin": window_origin.lower(),
        "realign": realign,
        "series": series,
        "t1_series": t1_series,
        "facts": facts,
        "register": register,
        "affine": affine,
        "force": force,
        "labels_output": labels_output,
        "tacs_output": tacs_output,
        "report": report,
        "overwrite": overwrite,
    }
    if _is_cohort_input(image, has_scan_options=bool(labels or t1)) if batch is None else batch:
        if t1 or reference or reference_series:
            raise ArgumentError("`t1`, `reference` and `reference_series` belong to one scan. Omit them for a cohort.")
        with display_progress() as progress:
            cohort_table = petlift.regions_cohort(
                image, output, column=column, bids_labels=bids_labels, progress=progress, **options
            )
        print(*cohort_table.notes, sep="\n", end="\n" if cohort_table.notes else "")
        print(f"Wrote {output}: {len(cohort_table.rows)} rows" if cohort_table.rows else f"Did not write {output}.")
        finish_batch(cohort_table.outcomes, cohort_table.summary_path or output)
    if column or bids_labels:
        raise ArgumentError("`column` and `bids_labels` apply only to a cohort. Omit them, or pass `batch=True`.")
    with display_progress() as progress:
        table = petlift.regions(
            image, output, t1=t1, reference=reference, reference_series=reference_series, progress=progress, **options
        )
    print(*table.notes, f"Wrote {output}: {len(table.rows)} rows", sep="\n")


def _is_cohort_input(path: Path, *, has_scan_options: bool) -> bool:
    """Return whether `path` is a cohort. With one scan's labels or T1, a directory without an index is an export."""
    from petlift.io.bids_paths import is_bids_dataset
    from petlift.io.formats import detect_image_format

    if detect_image_format(path) != "dicom":
        return False
    from petlift.datasets.cohorts import is_cohort
    from petlift.datasets.manifest import MANIFEST_FILENAME

    if has_scan_options and path.is_dir():
        return (path / MANIFEST_FILENAME).is_file() or is_bids_dataset(path)
    return is_cohort(path)


def _parse_window_s(text: str) -> tuple[float, float]:
    """Parse `50m-70m`, or `50-70m`, whose start takes the unit of its end."""
    bounds = re.split(r"[-,\N{EN DASH}]", text.replace(" ", ""))
    if len(bounds) != 2:
        raise BadParameter(f"expected a start and an end, such as 50m-70m, got {text!r}.", param_hint="--window")
    start_text, end_text = bounds
    if start_text[-1:].isdigit() and (end_match := re.fullmatch(r"[\d.]+([a-zA-Z]+)", end_text)):
        start_text += end_match[1]
    try:
        return parse_duration_s(start_text), parse_duration_s(end_text)
    except BadParameter as error:
        raise BadParameter(error.message, param_hint="--window") from None
