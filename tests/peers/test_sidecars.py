"""Reading the sidecars that dcm2niix writes, and writing sidecars that the BIDS validator accepts."""

import json
import zipfile
from datetime import time

import numpy as np
import pytest

from petlift import Facts, PetliftError, convert, denoise_cohort
from tests.peers.test_dicom_tools import assert_valid_bids, run_dcm2niix
from tests.scenes import write_bids_dataset

pytestmark = pytest.mark.peer


@pytest.mark.parametrize(
    ("archive_name", "series", "injection_time", "decay_reference_time"),
    [
        ("suv-reference/DRO_3_0", "", time(10), None),
        ("suv-reference/DRO_3_1", "", time(10), None),
        ("suv-reference/DRO_3_2", "", time(10), time(11)),
        ("suv-reference/DRO_4_2", "", time(23, 30), None),
        ("phantom-scans/PhilipsGeminiPETMR-Unimedizin", "reqCTAC", time(13, 59), None),
        ("phantom-scans/GeneralElectricAdvance-NIMH", "3d_unif", time(9, 23, 45), time(9, 23, 45)),
    ],
)
def test_dcm2niix_sidecar_gives_the_suv_of_its_dicom(
    data, tmp_path, archive_name, series, injection_time, decay_reference_time
):
    with zipfile.ZipFile(data / f"{archive_name}.zip") as archive:
        archive.extractall(tmp_path / "in", [entry for entry in archive.namelist() if series in entry])
    expected = convert(tmp_path / "in", units="suv", facts=Facts(weight_kg=70)).reorient_to_ras().array
    image_path, facts = run_dcm2niix(tmp_path / "in"), {"weight_kg": 70, "injection_time": injection_time}
    if decay_reference_time:
        with pytest.raises(PetliftError, match="`decay_reference_time`"):
            convert(image_path, units="suv", facts=Facts(**facts))
    actual = convert(image_path, units="suv", facts=Facts(**facts, decay_reference_time=decay_reference_time)).array
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_derivative_is_valid_bids_with_unknown_text_and_rejected_values(tmp_path):
    (sidecar_path,) = write_bids_dataset(tmp_path / "raw").rglob("*_pet.json")
    keys = ("Manufacturer", "TracerName", "ReconMethodName", "AttenuationCorrection", "ModeOfAdministration")
    changes = dict.fromkeys(keys, "Quimby") | {"InjectedRadioactivity": 1e9, "InjectionStart": 9000}
    sidecar_path.write_text(json.dumps(json.loads(sidecar_path.read_text()) | changes))
    (outcome,) = denoise_cohort(tmp_path / "raw", tmp_path / "out")
    assert_valid_bids(tmp_path / "out")
    with pytest.raises(PetliftError, match=r"dose must be from.*after the end of the scan"):
        convert(outcome.output, units="suv")
