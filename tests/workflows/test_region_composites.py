"""Composite regions and named SUVR reference regions."""

import numpy as np
import pytest

from petlift import ArgumentError, DataError, regions
from petlift.segmentation.composites import resolve_composites, resolve_suvr_reference
from petlift.segmentation.label_catalog import LabelCatalog
from petlift.simulation.labels import BRAIN_LABELS, LABEL_NAMES
from tests.workflows.region_scenes import (
    APARC_VALUES,
    DESIKAN_PARCELS,
    FREESURFER_NAMES,
    create_box_labels,
    create_box_scan,
    write_freesurfer_names,
)

APARC = LabelCatalog(APARC_VALUES, FREESURFER_NAMES)
SIMULATOR = LabelCatalog(sorted(LABEL_NAMES)[1:], LABEL_NAMES)


def create_aparc_catalog(*, removed_names=(), added_names=()):
    return LabelCatalog(sorted({*APARC_VALUES, *added_names} - {*removed_names}), FREESURFER_NAMES)


def resolve_values(catalog, *entries):
    return {composite.name: set(composite.label_values) for composite in resolve_composites(catalog, entries)[0]}


def expand_parcels(*indices):
    return {offset + index for offset in (1000, 2000) for index in indices}


@pytest.mark.parametrize("seed", range(3))
def test_regions_composite_equals_merged_label(seed):
    generator, labels = np.random.default_rng(seed), create_box_labels()
    array = generator.gamma(2, 1000, (*labels.array.shape, 2))
    array[generator.random(array.shape) < 0.05] = np.nan
    scan, parts = create_box_scan().with_array(array), generator.choice([8, 17, 47, 53], 3, replace=False)
    options = {"suvr_region": [8], "realign": False}
    composite_rows = regions(scan, labels=labels, composites=[f"union={','.join(map(str, parts))}"], **options).rows[
        -2:
    ]
    options["suvr_region"] = []
    merged_rows = regions(scan, labels=labels.with_array(np.isin(labels.array, parts).astype(int)), **options).rows
    for column in ("voxels", "volume_ml", "mean_suv", "max_suv", "peak_bq_per_ml"):
        assert [row[column] for row in composite_rows] == pytest.approx([row[column] for row in merged_rows])


def test_regions_weights_sides_by_volume_and_records_labels(tmp_path):
    options = {"labels": create_box_labels(), "names": write_freesurfer_names(tmp_path / "names.csv")}
    table = regions(create_box_scan(), composites="hippocampus", suvr_region="cerebellar-cortex", **options)
    row = table.rows[-1]
    assert (row["label"], row["name"], row["mean_suvr"]) == (None, "hippocampus", pytest.approx(2))
    assert (row["composite_labels"], row["suvr_labels"]) == ("17+53", "8+47")
    assert (row["composite_incomplete_labels"], row["suvr_incomplete_labels"]) == ("", "")
    assert "8 (Left-Cerebellum-Cortex), 47 (Right-Cerebellum-Cortex)" in table.notes[-1]
    plain_rows = regions(create_box_scan(), suvr_region=[8, 47], **options).rows
    assert all(plain_row.items() <= row.items() for plain_row, row in zip(plain_rows, table.rows[:-1], strict=True))


def test_regions_compares_composites_with_reference_scan():
    reference = create_box_scan({17: 6000, 53: 12_000})
    table = regions(
        create_box_scan(), labels=create_box_labels(), composites=["a=17,53"], reference=reference, force=True
    )
    assert table.rows[-1]["mean_suv_difference_percent"] == pytest.approx(-50)


@pytest.mark.parametrize("defect", ["nan", "cut", "outside"])
def test_regions_marks_composite_and_reference_that_scan_covers_partly(defect):
    scan = create_box_scan()
    if defect == "nan":
        scan.array[16, 5, 9] = np.nan
    else:
        scan = scan.crop_box((slice(0, 17 if defect == "cut" else 14), slice(0, 22), slice(0, 20)))
    table = regions(scan, labels=create_box_labels(), composites=["a=8,47", "b=8,17"], suvr_region=[8, 47])
    assert [row["composite_incomplete_labels"] for row in table.rows[-2:]] == ["47", ""]
    assert {row["suvr_incomplete_labels"] for row in table.rows} == {"47"}
    assert "reference region is incomplete" in table.notes[-2]
    assert "Incomplete composites: a." in table.notes[-1]


@pytest.mark.parametrize(
    ("catalog", "query", "expected_values"),
    [
        (APARC, "whole-cerebellum", {7, 8, 46, 47}),
        (APARC, "Cerebellar cortex", {8, 47}),
        (APARC, "brainstem", {16}),
        (APARC, "cerebral_white_matter", {2, 41}),
        (APARC, "whole-brain", set(APARC_VALUES) - {4, 43, 24}),
        (create_aparc_catalog(added_names=[174]), "pons", {174}),
        (create_aparc_catalog(added_names=[174]), "brain_stem", {16, 174}),
        (SIMULATOR, "cerebellar-cortex", {34, 35}),
        (SIMULATOR, "whole-brain", set(BRAIN_LABELS)),
    ],
)
def test_resolve_suvr_reference_selects_named_region(catalog, query, expected_values):
    reference = resolve_suvr_reference(catalog, [query])
    assert (reference.label_values, reference.omitted_values) == (expected_values, set())


def test_resolve_suvr_reference_builds_whole_brain_from_unparcellated_cortex():
    catalog = create_aparc_catalog(removed_names=range(1000, 3000), added_names=[3, 42])
    assert resolve_suvr_reference(catalog, ["whole-brain"]).label_values == set(catalog.label_values) - {4, 43, 24}


@pytest.mark.parametrize(
    "catalog", [APARC, SIMULATOR, create_aparc_catalog(removed_names=[47, 2025], added_names=[174])]
)
def test_resolve_suvr_reference_prefers_full_name_and_substring_to_named_region(catalog):
    generator = np.random.default_rng(0)
    names = {value: catalog.label_names[value].lower() for value in catalog.label_values}
    queries = {name[generator.integers(3) :][: generator.integers(3, 25)].strip() for name in names.values()}
    for query in queries | {"frontal", "occipital", "cerebellum", "cuneus", "brain-stem", "striatum", "white"}:
        expected_values = {value for value, name in names.items() if name == query}
        if expected_values := expected_values or {value for value, name in names.items() if query in name}:
            assert resolve_suvr_reference(catalog, [query]).label_values == expected_values


@pytest.mark.parametrize(
    ("catalog", "query", "expected_omitted_values"),
    [
        (APARC, "cerebellum", set()),
        (APARC, "left-cerebellum", set()),
        (create_aparc_catalog(removed_names=[47]), "cerebellum", {47}),
        (create_aparc_catalog(removed_names=[47]), "left-cerebellum-cortex", set()),
        (create_aparc_catalog(added_names=[174]), "brain-stem", {174}),
        (APARC, "occipital", expand_parcels(5, 13, 21)),
    ],
)
def test_resolve_suvr_reference_marks_labels_that_substring_omits(catalog, query, expected_omitted_values):
    assert resolve_suvr_reference(catalog, [query]).omitted_values == expected_omitted_values


@pytest.mark.parametrize(
    ("catalog", "query", "error_type", "message"),
    [
        (create_aparc_catalog(removed_names=[46]), "whole-cerebellum", DataError, "lacks: right cerebellumwhitematter"),
        (create_aparc_catalog(removed_names=[1025, 2025]), "whole-brain", DataError, "lacks: "),
        (SIMULATOR, "whole-cerebellum", DataError, "lacks: cerebellarwhitematter"),
        (LabelCatalog(APARC_VALUES, {}), "cerebellar-cortex", DataError, "Check `names`"),
        (APARC, "pons", ArgumentError, "No label matches 'pons'"),
        (APARC, "", ArgumentError, "No label matches"),
    ],
)
def test_resolve_suvr_reference_rejects_region_with_missing_part(catalog, query, error_type, message):
    with pytest.raises(error_type, match=message):
        resolve_suvr_reference(catalog, [query])


def test_resolve_composites_has_freesurfer_numbers_of_dementia_regions():
    values = resolve_values(APARC, "dementia")
    assert values["temporal_meta"] == {18, 54} | expand_parcels(6, 7, 9, 15, 16)
    assert values["frontal"] == expand_parcels(3, 12, 14, 18, 19, 20, 27, 28, 32)
    assert values["cortical_summary"] == values["frontal"] | expand_parcels(2, 10, 23, 26, 8, 25, 29, 31, 9, 15, 30)
    assert len(values) == 11


def test_resolve_composites_has_dementia_regions_of_simulator():
    values = resolve_values(SIMULATOR, "dementia")
    assert (values["cortical_summary"], values["hippocampus"], len(values)) == ({22, 23, 24, 25, 28, 29}, {20, 21}, 7)


@pytest.mark.parametrize("has_parcels", [False, True])
def test_resolve_composites_has_regions_of_head_simulated_from_freesurfer_labels(has_parcels):
    structures = (
        "striatum_caudate striatum_putamen pallidum amygdala grey cerebral_white_matter cerebellar_white_matter"
    )
    prefixes = dict.fromkeys((3, 12, 14, 18, 19, 20, 27, 28, 32), "frontal_")
    prefixes |= dict.fromkeys((5, 11, 13, 21), "occipital_") | dict.fromkeys((1, 8, 31), "temporoparietal_")
    sided_names = [f"{side}_{structure}" for structure in structures.split() for side in ("left", "right")]
    structure_names = dict(enumerate([*sided_names, "brain_stem"], 36))
    parcel_names = {
        offset + index: f"{side}_{prefixes.get(index, '')}{parcel}"
        for side, offset in (("left", 1000), ("right", 2000))
        for index, parcel in enumerate(DESIKAN_PARCELS.split(), 1)
        if index != 4
    }
    brain_values = {3, 20, 21, 32, 33, 34, 35, *structure_names, *(parcel_names if has_parcels else range(22, 30))}
    catalog = LabelCatalog(sorted({1, 7, *brain_values}), LABEL_NAMES | structure_names | parcel_names)
    values = resolve_values(catalog, "dementia", "whole_brain", "whole_cerebellum", "putamen")
    assert (values["whole_brain"], values["whole_cerebellum"]) == (brain_values, {34, 35, 48, 49})
    expected_summary = resolve_values(APARC if has_parcels else SIMULATOR, "dementia")["cortical_summary"]
    assert (values["cortical_summary"], values["putamen"]) == (expected_summary, {38, 39})


def test_resolve_composites_omits_and_reports_incomplete_members_of_sets():
    composites, notes = resolve_composites(create_aparc_catalog(removed_names=[54]), ["dementia", "bilateral"])
    names = {composite.name for composite in composites}
    assert {"frontal", "hippocampus", "thalamus", "cerebellum_cortex", "cuneus"} <= names
    assert not {"temporal_meta", "medial_temporal", "amygdala", "csf"} & names
    assert [note.split(": ")[1] for note in notes] == ["temporal_meta, medial_temporal.", "amygdala."]


@pytest.mark.parametrize(
    "names", [("Hippocampus_L", "Hippocampus_R"), ("Left hippocampus", "Right hippocampus"), ("hippocampus",) * 2]
)
def test_resolve_composites_requires_both_sides_in_each_naming_convention(names):
    label_names = dict(zip((37, 38), names, strict=True))
    assert resolve_values(LabelCatalog([37, 38], label_names), "bilateral") == {"hippocampus": {37, 38}}
    with pytest.raises(DataError, match="lacks"):
        resolve_values(LabelCatalog([37], label_names), "hippocampus")


def test_resolve_composites_accepts_values_names_structures_and_built_in_parts():
    values = resolve_values(APARC, "My ROI = 16, left-amygdala, cuneus, striatum")
    assert values == {"My ROI": {16, 18, 1005, 2005, 11, 12, 50, 51}}


@pytest.mark.parametrize(
    ("entries", "error_type", "message"),
    [
        (["a=17,99"], DataError, "lacks: 99"),
        (["a=hippo"], DataError, "lacks: hippo"),
        (["a=17,"], ArgumentError, "NAME=PART,PART"),
        (["=17"], ArgumentError, "NAME=PART,PART"),
        (["a=17", "A=53"], ArgumentError, "twice"),
    ],
)
def test_resolve_composites_rejects_invalid_entry(entries, error_type, message):
    with pytest.raises(error_type, match=message):
        resolve_composites(APARC, entries)


def test_resolve_composites_rejects_set_without_members():
    with pytest.raises(DataError, match="no complete region of 'dementia'"):
        resolve_composites(LabelCatalog([1, 2], {}), ["dementia"])
