import os
from pathlib import Path

import hypothesis
import pytest

from petlift import Protocol, simulate
from petlift.cli.main import main
from petlift.datasets.cohorts import read_cohort
from tests import scenes

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(name="data", scope="session")
def get_data_directory():
    """Return the directory of the public scans, or skip the test if `PETLIFT_DATA` is not a directory."""
    data_directory = os.environ.get("PETLIFT_DATA")
    if not data_directory or not Path(data_directory).is_dir():
        pytest.skip("PETLIFT_DATA is not set to the directory of the public scans (docs/contributing.md)")
    return Path(data_directory)


@pytest.fixture(name="petlift_command")
def create_command_runner(capsys):
    """Return a function that runs the command line in this process and returns its exit code and stdout + stderr."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


@pytest.fixture(name="cohort", scope="session")
def write_paired_cohort(tmp_path_factory):
    """Write a cohort of six small low-dose and full-dose pairs with MR."""
    return scenes.write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(name="heads", scope="session")
def simulate_head_cohort(tmp_path_factory):
    """Return the directory of two simulated subjects with MR and CT. No bundled model was trained on their anatomy."""
    return simulate(tmp_path_factory.mktemp("heads"), subjects=2, lesions=0, protocol=Protocol(pet=False)).parent


@pytest.fixture(name="head", scope="session")
def read_head_images(heads):
    """Return the images of the first subject of `heads`, by manifest column."""
    case = read_cohort(heads)[0]
    return {column: case.read_image(column) for column in case.images}
