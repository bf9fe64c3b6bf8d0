import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import PetliftError, Protocol, Unit, bias, simulate
from petlift.datasets.manifest import read_manifest
from petlift.io.images import write_image
from petlift.io.label_names import find_label_table, read_label_names
from petlift.runtime.errors import ArgumentError, DataError
from petlift.simulation.heads import load_builtin_head
from petlift.simulation.labels import BRAIN_LABELS
from petlift.simulation.protocol import draw_random_protocol
from petlift.simulation.scans import simulate_scans
from petlift.simulation.subjects import draw_subject
from tests.scenes import SHORT_MMR, create_folded_sphere

SHORT_SCANNER_PROTOCOL = Protocol(scanner=SHORT_MMR)


@pytest.fixture(name="subject", scope="module")
def create_subject():
    return draw_subject(load_builtin_head(), np.random.default_rng(0))


@pytest.mark.integration
@pytest.mark.parametrize("method", ["osem", "fbp"])
@pytest.mark.parametrize(("low_dose_mode", "expected_correlation"), [("later", 0), ("thinned", 0.5)])
def test_simulate_scans_at_quarter_dose_doubles_noise_and_preserves_mean(
    subject, method, low_dose_mode, expected_correlation
):
    protocol = SHORT_SCANNER_PROTOCOL.with_changes(low_dose=low_dose_mode, method=method)
    images = simulate_scans(subject, protocol, np.random.default_rng(0))
    brain_mask = np.isin(images["labels"].array, BRAIN_LABELS)
    low_dose_noise, full_dose_noise = (
        (images[column].array - images["noise_free"].array)[brain_mask] for column in ("low_dose", "full_dose")
    )
    assert low_dose_noise.std() / full_dose_noise.std() == pytest.approx(2, rel=0.1)
    assert np.corrcoef(low_dose_noise, full_dose_noise)[0, 1] == pytest.approx(expected_correlation, abs=0.04)
    assert abs(bias(images["low_dose"], images["noise_free"], brain_mask)) < 0.01
    assert abs(bias(images["noise_free"], images["activity"], images["labels"].array > 0)) < 0.02


@pytest.mark.integration
def test_simulate_scans_applies_uptake_drift_to_later_scan(subject):
    images = simulate_scans(subject, SHORT_SCANNER_PROTOCOL.with_changes(uptake_drift=0.08), np.random.default_rng(0))
    assert bias(images["low_dose"], images["full_dose"], images["labels"].array > 0) == pytest.approx(0.08, abs=0.01)


@given(st.integers(0, 2**32))
def test_draw_random_protocol_preserves_explicit_settings(seed):
    protocol = draw_random_protocol(np.random.default_rng(seed), Protocol(dose=0.25, fwhm_mm=0))
    assert (protocol.dose, protocol.fwhm_mm, protocol.axial_fwhm_mm) == (0.25, 0, None)
    assert protocol.subsets <= protocol.scanner.view_count // 4


@pytest.mark.slow
def test_simulate_depends_on_seed_but_not_on_thread_count(tmp_path, monkeypatch):
    def compute_digests(directory_name, seed):
        cases = read_manifest(simulate(tmp_path / directory_name, subjects=1, phantoms=1, randomise=True, seed=seed))
        return [
            case.read_image(column).compute_voxel_digest() for case in cases for column in ("low_dose", "full_dose")
        ]

    reference_digests = compute_digests("a", 5)
    assert not set(reference_digests) & set(compute_digests("b", 6))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert compute_digests("c", 5) == reference_digests


@pytest.mark.integration
def test_simulate_writes_manifest_images_and_ground_truth(tmp_path):
    protocol = SHORT_SCANNER_PROTOCOL.with_changes(voxel_mm=3)
    cases = read_manifest(simulate(tmp_path, subjects=2, protocol=protocol))
    assert sorted(case.group for case in cases) == ["mci", "normal"]
    images = {column: cases[0].read_image(column) for column in cases[0].images}
    assert {"low_dose", "full_dose", "noise_free", "labels", "lesions", "t1"} < set(images)
    assert all(image.grid.has_same_geometry(images["low_dose"].grid) for image in images.values())
    assert (images["low_dose"].unit, images["low_dose"].grid.voxel_mm) == (Unit.BQ_PER_ML, (3, 3, 3))
    assert images["low_dose"].acquisition.is_simulated
    ground_truth = json.loads((tmp_path / cases[0].subject / "truth.json").read_text())
    assert len(ground_truth["lesions"]) == 2
    assert read_label_names(find_label_table(cases[0].images["labels"]))[20] == "left_hippocampus"
    assert Protocol(**ground_truth["protocol"]).model_dump() == protocol.model_dump()


def test_simulate_writes_nothing_if_anatomy_is_missing(tmp_path):
    with pytest.raises(PetliftError, match="does not exist"):
        simulate(tmp_path / "cohort", anatomy=[tmp_path / "absent.nii"])
    assert not any(tmp_path.iterdir())


def test_simulate_names_file_of_unsuitable_anatomy(tmp_path):
    write_image(create_folded_sphere(), tmp_path / "pet.nii")
    with pytest.raises(DataError, match=r"pet\.nii: `anatomy` must be a 3D image of integer labels"):
        simulate(tmp_path / "cohort", anatomy=[tmp_path / "pet.nii"])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"subjects": 0}, "`subjects` and `phantoms` .* got 0 and 0"),
        ({"mci_fraction": float("nan")}, "`mci_fraction` .* got nan"),
        ({"lesions": 31}, "`lesions` must be from 0 to 30, got 31"),
        ({"severe_atrophy_fraction": 2}, "`severe_atrophy_fraction` must be from 0 to 1, got 2"),
        ({"tracers": ["water"]}, "`tracers` .* got .*water"),
        ({"seed": -1}, "`seed` must be >= 0, got -1"),
        ({"protocol": Protocol(low_dose="thinned", uptake_drift=0.1)}, "`uptake_drift` must be 0 .* got 0.1"),
    ],
)
def test_simulate_names_invalid_argument_and_value(tmp_path, arguments, expected_message):
    with pytest.raises(ArgumentError, match=expected_message):
        simulate(tmp_path / "cohort", **arguments)
    assert not any(tmp_path.iterdir())
