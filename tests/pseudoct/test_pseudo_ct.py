"""`pseudo_ct` with the bundled model, on a head that is not in its training data."""

import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from petlift import (
    ArgumentError,
    DataError,
    Grid,
    Modality,
    PetliftError,
    Unit,
    Volume,
    load_ct_model,
    mu_map,
    pseudo_ct,
    read_image,
    write_image,
)
from petlift.metrics.image import compute_dice_coefficient
from petlift.pseudoct.model import BUNDLED_CT_MODELS, create_synthesis_network
from petlift.simulation.mr import build_default_sequence, simulate_mr_image
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.dicom_series import create_mu_map_template, create_slices, save_series
from tests.scenes import apply_motion, create_sphere_mask, generate_axis_orientations

SLICE_THICKNESS_MM = 2.03125


@pytest.fixture(name="model", scope="module")
def load_bundled_model():
    return load_ct_model("simulated")


@pytest.fixture(name="result", scope="module")
def compute_result(head, model):
    return pseudo_ct(head["t1"], model=model)


def crop_axial_slices(image, start, stop):
    grid = image.grid.translate_origin(np.array([0, 0, SLICE_THICKNESS_MM * start]))
    return replace(image, array=image.array[..., start:stop], affine=grid.affine)


def simulate_flair(head, slice_mm=1.0):
    sequence = build_default_sequence("t1")
    sequence = replace(
        sequence, signal=sequence.signal | {"grey": 1.3, "csf": 0.2}, blur_mm=0, voxel_mm=(1, 1, slice_mm)
    )
    return simulate_mr_image(head["labels"], head["ct"], sequence, head["t1"].grid, np.random.default_rng(0))


def deface_image(t1):
    _, y, z = t1.grid.mesh_mm()
    return t1.with_array(t1.array * ((z > -25) | (y < 115 + z * 1.1)))


@pytest.mark.integration
def test_bundled_model_is_small_and_recovers_skull_of_unseen_head(head, result):
    assert sum(path.stat().st_size for path in BUNDLED_CT_MODELS["simulated"].iterdir()) < 6e6
    bone_mask = head["ct"].array > 300
    assert compute_dice_coefficient(result.ct.array > 300, bone_mask) > 0.8
    brain_mask = ndimage.binary_erosion(head["brain_mask"].array > 0, iterations=2)
    assert np.abs(result.ct.array[brain_mask] - 35).mean() < 10
    assert result.ct.array[:8].max() == -1000
    assert result.uncertainty.array[bone_mask].mean() > 10 * result.uncertainty.array[brain_mask].mean()


@pytest.mark.integration
def test_pseudo_ct_command_writes_each_output_with_its_unit(petlift_command, head, result, tmp_path):
    write_image(head["t1"], tmp_path / "t1.nii")
    pet = apply_motion(smooth_volume(head["activity"].to_unit(Unit.KBQ_PER_ML), 5), (4, 0, -3), (10, 30, -20))
    write_image(pet, tmp_path / "pet.nii")
    output_paths = {name: tmp_path / "out" / f"{name}.nii" for name in ("output", "mu-map", "uncertainty")}
    output_options = [argument for name, path in output_paths.items() for argument in (f"--{name}", path)]
    input_options = "--t1", tmp_path / "t1.nii", "--pet", tmp_path / "pet.nii"
    assert petlift_command("pseudo-ct", *input_options, "--model", "simulated", *output_options)[0] == 0

    ct, attenuation_map, uncertainty = map(read_image, output_paths.values())
    assert [image.unit for image in (ct, attenuation_map, uncertainty)] == [Unit.HU, Unit.PER_CM, Unit.HU]
    assert ct.grid.has_same_geometry(head["t1"].grid)
    np.testing.assert_allclose(ct.array, result.ct.array, atol=5)
    np.testing.assert_allclose(attenuation_map.array, mu_map(ct).array, atol=1e-6)
    assert "120 kVp curve of Carney" in output_paths["mu-map"].with_suffix(".json").read_text()

    pet_uncertainty = read_image(tmp_path / "out" / "output_pet-uncertainty.nii.gz")
    brain_mask = head["brain_mask"].array > 0
    assert pet_uncertainty.unit == Unit.KBQ_PER_ML
    assert pet_uncertainty.grid.has_same_geometry(pet.grid)
    assert 0.001 < pet_uncertainty.array[brain_mask].mean() / pet.array[brain_mask].mean() < 0.05


@pytest.mark.integration
def test_pseudo_ct_preserves_laterality_for_any_axis_order_and_intensity_scale(head, model):
    t1 = head["t1"]
    left_edge_mm = t1.grid.compute_axis_coordinates_mm(0)[np.argmax(head["ct"].array[:, 60, 75] > -500)]
    marker_mask = create_sphere_mask(t1.grid, 14, (left_edge_mm, -7, 24)) & (head["ct"].array < -500)
    marked_t1 = t1.with_array(np.where(marker_mask, 900, t1.array))
    expected_hu = pseudo_ct(marked_t1, model=model).ct.array
    assert expected_hu[marker_mask].mean() > -500 > expected_hu[marker_mask[::-1]].mean()
    for reoriented_t1 in list(generate_axis_orientations(marked_t1))[5::14]:
        ct = pseudo_ct(reoriented_t1.with_array(reoriented_t1.array * 1e-3), model=model).ct
        assert ct.grid.has_same_geometry(reoriented_t1.grid)
        assert np.abs(ct.reorient_to_ras().array - expected_hu).mean() < 0.5


@pytest.mark.integration
def test_pseudo_ct_is_robust_to_oblique_thick_slices_with_nan_background(head, model, result):
    grid = Grid.create_centered((200, 240, 56), (1.1, 1.1, 4.5))
    grid = Grid(grid.shape, apply_motion(Volume(np.zeros(grid.shape), grid.affine), (12, 0, 5)).affine)
    t1 = resample_volume(head["t1"], grid)
    air_mask = ~ndimage.binary_dilation(resample_volume(head["ct"], grid, fill_value=-1000).array > -900, iterations=2)
    ct = pseudo_ct(t1.with_array(np.where(air_mask, np.nan, t1.array)), model=model).ct
    actual_hu = resample_volume(ct, result.ct.grid, fill_value=-1000).array[..., 40:]
    expected_hu = result.ct.array[..., 40:]
    assert compute_dice_coefficient(actual_hu > 300, expected_hu > 300) > 0.8
    assert (actual_hu + 1000).sum() == pytest.approx((expected_hu + 1000).sum(), rel=0.02)


@pytest.mark.integration
def test_pseudo_ct_registers_and_checks_t2(head, model):
    recipe = model.recipe.with_changes(t2=True, width=4)
    t2_model = replace(model, recipe=recipe, network=create_synthesis_network(recipe))
    t2_model.network.head.weight.data *= 5
    aligned_hu, registered_hu = (
        pseudo_ct(head["t1"], t2=t2, model=t2_model).ct.array
        for t2 in (head["t2"], apply_motion(head["t2"], (5, 0, 4), (9, -14, 20)))
    )
    t1_only_hu = pseudo_ct(head["t1"], t2=head["t1"], model=t2_model, force=True).ct.array
    assert np.abs(registered_hu - aligned_hu).mean() < np.abs(t1_only_hu - aligned_hu).mean() / 5
    with pytest.raises(ArgumentError, match="Pass `t2`"):
        pseudo_ct(head["t1"], model=t2_model)
    with pytest.raises(DataError, match="T2 is not T2-weighted"):
        pseudo_ct(head["t1"], t2=head["t1"], model=t2_model)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("create_image", "expected_message"),
    [
        (lambda head: head["t1"].with_array(head["t1"].array * head["brain_mask"].array), "skull-stripped"),
        (lambda head: deface_image(head["t1"]), "defaced"),
        (lambda head: head["t2"], "not T1-weighted"),
        (simulate_flair, "looks like FLAIR"),
        (lambda head: simulate_flair(head, slice_mm=6), "looks like FLAIR"),
        (lambda head: apply_motion(head["t1"], rotation_degrees=(0, 0, 180)), "Found no brain"),
        (lambda head: head["ct"], "not MR but CT"),
        (lambda head: Volume(head["ct"].array, head["ct"].affine), "as in CT"),
        (lambda head: Volume(smooth_volume(head["activity"], 5).array, head["ct"].affine), "not of a head"),
        (lambda head: crop_axial_slices(head["t1"], 0, 92), "vertex"),
        (lambda head: crop_axial_slices(head["t1"], 55, 127), "vertex to its base"),
        (lambda head: resample_volume(head["t1"], head["t1"].grid.bin_voxels(2)), "too coarse"),
        (lambda head: head["t1"].with_array(0 * head["t1"].array), "empty"),
        (lambda head: head["t1"].with_array(np.stack([head["t1"].array] * 2, 3)), "got 2 volumes"),
        (lambda head: apply_motion(head["t1"], scale_factor=0.1), "Correct its voxel size"),
    ],
)
def test_pseudo_ct_rejects_unsuitable_mr_and_writes_nothing(head, model, tmp_path, create_image, expected_message):
    with pytest.raises(DataError, match=expected_message):
        pseudo_ct(create_image(head), tmp_path / "ct.nii", model=model, mu_map=tmp_path / "mu.nii")
    assert not any(tmp_path.iterdir())


@pytest.mark.integration
def test_pseudo_ct_command_explains_why_model_is_required(petlift_command, heads, tmp_path):
    exit_code, output = petlift_command("pseudo-ct", "--t1", heads / "sim-001" / "t1.nii.gz", "-o", tmp_path / "ct.nii")
    assert exit_code == 2
    assert all(phrase in output for phrase in ("no real cohort", "--model simulated", "petlift train physics"))


@pytest.mark.integration
def test_pseudo_ct_outputs_replace_neither_each_other_nor_existing_files(head, model, tmp_path):
    with pytest.raises(PetliftError, match="same name"):
        pseudo_ct(head["t1"], tmp_path / "a.nii", model=model, mu_map=tmp_path / "a.nii.gz")
    (tmp_path / "mu.nii").write_text("user data")
    with pytest.raises(PetliftError, match="overwrite=True"):
        pseudo_ct(head["t1"], tmp_path / "a.nii", model=model, mu_map=tmp_path / "mu.nii")
    assert [path.name for path in tmp_path.iterdir()] == ["mu.nii"]


@pytest.mark.integration
def test_pseudo_ct_cohort_continues_after_failed_case_and_resumes(petlift_command, head, tmp_path):
    bids_root = tmp_path / "bids"
    write_image(head["t1"], bids_root / "sub-01/anat/sub-01_T1w.nii")
    write_image(head["t2"], bids_root / "sub-02/anat/sub-02_T1w.nii")
    (bids_root / "dataset_description.json").write_text(json.dumps({"Name": "Test", "BIDSVersion": "1.10.0"}))
    command = "pseudo-ct", "--cohort", bids_root, "--model", "simulated", "-o", tmp_path / "out"
    exit_code, output = petlift_command(*command)
    assert exit_code == 1
    assert "1 done, 0 already finished, 1 failed" in output
    assert read_image(tmp_path / "out/sub-01/anat/sub-01_desc-pseudo_ct.nii.gz").modality == Modality.CT
    assert "0 done, 1 already finished" in petlift_command(*command)[1]


@pytest.mark.integration
def test_pseudo_ct_dicom_output_is_ct_in_source_frame_of_reference(petlift_command, head, result, tmp_path):
    pixel_values = head["t1"].array[::-1, ::-1].T.astype(np.uint16)
    datasets = create_slices(
        pixel_values, slice_step_mm=(0, 0, SLICE_THICKNESS_MM), modality="MR", PixelSpacing=[2.088, 2.088]
    )
    export_directory, output_directory = save_series(datasets, tmp_path / "export"), tmp_path / "ct"
    exit_code, _ = petlift_command(
        "pseudo-ct", "--t1", export_directory, "--model", "simulated", "-o", output_directory, "--format", "dicom"
    )
    assert exit_code == 0
    ct_header, mr_header = (
        pydicom.dcmread(next(directory.iterdir())) for directory in (output_directory, export_directory)
    )
    assert (ct_header.Modality, ct_header.KVP) == ("CT", 120)
    assert ct_header.FrameOfReferenceUID == mr_header.FrameOfReferenceUID
    assert np.abs(read_image(output_directory).reorient_to_ras().array - result.ct.array).mean() < 3


@pytest.mark.integration
def test_pseudo_ct_writes_mu_map_with_grid_and_scale_of_template(head, model, tmp_path):
    template = save_series(create_mu_map_template(), tmp_path / "template")
    grid = read_image(template).grid
    t1 = apply_motion(head["t1"], translation_mm=grid.corners_mm.mean(axis=0) - (0, 0, 30))
    result = pseudo_ct(t1, model=model, mu_map=tmp_path / "mu", template=template)
    stored_mu_map = read_image(tmp_path / "mu")
    assert stored_mu_map.grid.has_same_geometry(grid)
    np.testing.assert_allclose(stored_mu_map.array, 10_000 * resample_volume(result.mu_map, grid).array, atol=1)
