"""NIfTI pairs, MINC, ECAT 7 and Interfile images."""

import gzip
from itertools import permutations
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from petlift import Facts, Modality, PetliftError, Unit, info, read_image, to_suv
from petlift.core.decay import compute_mean_activity_time_s
from petlift.io.labels import read_labels
from tests.image_files import SPATIAL_DIMENSIONS, write_ecat, write_minc, write_siemens_image, write_stir_image

VALUES = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
DYNAMIC_VALUES = np.stack([VALUES, VALUES + 200, VALUES + 400], axis=-1)
AFFINE = nib.affines.from_matvec(np.diag([-2.0, 3, 4]), (10, 20, 30))
NIBABEL_DATA_DIRECTORY = Path(nib.__file__).parent / "tests" / "data"
HALF_LIFE_S = 6586.2


def locate_value_mm(volume, value):
    return volume.grid.to_mm(np.argwhere(volume.array == value)[0]).tolist()


@pytest.mark.parametrize("image_class", [nib.Nifti1Pair, nib.Nifti2Pair])
@pytest.mark.parametrize("name", ["pet.hdr", "pet.img", "pet.img.gz", "PET.HDR"])
def test_read_nifti_opens_a_pair_by_either_file(tmp_path, image_class, name):
    image_class(VALUES, AFFINE).to_filename(tmp_path / name)
    (tmp_path / f"{name[:3]}.json").write_text('{"Units": "kBq/mL"}')
    volume = read_image(tmp_path / name)
    np.testing.assert_array_equal(volume.array, VALUES)
    np.testing.assert_array_equal(volume.affine, AFFINE)
    assert (volume.unit, info(tmp_path / name)[0].unit) == (Unit.KBQ_PER_ML, Unit.KBQ_PER_ML)


def test_read_nifti_reports_why_a_pair_is_unusable(tmp_path):
    nib.AnalyzeImage(VALUES, AFFINE).to_filename(tmp_path / "a.img")
    with pytest.raises(PetliftError, match=r"Analyze 7\.5, which does not define the left-right orientation"):
        read_image(tmp_path / "a.hdr")
    (tmp_path / "a.img").rename(tmp_path / "b.img")
    with pytest.raises(PetliftError, match=r"no data file a\.img"):
        read_image(tmp_path / "a.hdr")
    with pytest.raises(PetliftError, match="data file without its header"):
        read_image(tmp_path / "b.img")


@pytest.mark.parametrize("version", [1, 2])
def test_read_minc_follows_any_dimension_order(tmp_path, version):
    names = (*SPATIAL_DIMENSIONS, "time")
    for order in permutations(range(4)):
        dimensions = tuple(names[axis] for axis in order)
        path = write_minc(tmp_path / "a.mnc", DYNAMIC_VALUES.transpose(order), version=version, dimensions=dimensions)
        volume = read_image(path).reorient_to_ras()
        np.testing.assert_array_equal(volume.array, DYNAMIC_VALUES)
        assert (volume.grid.voxel_mm, volume.acquisition.frame_starts_s) == ((2, 3, 4), None)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("times", "attributes"),
    [
        ([0.0, 60, 180], {"units": "s"}),
        ([30.0, 120, 330], {"alignment": "centre"}),
        ([0.0, 1, 3], {"units": "minutes"}),
    ],
)
def test_read_minc_reads_unequal_frame_times(tmp_path, version, times, attributes):
    widths = np.array([60.0, 120, 300]) / (60 if attributes.get("units") == "minutes" else 1)
    variables = {
        "time": (times, ("time",), {"spacing": "irregular"} | attributes),
        "time-width": (widths, ("time",), {}),
    }
    dimensions = ("time", *SPATIAL_DIMENSIONS[::-1])
    path = write_minc(tmp_path / "a.mnc", DYNAMIC_VALUES.T, version=version, dimensions=dimensions, variables=variables)
    acquisition = read_image(path).acquisition
    assert (acquisition.frame_starts_s, acquisition.frame_durations_s) == ((0, 60, 180), (60, 120, 300))


@pytest.mark.parametrize("version", [1, 2])
def test_read_minc_scales_each_slice_and_keeps_invalid_values_missing(tmp_path, version):
    stored_values = np.full((2, 3, 4), 20_000, np.uint16)
    stored_values[0, 0, 0], stored_values[1, 0, 0] = 50_000, 40_000
    variables = {"image-min": ([0.0, 10.0], ("zspace",), {}), "image-max": ([2.0, 30.0], ("zspace",), {})}
    attributes = {"valid_range": np.array([0.0, 40_000]), "signtype": "unsigned"}
    path = write_minc(tmp_path / "a.mnc", stored_values, version=version, variables=variables, **attributes)
    (gzip_path := tmp_path / "a.mnc.gz").write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_allclose(read_image(gzip_path).array[:, 0, :2], [[np.nan, 1], [30, 20]], rtol=1e-6)


@pytest.mark.parametrize("name", ["tiny", "small", "minc1_4d", "minc2_4d", "minc1_1_scale", "minc2-no-att"])
def test_read_minc_agrees_with_nibabel_on_its_sample_files(name):
    expected, actual = (
        nib.load(NIBABEL_DATA_DIRECTORY / f"{name}.mnc"),
        read_image(NIBABEL_DATA_DIRECTORY / f"{name}.mnc"),
    )
    array = np.moveaxis(actual.array, 3, 0) if actual.is_dynamic else actual.array
    np.testing.assert_allclose(array, expected.get_fdata(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(actual.affine, expected.affine)


def test_read_minc_rejects_uneven_slice_spacing(tmp_path):
    variables = {"zspace": ([0.0, 2, 4, 9], ("zspace",), {"spacing": "irregular"})}
    with pytest.raises(PetliftError, match=r"zspace .* unevenly spaced"):
        read_image(write_minc(tmp_path / "a.mnc", VALUES, variables=variables))


def test_read_labels_restores_byte_scaled_minc_labels(tmp_path):
    labels = VALUES % 12
    variables = {"image-max": (11.0, (), {})}
    path = write_minc(tmp_path / "a.mnc", np.rint(labels * 255 / 11).astype(np.uint8), version=2, variables=variables)
    np.testing.assert_array_equal(read_labels(path).array, labels)


@pytest.mark.parametrize("name", ["a.hdr", "a.mgz", "a.mnc", "a.nrrd", "a.mha", "a.hv", "a.v.hdr"])
def test_read_image_preserves_nan_in_each_format(tmp_path, name):
    values, path = np.where(VALUES < 7, np.nan, VALUES), tmp_path / name
    if writer := {"a.mnc": write_minc, "a.hv": write_stir_image, "a.v.hdr": write_siemens_image}.get(name):
        writer(path, values)
    elif name in ("a.hdr", "a.mgz"):
        nib.save(nib.Nifti1Image(values, AFFINE), path)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(values), path)
    np.testing.assert_array_equal(np.sort(read_image(path).array, axis=None), np.sort(values, axis=None))


@pytest.mark.parametrize("orientation", [0, 3, 8])
def test_read_ecat_orients_axes_left_posterior_and_inferior(tmp_path, orientation):
    volume = read_image(write_ecat(tmp_path / "a.v", VALUES, patient_orientation=orientation))
    assert locate_value_mm(volume, 0) == pytest.approx([3, 6, 10])
    assert ("posture" in volume.acquisition.rules) == (orientation != 3)


def test_read_ecat_orders_and_scales_the_frames_of_several_directory_blocks(tmp_path):
    frame_numbers = np.random.default_rng(0).permutation(np.arange(1, 41)).tolist()
    frames = [
        {"scale_factor": frame_number, "frame_start_time": 60_000 * (frame_number - 1), "frame_duration": 60_000}
        for frame_number in frame_numbers
    ]
    stored_values = np.full((2, 2, 2, 40), -3)
    volume = read_image(
        write_ecat(
            tmp_path / "a.v", stored_values, frames=frames, frame_numbers=frame_numbers, ecat_calibration_factor=5
        )
    )
    assert volume.array[0, 0, 0].tolist() == [-15 * frame_number for frame_number in range(1, 41)]
    assert (volume.unit, volume.acquisition.frame_starts_s) == (Unit.BQ_PER_ML, tuple(range(0, 2400, 60)))


def write_ecat_scan(path, **fields):
    """Write 1,000 Bq/mL, one half-life after 200 MBq in 70 kg: SUV 0.7."""
    decay_factor = 2 ** ((300 + compute_mean_activity_time_s(600, HALF_LIFE_S)) / HALF_LIFE_S)
    frame = {
        "frame_start_time": 300_000,
        "frame_duration": 600_000,
        "decay_corr_fctr": decay_factor,
        "corrections_applied": 515,
    }
    defaults = {"isotope_name": "F-18", "isotope_halflife": HALF_LIFE_S, "dosage": 2e8, "patient_weight": 70}
    defaults |= {"scan_start_time": 10**9, "dose_start_time": 10**9 - 6586, "ecat_calibration_factor": 100}
    return write_ecat(path, np.full((2, 2, 2), 10), frames=[frame], **defaults | fields)


def test_read_ecat_gives_the_suv_and_no_free_text(tmp_path):
    path = write_ecat_scan(tmp_path / "a.v", patient_name="Zzyzx", radiopharmaceutical="FDG Zzyzx")
    (gzip_path := tmp_path / "a.v.gz").write_bytes(gzip.compress(path.read_bytes()))
    volume = read_image(gzip_path)
    np.testing.assert_allclose(to_suv(volume).array, 0.7, rtol=1e-3)
    assert (volume.acquisition.tracer, "Zzyzx" in repr(volume)) == ("FDG", False)


@pytest.mark.parametrize(
    "fields",
    [
        {"dosage": 5.4},
        {"dose_start_time": 0},
        {"dose_start_time": 10**9 + 500_000},
        {"calibration_unitS": 0},
        {"ecat_calibration_factor": 0},
        {"data_units": "ECAT counts/sec"},
    ],
)
def test_to_suv_rejects_an_unreliable_ecat_field(tmp_path, fields):
    volume = read_image(write_ecat_scan(tmp_path / "a.v", **fields))
    with pytest.raises(PetliftError, match=r"Give `\w+`"):
        to_suv(volume)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient_orientation": 2}, "left-right orientation"),
        ({"file_type": 11}, "not an image"),
        ({"frame_numbers": [1, 2, 1 + 2**24]}, "gates"),
        ({"frames": [{}, {}, {"x_pixel_size": 0.1}]}, "voxel sizes"),
        ({"frames": [dict.fromkeys(("x_dimension", "y_dimension"), 30_000)] * 3}, "past the limit"),
        ({"magic_number": ""}, "not an ECAT 7 file"),
    ],
)
def test_read_ecat_reports_why_a_file_is_unsupported(tmp_path, options, message):
    with pytest.raises(PetliftError, match=message):
        read_image(write_ecat(tmp_path / "a.v", DYNAMIC_VALUES, **options))


def test_read_ecat_reads_the_header_of_a_real_scan():
    volume = read_image(NIBABEL_DATA_DIRECTORY / "tinypet.v")
    np.testing.assert_allclose(
        volume.array, nib.ecat.load(NIBABEL_DATA_DIRECTORY / "tinypet.v").get_fdata()[..., 0], rtol=1e-6
    )
    acquisition = volume.acquisition
    assert (volume.unit, acquisition.attenuation_corrected, acquisition.injection_s) == (Unit.BQ_PER_ML, True, None)
    assert acquisition.decay_reference_s == pytest.approx(0, abs=2)


@pytest.mark.parametrize(
    ("position", "expected_mm"),
    [
        ("", [-1, -2, -3]),
        ("patient orientation := feet_in\npatient rotation := supine", [1, -2, 3]),
        ("patient orientation := head_in\npatient rotation := prone", [1, 2, -3]),
    ],
)
def test_read_image_orients_stir_by_patient_position(tmp_path, position, expected_mm):
    offsets = "".join(f"first pixel offset (mm) [{axis}] := {axis}\n" for axis in (1, 2, 3))
    write_stir_image(tmp_path / "a.hv", VALUES, extra_lines=offsets + position)
    for name in ("a.hv", "a.v"):
        volume = read_image(tmp_path / name)
        assert locate_value_mm(volume, 0) == expected_mm
        assert locate_value_mm(volume, 119) == (expected_mm + np.sign(expected_mm) * (6, 12, 20)).tolist()
        assert (volume.unit, volume.acquisition.half_life_s) == (Unit.UNKNOWN, None)


@pytest.mark.parametrize(
    ("extra_lines", "expected"),
    [
        ("quantification units := 2.5e-01", 29.75),
        ("quantification units := 2\nimage scaling factor[1] := 2", 238),
        ("quantification units := 1/cm\nimage scaling factor[1] := {1,1,1,1,1,3}", 357),
    ],
)
def test_read_image_applies_a_stir_slope_once(tmp_path, extra_lines, expected):
    assert read_image(write_stir_image(tmp_path / "a.hv", VALUES, extra_lines=extra_lines)).array.max() == expected


def test_read_image_reads_the_slope_and_times_of_each_stir_frame(tmp_path):
    extra_lines = "".join(
        f"image scaling factor[{frame_number}] := {frame_number}\n"
        f"image duration (sec)[{frame_number}] := {10 * frame_number}\n"
        f"image relative start time (sec)[{frame_number}] := {100 * frame_number}\n"
        for frame_number in (1, 2, 3)
    )
    volume = read_image(write_stir_image(tmp_path / "a.hv", DYNAMIC_VALUES, extra_lines=extra_lines))
    assert volume.array.min(axis=(0, 1, 2)).tolist() == [0, 400, 1200]
    assert (volume.acquisition.frame_starts_s, volume.acquisition.frame_durations_s) == ((100, 200, 300), (10, 20, 30))


@pytest.mark.parametrize(
    ("extra_lines", "expected_mm"),
    [
        ("start horizontal bed position (mm):=-50\nend horizontal bed position (mm):=-70", [4, 7.5, -50]),
        ("start horizontal bed position (mm):=-70\nend horizontal bed position (mm):=-50", [4, 7.5, -50]),
        ("%image info[1]:={0,-70,-9,-8,no slice}\n%image info[6]:={5,-50,-9,-8,no slice}", [9, 8, -50]),
    ],
)
def test_read_image_puts_the_first_siemens_plane_most_superior(tmp_path, extra_lines, expected_mm):
    volume = read_image(write_siemens_image(tmp_path / "a.v.hdr", VALUES, extra_lines=extra_lines))
    assert locate_value_mm(volume, 0) == expected_mm
    assert locate_value_mm(volume, 119) == np.subtract(expected_mm, (6, 12, 20)).tolist()


def test_read_image_gives_the_siemens_suv_and_no_free_text(tmp_path):
    path = write_siemens_image(tmp_path / "a.v.hdr", np.full((2, 2, 2), 500), extra_lines="%image slope:=2")
    volume = read_image(path, facts=Facts(weight_kg=70))
    np.testing.assert_allclose(to_suv(volume).array, 0.7, rtol=1e-3)
    assert (volume.modality, volume.acquisition.time_zero, "Zzyzx" in repr(volume)) == (Modality.PET, None, False)


@pytest.mark.parametrize(
    ("writer", "extra_lines", "message"),
    [
        (write_stir_image, "!matrix size [3] := 5", "belongs to another header"),
        (write_stir_image, "!matrix size [3] := 100000000", "past the limit"),
        (write_stir_image, "matrix axis label [3] := view", "sinogram"),
        (write_stir_image, "!version of keys := CASToRv3.1", "which side is left"),
        (write_stir_image, "patient rotation := left", "patient position"),
        (write_siemens_image, "%patient orientation:=FFS", "order of its planes"),
        (write_siemens_image, "%SMS-MI header name space:=image main header", "only lists other headers"),
    ],
)
def test_read_image_reports_why_interfile_is_unsupported(tmp_path, writer, extra_lines, message):
    with pytest.raises(PetliftError, match=message):
        read_image(writer(tmp_path / "a.v.hdr", VALUES, extra_lines=extra_lines))


@pytest.mark.parametrize(
    "name",
    [
        "interfile/mMR_sinogram.s.hdr",
        "interfile/template_span11.hs",
        "mmr-raw/norm.n.hdr",
        "mmr-raw/small_listmode_file.l.hdr",
    ],
)
def test_read_image_rejects_raw_data(data, name):
    with pytest.raises(PetliftError, match="sinogram"):
        read_image(data / name)
