"""`regions` on dynamic scans: frame times, windows, time-activity curves and motion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from petlift import Acquisition, ArgumentError, DataError, MetadataError, Unit, regions, to_suv, write_image
from tests.scenes import add_noise, build_small_head, select_regions
from tests.workflows.region_scenes import ACQUISITION, create_box_labels, create_box_scan, read_rows

HALF_LIFE_S = 1221.8
TIMED_ACQUISITION = replace(
    ACQUISITION,
    half_life_s=HALF_LIFE_S,
    injection_s=-600.0,
    frame_starts_s=(0.0, 60.0, 300.0, 900.0),
    frame_durations_s=(60.0, 240.0, 600.0, 1200.0),
)
FRAME_GAINS = (1, 2, 3, 5)


def create_dynamic_scan(**changes):
    return create_box_scan(acquisition=replace(TIMED_ACQUISITION, **changes), frame_gains=FRAME_GAINS)


def measure_window(scan, window_s, **options):
    """Return the row of label 17, whose activity is 3,000 Bq/mL times the frame's gain."""
    return regions(scan, labels=create_box_labels(), window_s=window_s, realign=False, **options).rows[1]


def test_regions_has_start_and_end_of_each_frame():
    rows = regions(create_dynamic_scan(), labels=create_box_labels(), realign=False).rows[:4]
    assert [(row["frame_start_s"], row["frame_end_s"]) for row in rows] == [(0, 60), (60, 300), (300, 900), (900, 2100)]


@pytest.mark.parametrize("seed", range(4))
def test_regions_window_is_time_average_of_curve(seed):
    start_s, end_s = sorted(np.random.default_rng(seed).choice(2101, 2, replace=False).tolist())
    gain_by_second = np.repeat(FRAME_GAINS, np.int64(TIMED_ACQUISITION.frame_durations_s))
    expected_mean = 3000 * gain_by_second[start_s:end_s].mean()
    from_scan = measure_window(create_dynamic_scan(), (start_s, end_s), window_origin="scan")
    from_injection = measure_window(create_dynamic_scan(), (start_s + 600, end_s + 600))
    assert (from_scan["mean_bq_per_ml"], from_injection["mean_bq_per_ml"]) == pytest.approx((expected_mean,) * 2)
    assert (from_injection["window_origin"], from_injection["window_covered_s"]) == ("injection", end_s - start_s)


def test_regions_window_suvr_is_ratio_of_means():
    scan = create_dynamic_scan()
    scan.array[create_box_labels().array == 8] = 1000
    expected_suvr = 3 * (600 * 3 + 1200 * 5) / 1800
    assert measure_window(scan, (900, 2700), suvr_region=[8])["mean_suvr"] == pytest.approx(expected_suvr)


@pytest.mark.parametrize("is_stored_as_suv", [False, True])
def test_regions_window_gives_same_result_with_and_without_decay_correction(is_stored_as_suv):
    corrected_scan = create_dynamic_scan(decay_correction="START", decay_reference_s=0.0)
    frame_times = zip(TIMED_ACQUISITION.frame_starts_s, TIMED_ACQUISITION.frame_durations_s, strict=True)
    decay_fractions = [
        np.mean(0.5 ** ((start + 0.5 + np.arange(length)) / HALF_LIFE_S)) for start, length in frame_times
    ]
    uncorrected_scan = create_dynamic_scan(decay_correction="NONE").with_array(corrected_scan.array * decay_fractions)
    expected_row = measure_window(corrected_scan, (700, 2400))
    actual_row = measure_window(to_suv(uncorrected_scan) if is_stored_as_suv else uncorrected_scan, (700, 2400))
    for column in ("mean_bq_per_ml", "mean_suv", "peak_suv"):
        assert actual_row[column] == pytest.approx(expected_row[column], rel=1e-5)


def test_regions_window_excludes_nan_voxels_of_its_own_frames_only():
    scan = create_dynamic_scan()
    scan.array[..., 1], scan.array[4, :, :, 3] = np.nan, np.nan
    row = measure_window(scan, (900, 2700))
    assert (row["voxels"], row["mean_bq_per_ml"]) == (5 * 16, pytest.approx(13_000))


def test_regions_window_reports_partly_covered_frames_and_window():
    table = regions(create_dynamic_scan(), labels=create_box_labels(), window_s=(1200, 2730), realign=False)
    assert "frame 3 counts for 300 of its 600 s; the frames cover 98.0% of the window" in " ".join(table.notes)
    assert table.rows[1]["mean_bq_per_ml"] == pytest.approx(3000 * (300 * 3 + 1200 * 5) / 1500)


@pytest.mark.parametrize(
    ("changes", "window_s", "error_type", "message"),
    [
        ({}, (0, 1200), DataError, "cover 50% .* span 10 to 45 min"),
        ({"frame_durations_s": (60, 240, 100, 1200)}, (900, 2700), DataError, "cover 72%"),
        ({"frame_durations_s": (60, 300, 900, 2100)}, (900, 2700), MetadataError, "overlap"),
        ({"frame_durations_s": (60,)}, (900, 2700), MetadataError, "1 frame durations for 4"),
        ({"injection_s": None}, (900, 2700), MetadataError, "injection time is missing.*window_origin"),
        ({"decay_correction": None}, (900, 2700), MetadataError, "decay correction is not stated"),
        ({"decay_correction": "NONE", "half_life_s": None}, (900, 2700), MetadataError, "half-life"),
        ({}, (900, 900), ArgumentError, "later"),
        ({}, (900, np.nan), ArgumentError, "finite"),
    ],
)
def test_regions_rejects_window_that_metadata_does_not_support(changes, window_s, error_type, message):
    with pytest.raises(error_type, match=message):
        measure_window(create_dynamic_scan(**changes), window_s)


def test_regions_rejects_window_of_static_scan():
    with pytest.raises(DataError, match="one frame"):
        measure_window(create_box_scan(), (0, 60))


@pytest.fixture(name="command_arguments")
def write_dynamic_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(create_dynamic_scan().to_unit(Unit.KBQ_PER_ML), "pet.nii")
    write_image(create_box_labels(), "labels.nii")
    return "regions", "pet.nii", "--labels", "labels.nii", "--no-realign", "-o", "table.csv"


@pytest.mark.parametrize("window_text", ["15m-45m", "15-45min", "900s,0.75h"])
def test_regions_command_parses_window(petlift_command, command_arguments, tmp_path, window_text):
    exit_code, text = petlift_command(*command_arguments, "--window", window_text)
    assert (exit_code, "15 to 45 min after the injection" in text) == (0, True)
    assert read_rows(tmp_path / "table.csv")[1]["mean_bq_per_ml"] == "13000"


@pytest.mark.parametrize("window_text", ["15-45", "15m", "45m-15m"])
def test_regions_command_rejects_invalid_window(petlift_command, command_arguments, window_text):
    exit_code, text = petlift_command(*command_arguments, "--window", window_text)
    assert (exit_code, "--window" in text) == (2, True)


def test_regions_command_writes_every_frame_in_petprep_layout(petlift_command, command_arguments, tmp_path):
    (tmp_path / "labels.tsv").write_text("index\tname\n8\tcerebellum\n47\tcerebellum\n17\t=Left\n")
    scan = create_dynamic_scan().to_unit(Unit.KBQ_PER_ML)
    scan.array[..., 1] = np.nan
    write_image(scan, "pet.nii", overwrite=True)
    options = ("--tacs-out", "tacs.tsv", "--composite", "both=17,53", "--window", "15m-45m")
    assert petlift_command(*command_arguments, *options)[0] == 0
    assert (tmp_path / "tacs.tsv").read_bytes().decode().split("\n")[:3] == [
        "frame_start\tframe_end\tcerebellum_8\t'=Left\tcerebellum_47\tlabel_53\tboth",
        "0\t60\t2000\t3000\t2000\t6000\t4000",
        "60\t300" + "\tn/a" * 5,
    ]


def test_regions_writes_nothing_if_curves_lack_frame_times(tmp_path):
    scan = create_dynamic_scan(frame_durations_s=None)
    outputs = {"tacs_output": tmp_path / "tacs.tsv", "labels_output": tmp_path / "labels.nii"}
    with pytest.raises(MetadataError, match="frame durations are missing"):
        regions(scan, tmp_path / "table.csv", labels=create_box_labels(), realign=False, **outputs)
    assert not list(tmp_path.iterdir())


def create_head_scan(last_frame_shift_mm):
    """Return four noisy frames of the built-in head, and its grey matter regions."""
    image, _, labels = build_small_head()
    shift_voxels = np.multiply((0, 0.6, 0.8), last_frame_shift_mm) / image.grid.voxel_mm
    moved_image = image.with_array(ndimage.shift(image.array, shift_voxels, mode="nearest").clip(0))
    frames = [add_noise(frame, 0.03, seed).array for seed, frame in enumerate([image, image, image, moved_image])]
    acquisition = Acquisition(
        decay_correction="ADMIN", frame_starts_s=(0, 300, 600, 900), frame_durations_s=(300,) * 4, injection_s=0
    )
    return replace(image, array=np.stack(frames, 3), acquisition=acquisition), select_regions(labels)


def get_suvrs(table):
    return np.array([row["mean_suvr"] for row in table.rows])


@pytest.mark.integration
def test_regions_corrects_suvr_of_frame_that_moved_6_mm():
    (still_scan, labels), (moved_scan, _) = create_head_scan(0), create_head_scan(6)
    options = {"labels": labels, "suvr_region": [34, 35], "force": True}
    expected_suvrs = get_suvrs(regions(still_scan, realign=False, **options))
    corrected_table, uncorrected_table = regions(moved_scan, **options), regions(moved_scan, realign=False, **options)
    np.testing.assert_allclose(get_suvrs(corrected_table), expected_suvrs, rtol=0.015)
    assert np.abs(get_suvrs(uncorrected_table) / expected_suvrs - 1).max() > 0.1
    assert [row["motion_mm"] for row in corrected_table.rows[:4]] == pytest.approx([0, 0, 0, 6], abs=0.5)
    assert [table.rows[0]["motion_correction"] for table in (corrected_table, uncorrected_table)] == ["applied", "off"]
    window_table = regions(moved_scan, window_s=(900, 1200), **options)
    np.testing.assert_allclose(get_suvrs(window_table), expected_suvrs[3::4], rtol=0.015)
    assert window_table.rows[0]["motion_mm"] == pytest.approx(6, abs=0.5)


@pytest.mark.integration
def test_regions_leaves_still_scan_unchanged():
    scan, labels = create_head_scan(0)
    measured_rows, unmeasured_rows = (regions(scan, labels=labels, realign=realign).rows for realign in (True, False))
    for column in ("voxels", "mean_bq_per_ml", "max_bq_per_ml", "peak_bq_per_ml"):
        assert [row[column] for row in measured_rows] == [row[column] for row in unmeasured_rows]
    assert {row["motion_correction"] for row in measured_rows} == {"not needed"}


def test_regions_records_that_motion_of_single_valid_frame_was_not_measured():
    scan = create_dynamic_scan()
    scan.array[..., 1:] = np.nan
    rows = regions(scan, labels=create_box_labels()).rows
    assert ({row["motion_correction"] for row in rows}, rows[0]["mean_bq_per_ml"]) == ({"not measured"}, 2000)
