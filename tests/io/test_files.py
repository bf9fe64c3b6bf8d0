"""Reading and writing NIfTI, MetaImage, NRRD and MINC files: orientation, metadata and atomic writes."""

import gzip
import json
from dataclasses import replace

import h5py
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from petlift import Acquisition, FileReadError, Grid, Modality, PetliftError, Unit, Volume, read_image, write_image
from petlift.io.atomic import stage_files
from petlift.transforms.resampling import resample_volume
from tests.scenes import (
    compute_center_of_mass_mm,
    create_folded_sphere,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
)

MARKER_CENTER_MM = (-14, 8, 3)


@pytest.fixture(name="marker")
def create_marker():
    grid = Grid.create_centered((24, 20, 12), (2, 2, 3))
    return create_pet_volume(1.0 + 9 * create_sphere_mask(grid, 4.1, MARKER_CENTER_MM), grid)


def write_nifti_with_xforms(path, *, sform, qform, codes=(1, 1), shape=(4, 5, 6)):
    image = nib.Nifti1Image(np.ones(shape, np.float32), None)
    image.set_sform(sform, code=codes[0])
    image.set_qform(qform, code=codes[1])
    nib.save(image, path)
    return path


def test_nifti_round_trip_keeps_the_marker_position_in_all_orientations(marker, tmp_path):
    for reoriented_marker in generate_axis_orientations(marker):
        write_image(reoriented_marker, tmp_path / "a.nii", overwrite=True)
        np.testing.assert_allclose(
            compute_center_of_mass_mm(read_image(tmp_path / "a.nii")), MARKER_CENTER_MM, atol=0.3
        )


def test_nifti_round_trip_keeps_the_unit_and_acquisition(tmp_path):
    acquisition = Acquisition(
        tracer="FDG", injected_bq=2.03e8, frame_starts_s=(0.0, 60.0), frame_durations_s=(60.0, 90.0)
    )
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", (20, 35), degrees=True).as_matrix() * (2, 2, 3)
    volume = Volume(
        np.random.default_rng(0).normal(0, 1e5, (4, 5, 6, 2)), affine, Unit.KBQ_PER_ML, Modality.PET, acquisition
    )
    write_image(volume, tmp_path / "a.nii.gz")
    loaded_volume = read_image(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(loaded_volume.array, volume.array)
    assert loaded_volume.grid.has_same_geometry(volume.grid)
    assert (loaded_volume.unit, loaded_volume.modality, loaded_volume.acquisition) == (
        Unit.KBQ_PER_ML,
        Modality.PET,
        acquisition,
    )


@pytest.mark.integration
@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr"])
def test_read_itk_keeps_the_marker_position(marker, tmp_path, suffix):
    for reoriented_marker in list(generate_axis_orientations(marker))[::11]:
        write_image(reoriented_marker, tmp_path / "a.nii", overwrite=True)
        sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / f"a{suffix}")
        np.testing.assert_allclose(
            compute_center_of_mass_mm(read_image(tmp_path / f"a{suffix}")), MARKER_CENTER_MM, atol=0.3
        )


def test_read_minc_2_keeps_the_marker_position(marker, tmp_path):
    with h5py.File(tmp_path / "a.mnc", "w") as file:
        for axis, name in enumerate(("xspace", "yspace", "zspace")):
            size, step, start = marker.array.shape[axis], marker.affine[axis, axis], marker.affine[axis, 3]
            attributes = {"length": size, "step": -step, "start": -start, "spacing": np.bytes_("regular__")}
            file.create_dataset(f"minc-2.0/dimensions/{name}", data=0).attrs.update(attributes)
        image_group = file.create_group("minc-2.0/image/0")
        image_group.create_dataset("image", data=np.flip(marker.array).T).attrs["dimorder"] = np.bytes_(
            "zspace,yspace,xspace"
        )
        image_group["image-min"], image_group["image-max"] = 1.0, 10.0
    np.testing.assert_allclose(compute_center_of_mass_mm(read_image(tmp_path / "a.mnc")), MARKER_CENTER_MM, atol=0.3)


def test_read_minc_agrees_with_the_nifti_copy_of_brainweb(data):
    minc_volume, nifti_volume = (
        read_image(data / "brainweb" / f"subject04_{name}.gz") for name in ("crisp_v.mnc", "labels.nii")
    )
    assert (
        np.mean(
            np.rint(resample_volume(replace(minc_volume, unit=Unit.LABEL), nifti_volume.grid).array)
            == nifti_volume.array
        )
        > 0.9
    )


def test_read_nifti_scales_integers_to_float32(tmp_path):
    image = nib.Nifti1Image(np.full((3, 3, 3, 1), 30_000, np.int16), np.eye(4))
    image.header.set_slope_inter(3e-4, 0)
    nib.save(image, tmp_path / "a.nii")
    array = read_image(tmp_path / "a.nii").array
    assert (array.dtype, array.shape, array[0, 0, 0]) == (np.float32, (3, 3, 3), pytest.approx(9))


def test_read_nifti_rejects_an_ambiguous_orientation(tmp_path):
    with pytest.raises(PetliftError, match=r"qform and sform .* disagree"):
        read_image(write_nifti_with_xforms(tmp_path / "a.nii", sform=np.eye(4), qform=np.diag([-1, 1, 1, 1])))
    with pytest.raises(PetliftError, match="left-right orientation"):
        read_image(write_nifti_with_xforms(tmp_path / "a.nii", sform=np.eye(4), qform=np.eye(4), codes=(0, 0)))


def test_read_nifti_accepts_rounding_between_qform_and_sform(tmp_path):
    affine = nib.affines.from_matvec(Rotation.from_euler("y", 17, degrees=True).as_matrix() * 2)
    path = write_nifti_with_xforms(tmp_path / "a.nii", sform=affine.round(3), qform=affine)
    np.testing.assert_allclose(read_image(path).affine, affine.round(3), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "modality"), [("sub-1_T1w", Modality.MR), ("sub-1_pet", Modality.PET), ("pet_in_T1w", Modality.UNKNOWN)]
)
def test_read_nifti_takes_the_modality_from_the_bids_suffix(tmp_path, name, modality):
    assert (
        read_image(write_nifti_with_xforms(tmp_path / f"{name}.nii", sform=np.eye(4), qform=np.eye(4))).modality
        == modality
    )


def test_read_nifti_reads_published_bids_sidecars(data, tmp_path):
    sidecars = sorted((data / "bids-sidecars").rglob("*_pet.json"))
    assert len(sidecars) > 5
    for sidecar in sidecars:
        (tmp_path / "a.json").write_bytes(sidecar.read_bytes())
        volume = read_image(write_nifti_with_xforms(tmp_path / "a.nii", sform=np.eye(4), qform=np.eye(4)))
        assert volume.modality == Modality.PET
        assert volume.unit.lower() == json.loads(sidecar.read_bytes())["Units"].lower()
        assert 1e7 < volume.acquisition.injected_bq < 1e9


def test_write_image_omits_the_patient_name_of_a_sidecar(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"PatientName": "Zzyzx", "Units": "Bq/mL"}))
    write_image(
        read_image(write_nifti_with_xforms(tmp_path / "a.nii", sform=np.eye(4), qform=np.eye(4))), tmp_path / "b.nii"
    )
    assert "Bq/mL" in (text := (tmp_path / "b.json").read_text())
    assert "Zzyzx" not in text


@pytest.mark.integration
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("retained_fraction", [0, 0.01, 0.5, 0.99])
def test_read_image_rejects_a_truncated_file(tmp_path, name, retained_fraction):
    sitk.WriteImage(sitk.GetImageFromArray(create_folded_sphere().array), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(FileReadError, match="truncated"):
        read_image(path)


def test_read_image_rejects_an_oversized_header_before_allocating(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((8000, 8000, 8000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(PetliftError, match="past the limit"):
        read_image(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("existing_name", ["a.nii.gz", "a.json"])
def test_write_image_replaces_nothing_without_overwrite(marker, tmp_path, existing_name):
    (tmp_path / existing_name).write_text("original")
    with pytest.raises(PetliftError, match="overwrite=True"):
        write_image(marker, tmp_path / "a.nii.gz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_stage_files_leaves_nothing_after_an_interrupt(tmp_path):
    def interrupt_staged_write():
        with stage_files(tmp_path / "new" / "deeper") as staging_directory:
            (staging_directory / "half").write_text("")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_staged_write()
    assert not any(tmp_path.iterdir())
