import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petlift import Protocol, Unit, Volume, read_image, regions, simulate, write_image
from petlift.datasets.manifest import read_manifest
from petlift.evaluation.region_table import RegionSelection
from petlift.io.label_names import read_label_names
from petlift.io.labels import read_labels
from petlift.runtime.errors import ArgumentError, DataError, OutputError
from petlift.simulation.freesurfer import FREESURFER_NUMBERS, convert_freesurfer_numbers
from petlift.simulation.heads import STANDARD_GRID
from petlift.simulation.label_maps import build_head_from_label_map
from petlift.simulation.labels import LABEL_NAMES, Label, compute_cortex_mask, find_labels, get_label_names
from petlift.simulation.parcellation import Parcellation
from petlift.simulation.standard_space import estimate_standard_transform
from petlift.simulation.structures import PARCEL_NAMES, STRUCTURES
from petlift.simulation.subjects import draw_subject
from petlift.studies.hippocampal_uptake import read_hippocampus_masks
from tests.simulation.label_maps import MARKER_CENTER_MM, compute_parcel_indices, create_aparc_aseg, create_aseg

ASEG_NUMBERS = [2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 14, 15, 16, 17, 18, 24, 26, 28, 31]
ASEG_NUMBERS += [41, 42, 43, 44, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60, 63]
PARCEL_NUMBERS = [offset + index for offset in (1000, 2000) for index in PARCEL_NAMES]


def compute_centroid_mm(mask, grid=STANDARD_GRID):
    return grid.to_mm(np.argwhere(mask).mean(axis=0))


def test_freesurfer_numbers_invert_the_conversion():
    numbers = np.array([0, *ASEG_NUMBERS, *PARCEL_NUMBERS])
    np.testing.assert_array_equal(FREESURFER_NUMBERS[convert_freesurfer_numbers(numbers)], numbers)


@pytest.mark.parametrize(
    ("number", "label", "name"),
    [
        (17, 20, "left_hippocampus"),
        (47, 35, "right_cerebellum"),
        (12, 38, "left_striatum_putamen"),
        (46, 51, "right_cerebellar_white_matter"),
        (163, 59, "right_choroid_plexus"),
        (1025, 125, "left_precuneus"),
        (2028, 228, "right_frontal_superiorfrontal"),
        (2035, 235, "right_insula"),
        (515, 7, "skull"),
    ],
)
def test_convert_freesurfer_numbers_gives_the_stored_label_and_name(number, label, name):
    labels = convert_freesurfer_numbers(np.array([number, *ASEG_NUMBERS]))
    assert (labels[0], get_label_names(labels)[label]) == (label, name)


def test_get_label_names_lists_structures_only_for_a_head_that_has_them():
    assert get_label_names(np.array(list(Label))) == LABEL_NAMES
    assert len(get_label_names(np.array([STRUCTURES[0].label]))) == len(LABEL_NAMES) + len(STRUCTURES)


@pytest.mark.parametrize(
    ("query", "expected_numbers"),
    [
        ("hippocampus", {17, 53}),
        ("cerebellum", {8, 47}),
        ("thalamus", {10, 49}),
        ("left_striatum", {11, 12, 26}),
        ("putamen", {12, 51}),
        ("precuneus", {1025, 2025}),
        ("right_occipital", {2005, 2011, 2013, 2021}),
        ("left_temporoparietal", {1001, 1008, 1031}),
        ("white", {2, 7, 41, 46}),
    ],
)
def test_region_selection_by_name_keeps_its_meaning(query, expected_numbers):
    labels = convert_freesurfer_numbers(np.array(ASEG_NUMBERS + PARCEL_NUMBERS)).reshape(-1, 1, 1)
    selection = RegionSelection.from_labels(
        [Volume(labels, np.eye(4), Unit.LABEL)], get_label_names(labels), [query], []
    )
    assert set(FREESURFER_NUMBERS[list(selection.suvr_reference.label_values)]) == expected_numbers


@given(st.sampled_from([2, 3, 8, 17, 42, 53]), st.integers(300, 500))
def test_convert_freesurfer_numbers_names_missing_and_unknown_labels(missing_number, unknown_number):
    with pytest.raises(DataError, match=rf"neither in BrainWeb's .* lacks the labels \[{missing_number}\]"):
        convert_freesurfer_numbers(np.setdiff1d(ASEG_NUMBERS, missing_number))
    with pytest.raises(DataError, match=rf"unknown labels \[{unknown_number}\]"):
        convert_freesurfer_numbers(np.array([*ASEG_NUMBERS, unknown_number]))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("scale_factors", "message"), [((-1, 1, 1), "mirrored"), ((2, 2, 2), "voxel size"), ((1, 1, 0.4), "voxel size")]
)
def test_build_head_from_label_map_rejects_wrong_header(scale_factors, message):
    aseg = create_aseg()
    with pytest.raises(DataError, match=message):
        build_head_from_label_map(replace(aseg, affine=np.diag([*scale_factors, 1]) @ aseg.affine))


@pytest.mark.integration
def test_build_head_from_label_map_rejects_other_atlas_with_valid_numbers():
    aseg = create_aseg()
    permuted_numbers = np.arange(aseg.array.max() + 1)
    permuted_numbers[[8, 11, 53, 49]] = 11, 8, 49, 53
    with pytest.raises(DataError, match="positions in a brain"):
        build_head_from_label_map(aseg.with_array(permuted_numbers[aseg.array]))


@pytest.mark.integration
def test_estimate_standard_transform_recovers_any_pose_and_size():
    aseg, pose = create_aseg(), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", (100, -40, 170), degrees=True).as_matrix() * (0.95, 0.9, 0.82)
    pose[:3, 3] = (300, -80, 1000)
    transform = estimate_standard_transform(
        Volume(convert_freesurfer_numbers(aseg.array), pose @ aseg.affine, Unit.LABEL)
    )
    points_mm = np.array([(60, 0, 0, 1), (0, -100, 0, 1), (0, 0, 70, 1), (-30, 60, -20, 1)]).T
    np.testing.assert_allclose(transform @ points_mm, pose @ points_mm, atol=2)


@pytest.mark.integration
def test_build_head_from_label_map_keeps_sides_and_parcels_of_reoriented_mgz(tmp_path):
    aparc = create_aparc_aseg()
    affine = aparc.grid.translate_origin(np.array([40, -90, 25])).affine
    lia_image = nib.MGHImage(aparc.array.astype(np.int32), affine).as_reoriented([[0, -1], [2, 1], [1, -1]])
    nib.save(lia_image, tmp_path / "aparc+aseg.mgz")
    anatomy = build_head_from_label_map(read_image(tmp_path / "aparc+aseg.mgz"))
    np.testing.assert_allclose(compute_centroid_mm(anatomy.labels == Label.VESSELS), MARKER_CENTER_MM, atol=2.5)
    assert Parcellation(anatomy.labels).count_parcels() == [34, 34]
    assert not np.isin(anatomy.labels, (Label.WHITE, Label.LEFT_FRONTAL, *find_labels("grey"))).any()

    subject = draw_subject(anatomy, np.random.default_rng(0), has_mci=True)
    labels, grid = subject.labels.array, subject.labels.grid
    assert compute_centroid_mm(labels == Label.VESSELS, grid)[0] < -15
    for name in ("hippocampus", "putamen", "lateral_ventricle", "cerebral_white_matter", "insula"):
        left_x, right_x = (compute_centroid_mm(labels == label, grid)[0] for label in find_labels(name))
        assert left_x < right_x - 15
    assert 400 < np.sum(subject.ct.array > 300) / 1000 < 1200


@pytest.mark.integration
def test_build_head_from_label_map_uses_coarse_regions_without_parcels():
    labels = build_head_from_label_map(create_aseg()).labels
    assert set(FREESURFER_NUMBERS[labels[compute_cortex_mask(labels)]]) == {3, 42}
    np.testing.assert_allclose(compute_centroid_mm(labels == Label.LEFT_PRECUNEUS), (-6, -56, 36), atol=4)


@pytest.mark.integration
def test_parcellation_rejects_unnamed_and_displaced_atlas():
    atlas = create_aparc_aseg()
    with pytest.raises(DataError, match=r"at least 31 .* got \[0, 0\]"):
        Parcellation.from_atlas(create_aseg(), {})
    with pytest.raises(DataError, match="MNI space"):
        Parcellation.from_atlas(replace(atlas, affine=atlas.grid.translate_origin(np.array([0, 0, 35])).affine), {})


@pytest.mark.slow
def test_build_head_from_label_map_transfers_parcels_within_each_hemisphere():
    aseg = create_aseg()
    parcellation = Parcellation.from_atlas(create_aparc_aseg(), {})
    labels = build_head_from_label_map(
        replace(aseg, affine=np.diag([0.9, 0.85, 0.9, 1]) @ aseg.affine), parcellation
    ).labels
    cortex_mask = compute_cortex_mask(labels)
    x_mm, y_mm, _ = STANDARD_GRID.to_mm(np.argwhere(cortex_mask)).T
    expected_numbers = np.where(x_mm < 0, 1000, 2000) + compute_parcel_indices(y_mm)
    assert np.mean(FREESURFER_NUMBERS[labels[cortex_mask]] == expected_numbers) > 0.75


@pytest.mark.integration
def test_simulate_rejects_unused_parcellation_and_protects_it(tmp_path):
    with pytest.raises(ArgumentError, match="`parcellation` applies only"):
        simulate(tmp_path / "cohort", parcellation=create_aparc_aseg())
    assert not any(tmp_path.iterdir())
    (tmp_path / "sim-001").mkdir()
    write_image(create_aseg(), atlas_path := tmp_path / "sim-001" / "labels.nii.gz")
    with pytest.raises(OutputError):
        simulate(tmp_path, anatomy=[create_aseg()], parcellation=atlas_path, overwrite=True)


@pytest.mark.slow
def test_simulate_writes_real_head_that_regions_and_studies_can_use(data, tmp_path):
    manifest_path = simulate(
        tmp_path,
        anatomy=[data / "synthseg" / "head04.nii.gz"],
        parcellation=data / "atlas" / "desikan.nii.gz",
        tracers=["dopaminergic"],
        severe_atrophy_fraction=1,
        lesions=0,
        protocol=Protocol(pet=False),
    )
    (case,) = read_manifest(manifest_path)
    truth = json.loads((tmp_path / case.subject / "truth.json").read_text())
    assert (truth["tracer"], truth["severe_atrophy"]["cortex_loss"] >= 0.15) == ("dopaminergic", True)
    rows = regions(case.images["activity"], labels=case.images["labels"], suvr_region=["cerebellum"]).rows
    suvrs = {row["name"]: row["mean_suvr"] for row in rows}
    worse_side, better_side = sorted(("left", "right"), key=truth["uptake_pattern"]["peak_loss"].get, reverse=True)
    assert 1 < suvrs[f"{worse_side}_striatum_putamen"] < suvrs[f"{better_side}_striatum_putamen"]
    assert all(mask.any() for mask in read_hippocampus_masks(case).values())

    labels = read_labels(case.images["labels"])
    values_by_name = {name: value for value, name in read_label_names(tmp_path / case.subject / "labels.csv").items()}
    assert Parcellation(labels.array).count_parcels() == [34, 34]
    anterior_to_posterior = ("frontal_rostralmiddlefrontal", "precentral", "postcentral", "occipital_lateraloccipital")
    centroids_mm = np.array(
        [
            compute_centroid_mm(labels.array == values_by_name[f"left_{name}"], labels.grid)
            for name in anterior_to_posterior
        ]
    )
    assert (centroids_mm[:, 0] < 0).all()
    assert (np.diff(centroids_mm[:, 1]) < 0).all()
