"""ROI statistics in every unit that a scan's metadata allows, and their differences from a reference scan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petlift.core.arrays import Array, Mask
from petlift.core.suv import compute_bq_per_ml_factors, compute_suv_factors
from petlift.core.volume import Volume
from petlift.metrics.regions import (
    ROI_STATISTIC_NAMES,
    append_union_statistics,
    compute_roi_statistics,
    find_truncated_rois,
)
from petlift.runtime.errors import DataError, MetadataError, PetliftError

if TYPE_CHECKING:
    from petlift.segmentation.composites import Composite

Row = dict[str, Any]
LabeledScan = tuple[Volume, Volume]
"""A scan, and labels on its grid."""

_MAX_LABEL_COUNT = 10_000
_MAX_LISTED_NAME_COUNT = 8


@dataclass(frozen=True)
class RegionSelection:
    """The regions of a table: each label, and then each composite."""

    label_values: Array
    label_names: Mapping[int, str]
    composites: Sequence["Composite"] = ()
    suvr_reference: "Composite | None" = None
    notes: Sequence[str] = ()

    @classmethod
    def from_labels(
        cls,
        label_images: Sequence[Volume],
        label_names: Mapping[int, str],
        suvr_region: Sequence[int | str],
        composites: Sequence[str],
    ) -> "RegionSelection":
        """Select every non-zero label of `label_images`. The other arguments are as in `petlift.regions`."""
        label_values = np.setdiff1d(np.concatenate([np.unique(volume.array) for volume in label_images]), [0])
        if len(label_values) > _MAX_LABEL_COUNT:
            raise DataError(
                f"The labels have {len(label_values):,} distinct values, and the limit is {_MAX_LABEL_COUNT:,}. "
                "Check that they are a label image."
            )
        return cls.from_label_values(label_values, label_names, suvr_region, composites)

    @classmethod
    def from_label_values(
        cls,
        label_values: Array,
        label_names: Mapping[int, str],
        suvr_region: Sequence[int | str],
        composites: Sequence[str],
    ) -> "RegionSelection":
        """Select the sorted, non-zero `label_values`."""
        if not (suvr_region or composites):
            return cls(label_values, label_names)
        from petlift.segmentation.composites import resolve_composites, resolve_suvr_reference
        from petlift.segmentation.label_catalog import LabelCatalog

        catalog = LabelCatalog(label_values.tolist(), label_names)
        suvr_reference = resolve_suvr_reference(catalog, suvr_region) if suvr_region else None
        resolved_composites, notes = resolve_composites(catalog, composites)
        return cls(label_values, label_names, resolved_composites, suvr_reference, notes)

    def get_member_mask(self, composite: "Composite") -> Mask:
        """Return whether each of `label_values` is part of `composite`."""
        return np.isin(self.label_values, list(composite.label_values))

    def describe_suvr_reference(self) -> str:
        if self.suvr_reference is None:
            return "No SUVR: pass `suvr_region`."
        values = sorted(self.suvr_reference.label_values)
        names = self.label_names if len(values) <= _MAX_LISTED_NAME_COUNT else {}
        labels_text = ", ".join(f"{value} ({names[value]})" if value in names else str(value) for value in values)
        return f"The SUVR reference region has the label(s) {labels_text}."


def compute_region_rows(regions: RegionSelection, scan: LabeledScan, reference: LabeledScan | None = None) -> list[Row]:
    """Return a row, by column name, for each of `regions` and each frame of `scan`. The frame varies fastest."""
    image = scan[0]
    voxel_counts, statistics_by_unit = _compute_statistics_by_unit(regions, *scan)
    columns = {
        f"{statistic_name}_{unit}": statistics[..., index]
        for unit, statistics in statistics_by_unit.items()
        for index, statistic_name in enumerate(ROI_STATISTIC_NAMES)
    }
    counted_scans = [(scan, voxel_counts)]
    if reference:
        reference_voxel_counts, reference_columns = _compute_reference_columns(
            regions, image, statistics_by_unit, reference
        )
        columns |= reference_columns
        counted_scans.append((reference, reference_voxel_counts))
    incomplete_values = _find_incomplete_labels(regions, counted_scans)
    frame_columns, voxel_ml = _build_frame_columns(image), image.grid.voxel_ml
    region_entries: list[tuple[int | None, str, Composite | None]] = [
        *((value, regions.label_names.get(value, ""), None) for value in regions.label_values.tolist()),
        *((None, composite.name, composite) for composite in regions.composites),
    ]
    return [
        {"label": label_value, "name": name}
        | frame_columns[frame_index]
        | {
            "voxels": int(voxel_counts[frame_index, region_index]),
            "volume_ml": float(voxel_counts[frame_index, region_index] * voxel_ml),
        }
        | {column: float(values[frame_index, region_index]) for column, values in columns.items()}
        | (_build_member_columns("composite", composite, frame_values) if regions.composites else {})
        | (_build_member_columns("suvr", regions.suvr_reference, frame_values) if regions.suvr_reference else {})
        for region_index, (label_value, name, composite) in enumerate(region_entries)
        for frame_index, frame_values in enumerate(incomplete_values)
    ]


def list_incomplete_region_warnings(rows: Sequence[Row]) -> list[str]:
    """Return a sentence on the SUVR reference region and one on the composites, if `rows` mark them as incomplete."""
    warnings = []
    if any(row.get("suvr_incomplete_labels") for row in rows):
        warnings.append(
            "The SUVR reference region is incomplete: the labels in the column suvr_incomplete_labels are missing from "
            "it, reach the edge of the image, or contain NaN voxels."
        )
    if names := dict.fromkeys(str(row["name"]) for row in rows if row.get("composite_incomplete_labels")):
        warnings.append(
            f"Incomplete composites: {', '.join(names)}. The labels in the column composite_incomplete_labels are "
            "outside the image, reach its edge, or contain NaN voxels."
        )
    return warnings


def group_rows_by_region(rows: Sequence[Row], frame_count: int) -> list[Sequence[Row]]:
    return [rows[start : start + frame_count] for start in range(0, len(rows), frame_count)]


def select_curve_column(row: Row) -> str:
    """Return the column of `row` that time-activity curves show: the mean in Bq/mL if it exists."""
    return next(column for column in ("mean_bq_per_ml", "mean_suv", "mean_value") if column in row)


def _build_frame_columns(image: Volume) -> list[Row]:
    if not image.is_dynamic:
        return [{}]
    starts_s, durations_s = image.acquisition.frame_starts_s or (), image.acquisition.frame_durations_s or ()
    columns: dict[str, Sequence[object]] = {"frame": range(1, image.frame_count + 1)}
    if len(starts_s) == image.frame_count:
        columns["frame_start_s"] = starts_s
        if len(durations_s) == image.frame_count:
            columns["frame_end_s"] = np.add(starts_s, durations_s).tolist()
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _build_member_columns(prefix: str, composite: "Composite | None", incomplete_values: set[int]) -> Row:
    member_values = composite.label_values if composite else frozenset()
    flagged_values = (member_values & incomplete_values) | composite.omitted_values if composite else frozenset()
    # A spreadsheet would read values that are separated by a comma or a space as one number.
    return {
        f"{prefix}_labels": "+".join(map(str, sorted(member_values))),
        f"{prefix}_incomplete_labels": "+".join(map(str, sorted(flagged_values))),
    }


def _find_incomplete_labels(
    regions: RegionSelection, counted_scans: Sequence[tuple[LabeledScan, Array]]
) -> list[set[int]]:
    """Return, for each frame, the labels that are truncated or empty in any scan. Each scan has its voxel counts."""
    is_incomplete = np.zeros((len(counted_scans[0][1]), len(regions.label_values)), bool)
    for scan, voxel_counts in counted_scans if regions.composites or regions.suvr_reference else ():
        is_incomplete |= find_truncated_rois(*scan, regions.label_values)
        is_incomplete |= voxel_counts[:, : len(regions.label_values)] == 0
    return [set(regions.label_values[frame_mask].tolist()) for frame_mask in is_incomplete]


def _compute_reference_columns(
    regions: RegionSelection, image: Volume, statistics_by_unit: Mapping[str, Array], reference: LabeledScan
) -> tuple[Array, dict[str, Array]]:
    """Return the voxel counts of `reference`, and its statistics and the differences in each unit that both have."""
    reference_image = reference[0]
    if reference_image.frame_count != image.frame_count:
        raise DataError(
            f"The scan has {image.frame_count} frame(s) and `reference` has {reference_image.frame_count}. "
            "They must have the same number."
        )
    voxel_counts, reference_statistics_by_unit = _compute_statistics_by_unit(regions, *reference)
    common_units = [
        unit
        for unit in statistics_by_unit
        if unit in reference_statistics_by_unit and (unit != "value" or image.unit == reference_image.unit)
    ]
    if not common_units:
        raise MetadataError(
            f"The scan ({image.unit}) and `reference` ({reference_image.unit}) have no unit in common. "
            "Pass `suvr_region` to compare their SUVR."
        )
    columns = {}
    for unit in common_units:
        for index, statistic_name in enumerate(ROI_STATISTIC_NAMES):
            reference_values = reference_statistics_by_unit[unit][..., index]
            differences = statistics_by_unit[unit][..., index] - reference_values
            denominators = np.where(reference_values, np.abs(reference_values), np.nan)
            columns[f"{statistic_name}_{unit}_reference"] = reference_values
            columns[f"{statistic_name}_{unit}_difference"] = differences
            columns[f"{statistic_name}_{unit}_difference_percent"] = 100 * differences / denominators
    return voxel_counts, columns


def _compute_statistics_by_unit(
    regions: RegionSelection, scan: Volume, labels: Volume
) -> tuple[Array, dict[str, Array]]:
    """Return the voxel counts, (frame, region), and the statistics, (frame, region, statistic), by unit.

    If the scan converts to neither Bq/mL nor SUV, the statistics of its stored values have the key "value".
    """
    if "slices" in scan.acquisition.doubts:
        raise MetadataError(f"Cannot compute ROI statistics: {scan.acquisition.doubts.get('slices')}.")
    label_voxel_counts, label_statistics = compute_roi_statistics(scan, labels, regions.label_values)
    composite_masks = [regions.get_member_mask(composite) for composite in regions.composites]
    voxel_counts, raw_statistics = append_union_statistics(label_voxel_counts, label_statistics, composite_masks)
    statistics_by_unit = {}
    for unit, compute_factors in (("bq_per_ml", compute_bq_per_ml_factors), ("suv", compute_suv_factors)):
        with suppress(PetliftError):
            frame_factors = compute_factors(scan.unit, scan.acquisition, scan.frame_count)
            statistics_by_unit[unit] = raw_statistics * frame_factors[:, None, None]
    statistics_by_unit = statistics_by_unit or {"value": raw_statistics}
    if regions.suvr_reference:
        if scan.acquisition.attenuation_corrected is False:
            raise DataError(
                "No SUVR: the scan is not attenuation-corrected. Use a corrected one, or omit `suvr_region`."
            )
        weights = label_voxel_counts * regions.get_member_mask(regions.suvr_reference)
        if not weights.any():
            raise DataError("No SUVR: `suvr_region` has no valid voxel in the scan. Select another region.")
        reference_means = np.nansum(label_statistics[..., 0] * weights, axis=1) / np.maximum(weights.sum(axis=1), 1)
        denominators = np.where(reference_means > 0, reference_means, np.nan)
        statistics_by_unit["suvr"] = raw_statistics / denominators[:, None, None]
    return voxel_counts, statistics_by_unit
