"""The differences between the cases of a cohort's ROI table, which a reader of the table could overlook."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from petlift.evaluation.region_table import Row

_ROW_CONDITIONS: dict[str, Callable[[Row], bool]] = {
    "have no SUV": lambda row: "mean_suv" not in row,
    "have an incomplete SUVR reference region": lambda row: bool(row.get("suvr_incomplete_labels")),
    "have an incomplete composite": lambda row: bool(row.get("composite_incomplete_labels")),
    "were corrected for motion between frames": lambda row: row.get("motion_correction") == "applied",
    "have motion that could not be measured": lambda row: row.get("motion_correction") == "not measured",
}


def list_cohort_notes(rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each condition that some cases of `rows` meet."""
    case_count = len({row["case"] for row in rows})
    notes = [
        f"{matching_count} of {case_count} case(s) {description}. The summary has the details."
        for description, is_match in _ROW_CONDITIONS.items()
        if (matching_count := len({row["case"] for row in rows if is_match(row)}))
    ]
    labels_by_region: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if row.get("suvr_labels"):
            labels_by_region["the SUVR reference region"][row["case"]] = row["suvr_labels"]
        if row.get("composite_labels"):
            labels_by_region[row["name"]][row["case"]] = row["composite_labels"]
    if region_names := [
        name
        for name, labels_by_case in labels_by_region.items()
        if len(labels_by_case) < case_count or len(set(labels_by_case.values())) > 1
    ]:
        notes.append(f"These regions do not have the same labels in every case: {', '.join(region_names)}.")
    return notes
