"""`segment` with the bundled model."""

import json
from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    DataError,
    Grid,
    Modality,
    OutputError,
    ResourceError,
    Unit,
    Volume,
    read_image,
    segment,
    write_image,
)
from petlift.io.label_names import load_names_for_label_image
from petlift.metrics.image import compute_dice_coefficient
from petlift.segmentation.classes import convert_numbers_to_classes
from petlift.simulation.labels import BRAIN_LABELS, Label, Tracer, compute_label_mask
from petlift.transforms.resampling import resample_volume
from tests.scenes import add_noise, apply_motion, compute_cylinder_fractions, create_folded_sphere, create_sphere_mask
from tests.segmentation.scenes import compute_centroid_mm, create_head_pet, create_whole_body_pet

pytestmark = pytest.mark.integration

NUMBERS_BY_TRUE_LABEL = {
    Label.LEFT_HIPPOCAMPUS: [17],
    Label.RIGHT_HIPPOCAMPUS: [53],
    Label.LEFT_THALAMUS: [10],
    Label.RIGHT_THALAMUS: [49],
    Label.LEFT_STRIATUM: [11, 12, 26],
    Label.RIGHT_STRIATUM: [50, 51, 58],
    Label.LEFT_CEREBELLUM: [8],
    Label.RIGHT_CEREBELLUM: [47],
    Label.LEFT_PRECUNEUS: [1025],
    Label.RIGHT_PRECUNEUS: [2025],
}


def measure_max_centroid_error_mm(labels, true_labels):
    return max(
        np.linalg.norm(compute_centroid_mm(labels, numbers) - compute_centroid_mm(true_labels, true_label))
        for true_label, numbers in NUMBERS_BY_TRUE_LABEL.items()
    )


def compute_agreement(labels, expected_labels):
    return np.mean(labels.array[expected_labels.array > 0] == expected_labels.array[expected_labels.array > 0])


def drop_metadata(volume):
    return Volume(volume.array, volume.affine)


def create_cylinder():
    grid = Grid.create_centered((80, 80, 50), (3, 3, 3))
    return add_noise(Volume(compute_cylinder_fractions(grid, 95), grid.affine))


def test_segment_labels_every_structure_of_a_pet_at_its_position(head, pet, segmentation):
    labels = segmentation.labels
    assert (labels.unit, segmentation.contrast, labels.grid.has_same_geometry(pet.grid)) == (Unit.LABEL, "PET", True)
    assert set(np.unique(labels.array)) - {0, 5, 44} == set(segmentation.names) - {5, 44}
    assert measure_max_centroid_error_mm(labels, head["labels"]) < 7
    assert compute_dice_coefficient(labels.array > 0, compute_label_mask(head["labels"].array, BRAIN_LABELS)) > 0.92
    assert len(segmentation.notes) == 1


@pytest.mark.parametrize(
    ("create_image", "expected_contrast"),
    [
        (lambda head: head["t1"], "T1-weighted MR"),
        (lambda head: head["t1"].with_array(head["t1"].array * head["brain_mask"].array), "T1-weighted MR"),
        (lambda head: create_head_pet(head["labels"], Tracer.AMYLOID), "PET"),
        (lambda head: create_head_pet(head["labels"], Tracer.STRIATAL), "PET"),
    ],
    ids=["t1", "stripped-t1", "amyloid", "striatal"],
)
def test_segment_recognizes_and_labels_other_contrasts_without_metadata(head, create_image, expected_contrast):
    result = segment(drop_metadata(create_image(head)))
    assert result.contrast == expected_contrast
    assert measure_max_centroid_error_mm(result.labels, head["labels"]) < 8


def test_segment_ignores_axis_order_intensity_scale_and_nan_background(pet, segmentation):
    array = np.where(create_sphere_mask(pet.grid, 140), pet.array * 1e-6, np.nan)
    reoriented_pet = Volume(array.transpose(2, 0, 1), pet.affine[:, [2, 0, 1, 3]])
    labels = segment(reoriented_pet).labels
    assert compute_agreement(resample_volume(labels, pet.grid), segmentation.labels) > 0.97


def test_segment_follows_a_tilted_and_displaced_head(pet, segmentation):
    labels = segment(apply_motion(pet, rotation_degrees=(22, -8, 25), translation_mm=(80, -150, 900))).labels
    assert compute_agreement(labels, segmentation.labels) > 0.9


def test_segment_swaps_the_sides_of_a_mirrored_head(pet, segmentation):
    labels = segment(replace(pet, affine=np.diag([-1, 1, 1, 1]) @ pet.affine)).labels
    (tissues, sides, parcels), expected = (convert_numbers_to_classes(x.array) for x in (labels, segmentation.labels))
    is_sided = expected[1] >= 0
    assert np.mean(((tissues == expected[0]) & (sides == 1 - expected[1]) & (parcels == expected[2]))[is_sided]) > 0.97


def test_segment_finds_the_head_in_a_whole_body_scan_and_rejects_the_trunk(head, pet):
    body = create_whole_body_pet(pet)
    assert measure_max_centroid_error_mm(segment(body).labels, head["labels"]) < 8
    with pytest.raises(DataError, match="Found no brain"):
        segment(body.crop_box(np.s_[:, :, :230]))


@pytest.mark.parametrize(
    ("create_image", "expected_message"),
    [
        (lambda head, pet: create_cylinder(), "Found no brain"),
        (lambda head, pet: add_noise(create_folded_sphere(voxel_mm=4.5)), "Found no brain"),
        (lambda head, pet: pet.with_array(0 * pet.array), "Found no brain"),
        (lambda head, pet: apply_motion(pet, scale_factor=0.1), "Check its voxel size"),
        (lambda head, pet: apply_motion(pet, scale_factor=10), "voxels must be <= 8 mm"),
        (lambda head, pet: apply_motion(pet, rotation_degrees=(0, 0, 180)), "half turn about the longitudinal"),
        (lambda head, pet: apply_motion(pet, rotation_degrees=(0, 180, 0)), "half turn about the anteroposterior"),
        (lambda head, pet: head["ct"], "got the modality CT"),
        (lambda head, pet: head["labels"], "the unit label"),
        (lambda head, pet: drop_metadata(head["mu_map"]), "attenuation map|Found no brain"),
        (lambda head, pet: drop_metadata(head["ct"]), "CT|Found no brain"),
        (lambda head, pet: head["t2"], "looks like T2"),
    ],
)
def test_segment_rejects_unsuitable_image_and_writes_nothing(head, pet, tmp_path, create_image, expected_message):
    with pytest.raises(DataError, match=expected_message):
        segment(create_image(head, pet), tmp_path / "labels.nii")
    assert not any(tmp_path.iterdir())


def test_segment_rejects_an_oversized_fov_before_resampling():
    with pytest.raises(ResourceError, match="litres"):
        segment(Volume(np.zeros((200, 200, 200), np.float32), np.diag([8, 8, 8, 1])))


def test_segment_with_force_labels_a_t2_and_records_that(head, tmp_path):
    result = segment(head["t2"], tmp_path / "labels.nii", force=True)
    assert "was forced" in result.notes[1]
    assert "--force" in json.loads((tmp_path / "labels.json").read_text())["Description"]
    assert measure_max_centroid_error_mm(result.labels, head["labels"]) < 10


def test_segment_command_writes_labels_names_and_report(petlift_command, pet, segmentation, tmp_path):
    write_image(pet, pet_path := tmp_path / "pet.nii")
    exit_code, text = petlift_command("segment", pet_path, "-o", output := tmp_path / "labels.nii.gz", "--report")
    assert (exit_code, f"confidence of {segmentation.confidence:.2f}" in text) == (0, True)
    assert (read_image(output).unit, read_image(output).modality) == (Unit.LABEL, Modality.OTHER)
    assert compute_agreement(read_image(output), segmentation.labels) > 0.999
    assert load_names_for_label_image(output) == segmentation.names
    assert (tmp_path / "labels.tsv").read_text().startswith("index\tname\n2\tLeft-Cerebral-White-Matter")
    assert "ctx-rh-precuneus" in (tmp_path / "labels.html").read_text()
    for existing_path in (output, pet_path):
        with pytest.raises(OutputError):
            segment(pet_path, existing_path, overwrite=existing_path == pet_path)


def test_segment_realigns_a_dynamic_scan_before_it_averages_the_frames(head, pet, segmentation):
    moved_frame = resample_volume(apply_motion(pet, translation_mm=(9, 0, 0)), pet.grid).array
    result = segment(
        pet.with_array(np.stack([create_head_pet(head["labels"], seed=1).array, moved_frame, pet.array], axis=3))
    )
    assert result.notes[0].startswith("1 of 3 frames moved")
    assert compute_agreement(result.labels, segmentation.labels) > 0.93
