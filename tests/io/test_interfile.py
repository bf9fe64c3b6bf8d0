"""Reading and writing of Interfile sinograms, and loading of scanner descriptions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petlift import BIOGRAPH_MMR, SCANNERS, PetliftError, Sinogram, SinogramFile, write_sinogram
from petlift.io.scanners import load_scanner
from tests.scenes import SMALL_SCANNER
from tests.sinogram_files import write_siemens_sinogram, write_stir_sinogram


def create_random_sinogram(scanner=SMALL_SCANNER):
    lor_count = scanner.view_count * scanner.radial_bins
    values = np.random.default_rng(0).integers(0, 120, (lor_count, scanner.plane_count)).astype(np.float32)
    return Sinogram(scanner, np.arange(lor_count), values)


@given(
    st.integers(1, 5),
    st.randoms(),
    st.booleans(),
    st.sampled_from(["<f4", ">f4", "<f8", ">i2", "<u2", "i1"]),
    st.sampled_from([0, 7]),
)
def test_sinogram_file_reads_stir_dialect_in_any_order_and_dtype(
    tmp_path_factory, span, rng, is_view_major, dtype, offset
):
    sinogram = create_random_sinogram(replace(SMALL_SCANNER, span=span))
    segment_count = len(sinogram.scanner.segments)
    segment_order = rng.sample(range(segment_count), segment_count)
    path = tmp_path_factory.mktemp("s") / "a.hs"
    write_stir_sinogram(
        sinogram, path, segment_order=segment_order, is_view_major=is_view_major, dtype=dtype, offset=offset
    )
    sinogram_file, lor_indices = SinogramFile.open(path), sinogram.scanner.lines_within(40)
    np.testing.assert_array_equal(sinogram_file.read().values, sinogram.values)
    np.testing.assert_array_equal(sinogram_file.read(lor_indices).values, sinogram.values[lor_indices])
    np.testing.assert_allclose(sinogram_file.scanner.lor_endpoints_mm, sinogram.scanner.lor_endpoints_mm, atol=1e-6)


def test_write_sinogram_round_trip_fills_omitted_lors_with_zeros(tmp_path):
    full_sinogram = create_random_sinogram(replace(SMALL_SCANNER, view_offset_degrees=-5, segment_ends=(1, 2, 3, 6)))
    lor_indices = full_sinogram.scanner.lines_within(40)
    write_sinogram(Sinogram(full_sinogram.scanner, lor_indices, full_sinogram.values[lor_indices]), tmp_path / "å b.hs")
    loaded_sinogram = SinogramFile.open(tmp_path / "å b.hs").read()
    np.testing.assert_array_equal(
        loaded_sinogram.values, full_sinogram.values * np.isin(full_sinogram.lines, lor_indices)[:, None]
    )
    assert (loaded_sinogram.scanner.segments, loaded_sinogram.scanner.view_offset_degrees) == (
        full_sinogram.scanner.segments,
        -5,
    )


def test_sinogram_file_reads_siemens_prompts_and_randoms(tmp_path):
    prompts = create_random_sinogram(replace(BIOGRAPH_MMR, span=3, max_ring_difference=4, radial_bins=6))
    randoms = prompts.with_values(prompts.values + 1)
    sinogram_file = SinogramFile.open(
        write_siemens_sinogram(prompts, tmp_path / "a.s.hdr", randoms=randoms, position="FFP")
    )
    np.testing.assert_array_equal(sinogram_file.read().values, prompts.values)
    np.testing.assert_array_equal(sinogram_file.read(kind="randoms").values, prompts.values + 1)
    assert sinogram_file.posture == "FFP"


def test_sinogram_file_does_not_return_prompts_for_missing_randoms(tmp_path):
    write_sinogram(create_random_sinogram(), tmp_path / "a.hs")
    with pytest.raises(PetliftError, match="no data set of the type 'randoms'"):
        SinogramFile.open(tmp_path / "a.hs").read(kind="randoms")


def test_load_scanner_parses_published_mmr_headers(data, tmp_path):
    stir_scanner = load_scanner(data / "interfile" / "template_span11.hs")
    assert stir_scanner.segments == BIOGRAPH_MMR.segments
    np.testing.assert_allclose(stir_scanner.lor_endpoints_mm, BIOGRAPH_MMR.lor_endpoints_mm, atol=1e-6)
    with pytest.raises(PetliftError, match="is compressed"):
        load_scanner(siemens_path := data / "interfile" / "mMR_sinogram.s.hdr")
    (tmp_path / "a.hdr").write_text(siemens_path.read_text().replace("compression:=on", "compression:=off"))
    assert load_scanner(tmp_path / "a.hdr").plane_count == 4084


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matrix axis label [5] := timing positions", "time-of-flight"),
        ("%number of TOF time bins:=13", "time-of-flight"),
        ("data format:=CoincidenceList", "list-mode"),
        ("%compression:=on", "compressed"),
        ("applied corrections := {arc correction}", "arc-corrected"),
        ("number of time frames := 3", "frames"),
        ("!matrix size [3] := 18", "mashed"),
        ("Number of rings := 9", "segments"),
        ("Distance between rings (cm) := 0,4", "distance between rings"),
        ("!matrix size [1] := 39", "truncated, or belongs to another"),
        ("name of data file := elsewhere.s", "does not exist"),
        ("; petlift format version := 2", "later petlift"),
    ],
)
def test_sinogram_file_rejects_unsupported_data_with_specific_message(tmp_path, line, message):
    with pytest.raises(PetliftError, match=message):
        SinogramFile.open(write_stir_sinogram(create_random_sinogram(), tmp_path / "a.hs", extra_lines=line)).read()


@settings(max_examples=300)
@given(
    st.integers(0, 20),
    st.one_of(st.text(max_size=8), st.integers(-5, 10**12).map(str), st.sampled_from(["nan", "{}", "{1,2}", "1e99"])),
)
def test_sinogram_file_reads_or_rejects_corrupted_header(tmp_path_factory, line_index, value):
    path = write_stir_sinogram(create_random_sinogram(), tmp_path_factory.mktemp("s") / "a.hs")
    lines = path.read_text().splitlines()
    lines[line_index] = f"{lines[line_index].partition(':=')[0]}:= {value}"
    path.write_text("\n".join(lines), errors="replace")
    try:
        outcome = SinogramFile.open(path).read().values.size
    except PetliftError as error:
        outcome = path.name in str(error)
    assert outcome in (
        True,
        create_random_sinogram().values.size,
    )  # An error that names the sinogram_file, or a complete sinogram.


def test_load_scanner_validates_json_description(tmp_path):
    fields = {
        "rings": 8,
        "ring_pitch_mm": 4,
        "crystals_per_ring": 72,
        "radius_mm": 100,
        "radial_bins": 40,
        "max_ring_difference": 7,
        "span": 1,
    }
    (path := tmp_path / "scanner.json").write_text(json.dumps(fields))
    assert load_scanner(path).plane_count == 64
    for changes, message in (
        ({"radius_mm": 10}, "centimetres"),
        ({"gap_periods": 9}, "gap_periods"),
        ({"rings": "many"}, "rings"),
    ):
        path.write_text(json.dumps(fields | changes))
        with pytest.raises(PetliftError, match=message):
            load_scanner(path)


def remove_lines(path, *keys):
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line for line in lines if not any(key in line.lower() for key in keys)))
    return path


@pytest.mark.parametrize("corrections", ["{arc corrected}", "{normalisation, Arc_Correction}", "", None])
def test_sinogram_file_rejects_data_that_stir_treats_as_arc_corrected(tmp_path, corrections):
    path = write_stir_sinogram(
        create_random_sinogram(), tmp_path / "a.hs", extra_lines=f"applied corrections := {corrections}"
    )
    if corrections is None:
        remove_lines(path, "applied corrections")
    with pytest.raises(PetliftError, match="is arc-corrected" if corrections else r"applied corrections := \{None\}"):
        SinogramFile.open(path)


@pytest.mark.parametrize(
    ("system_name", "scanner_key"), [("Siemens mMR", "mmr"), ("1208", "vision600"), ("GE Signa PET/MR", "signa")]
)
@pytest.mark.parametrize("omitted_keys", [(), ("diameter",), ("number of rings", "detectors", "diameter", "distance")])
def test_load_scanner_takes_omitted_geometry_from_named_scanner(tmp_path, system_name, scanner_key, omitted_keys):
    expected_scanner = replace(SCANNERS[scanner_key], radial_bins=2, span=1, max_ring_difference=0)
    diameter_cm = {"mmr": 65.6, "vision600": 82, "signa": 62.36}[scanner_key]
    extra_lines = f"originating system := {system_name}\nInner ring diameter (cm) := {diameter_cm}"
    path = remove_lines(
        write_stir_sinogram(create_random_sinogram(expected_scanner), tmp_path / "a.hs", extra_lines=extra_lines),
        "depth",
        *omitted_keys,
    )
    np.testing.assert_allclose(load_scanner(path).lor_endpoints_mm, expected_scanner.lor_endpoints_mm, atol=1e-6)
    assert load_scanner(path).ring_pitch_mm == pytest.approx(expected_scanner.ring_pitch_mm)


def test_load_scanner_requires_depth_of_interaction_for_unknown_scanner(tmp_path):
    path = write_stir_sinogram(
        create_random_sinogram(), tmp_path / "a.hs", extra_lines="originating system := ECAT 962"
    )
    assert load_scanner(path).radius_mm == pytest.approx(SMALL_SCANNER.radius_mm)
    with pytest.raises(PetliftError, match="depth of interaction"):
        load_scanner(remove_lines(path, "depth"))


def test_sinogram_file_ignores_inline_comments(tmp_path):
    path = write_stir_sinogram(sinogram := create_random_sinogram(), tmp_path / "a.hs")
    path.write_text(path.read_text().replace("\n", " ; was := 3\n"))
    np.testing.assert_array_equal(SinogramFile.open(path).read().values, sinogram.values)
    write_sinogram(sinogram, tmp_path / "b;c.hs")
    np.testing.assert_array_equal(SinogramFile.open(tmp_path / "b;c.hs").read().values, sinogram.values)


@pytest.mark.parametrize("system_name", ["userdefined", "Siemens Vision 600"])
def test_load_scanner_prefers_header_view_offset_to_vision_600_default(tmp_path, system_name):
    """A sinogram that was projected without the default view offset has an offset of 0 in its header."""
    vision_scanner = replace(SCANNERS["vision600"], radial_bins=2, span=1, max_ring_difference=0)
    assert np.radians(vision_scanner.view_offset_degrees) == pytest.approx(0.0324)
    for scanner in (vision_scanner, replace(vision_scanner, view_offset_degrees=0)):
        write_sinogram(create_random_sinogram(scanner), path := tmp_path / "a.hs", overwrite=True)
        path.write_text(path.read_text().replace("userdefined", system_name))
        np.testing.assert_allclose(load_scanner(path).lor_endpoints_mm, scanner.lor_endpoints_mm, atol=1e-6)
