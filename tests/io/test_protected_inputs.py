"""No output replaces an input or another output, even with --overwrite."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from petlift import Modality, PetliftError, Unit, Volume, simulate, train, write_dicom, write_image
from petlift.io.image_input import ImageInput
from petlift.io.images import read_image
from petlift.io.protected_inputs import ProtectedInputs
from tests.dicom_series import create_pet_slices, save_series

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"
SCAN = Volume(np.full((4, 4, 4), 1000.0), np.diag([3.0, 3, 3, 1]), Unit.BQ_PER_ML, Modality.PET)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(SCAN, "data/scan.nii.gz")


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_rejected(petlift_command, command, expected_message):
    initial_tree = read_tree()
    exit_code, printed_text = petlift_command(*command.split(), "--overwrite")
    assert (exit_code, expected_message in " ".join(printed_text.split())) == (2, True), printed_text
    assert read_tree() == initial_tree


@pytest.mark.parametrize(
    "output",
    ["data/scan.nii.gz", "data/scan.nii", "data/../data/scan.nii", "alias/scan.nii", "symbolic.nii.gz", "hard.nii.gz"],
)
def test_convert_rejects_every_name_of_its_input_and_sidecar(petlift_command, output):
    Path("alias").symlink_to("data")
    Path("symbolic.nii.gz").symlink_to("data/scan.nii.gz")
    Path("hard.nii.gz").hardlink_to("data/scan.nii.gz")
    assert_rejected(petlift_command, f"convert data/scan.nii.gz -o {output}", "the input data/scan.nii.gz")


def test_convert_does_not_create_a_sidecar_for_its_input(petlift_command):
    Path("data/scan.json").unlink()
    assert_rejected(petlift_command, "convert data/scan.nii.gz -o data/scan.nii --input-units bqml", "scan.json")


def test_convert_rejects_the_sidecar_of_another_image_and_replaces_an_earlier_output(petlift_command):
    write_image(SCAN, "other.nii.gz")
    assert_rejected(petlift_command, "convert data/scan.nii.gz -o other.nii", "existing image other.nii.gz")
    assert petlift_command("convert", "data/scan.nii.gz", "-o", "other.nii.gz", "--overwrite")[0] == 0
    assert petlift_command("convert", "data/scan.nii.gz", "-o", "data/scan.suv.nii")[0] == 0


@pytest.mark.parametrize("output", ["bids/pet.nii", "bids/sub-01/pet/sub-01_pet.nii"])
def test_convert_rejects_a_sidecar_that_its_input_would_inherit(petlift_command, output):
    write_image(SCAN, image := "bids/sub-01/pet/sub-01_trc-FDG_pet.nii")
    Path("bids/dataset_description.json").write_text("{}")
    assert_rejected(petlift_command, f"convert {image} -o {output}", "BIDS inheritance")
    assert petlift_command("convert", image, "-o", image.replace("_pet", "_desc-copy_pet"))[0] == 0


def test_dicom_output_keeps_the_selected_series_and_may_be_inside_the_export(petlift_command):
    save_series(create_pet_slices(), Path("export"))
    write_dicom(read_image("export"), "export/derived", like="export")
    Path("links").mkdir()
    for path in Path("export/derived").iterdir():
        Path("links", path.stem).symlink_to(path.absolute())
    for inputs in ("export/derived", "export --series 1003", "links", "export --series 3 --like export/derived"):
        assert_rejected(petlift_command, f"convert {inputs} -o export/derived --format dicom", "the input")
    assert_rejected(petlift_command, "convert export --series 3 -o export --format dicom", "is the input")
    command = "convert export --series 3 -o export/derived --format dicom --overwrite"
    assert petlift_command(*command.split())[0] == 0


@pytest.mark.parametrize(
    "outputs",
    [
        {"images": ["a.nii", "a.nii.gz"]},
        {"images": ["a.nii", "data/../A.nii"]},
        {"images": ["a.nii"], "files": ["a.json"]},
        {"images": ["series", "series/a.nii"]},
    ],
)
def test_check_outputs_rejects_colliding_outputs(outputs):
    with pytest.raises(PetliftError, match="Choose distinct paths"):
        ProtectedInputs().check_outputs(**outputs)


def test_check_outputs_rejects_a_directory_that_contains_an_input():
    inputs = ProtectedInputs(images=[ImageInput("data/scan.nii.gz"), SCAN, None], files=["names.csv"])
    Path("data/results").mkdir()
    inputs.check_outputs(directories=["data/results", "new", None], files=["data/scan.csv"])
    with pytest.raises(PetliftError, match="is inside the output"):
        inputs.check_outputs(directories=["data"])
    with pytest.raises(PetliftError, match="is the input"):
        inputs.check_outputs(files=[Path("names.csv").absolute()])


def test_write_image_keeps_the_sidecar_of_another_image():
    with pytest.raises(PetliftError, match="would share the sidecar"):
        write_image(SCAN, "data/scan.nii", overwrite=True)


def test_simulate_does_not_overwrite_its_anatomy():
    write_image(SCAN, anatomy := "cohort/sim-001/labels.nii.gz")
    with pytest.raises(PetliftError, match="is inside the output"):
        simulate("cohort", anatomy=[anatomy], overwrite=True)


def test_train_does_not_overwrite_its_initial_model():
    shutil.copytree(STORED_DIRECTORY / "model", "model")
    initial_tree = read_tree()
    with pytest.raises(PetliftError, match="is the input"):
        train("compact", STORED_DIRECTORY / "cohort", "model", from_model="./model/card.json", overwrite=True)
    assert read_tree() == initial_tree
