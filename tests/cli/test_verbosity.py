"""The `--verbose` option."""

import io
import logging
import re
import sys

import numpy as np
import pytest

from petlift.cli.log_handler import log_to_standard_error
from petlift.cli.progress import display_progress
from tests.dicom_series import PATIENT_ID, PATIENT_NAME, create_pet_slices, save_series
from tests.scenes import add_noise, create_folded_sphere

LOG_LINE_PATTERN = re.compile(r"^ *\d+ ms petlift[.\w]*: .*$", re.MULTILINE)


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("global_options", "command_options"), [(["--verbose"], []), ([], ["--verbose"]), (["-v"], ["-v"])]
)
def test_verbose_logs_once_before_or_after_subcommand(petlift_command, tmp_path, global_options, command_options):
    directory = save_series(create_pet_slices(), tmp_path)
    exit_code, text = petlift_command(*global_options, "info", directory, *command_options)
    assert (exit_code, text.count("petlift.cli.log_handler")) == (0, 1)
    assert LOG_LINE_PATTERN.search(text)
    assert not LOG_LINE_PATTERN.search(petlift_command("info", directory)[1])


def test_log_to_standard_error_shows_only_petlift_info_records(capsys):
    with log_to_standard_error():
        logging.getLogger("petlift.workflows").info("info record")
        logging.getLogger("petlift.workflows").debug("debug record")
        logging.getLogger("pydicom").info("foreign record")
    standard_output, standard_error = capsys.readouterr()
    assert standard_output == ""
    assert [line.split(" ms ")[1] for line in standard_error.splitlines()[1:]] == ["petlift.workflows: info record"]


def test_log_record_is_printed_above_progress_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := TerminalStream())
    with log_to_standard_error(), display_progress() as progress:
        progress("Denoising", 0.5, "")
        logging.getLogger("petlift").info("info record")
    prefix, suffix = terminal.getvalue().split("info record\n")
    assert "\x1b[2K" in prefix.rpartition("Denoising")[2]  # The bar's line is erased before the record.
    assert "Denoising" in suffix


@pytest.mark.integration
@pytest.mark.parametrize(
    "command_line", ["info", "convert -o out.nii --units suv", "denoise -o out --format dicom --report"]
)
def test_verbose_log_of_dicom_contains_no_patient_identity(petlift_command, tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    stored_values = np.abs(add_noise(create_folded_sphere()).array).astype(np.uint16)
    slices = create_pet_slices(stored_values, SeriesDescription=f"PET {PATIENT_NAME}")
    directory = save_series(slices, tmp_path / PATIENT_ID)
    exit_code, text = petlift_command(*command_line.split(), directory, "--verbose")
    assert exit_code == 0
    assert LOG_LINE_PATTERN.search(text)
    identifiers = (*PATIENT_NAME.split("^"), PATIENT_ID, slices[0].SeriesDate, slices[0].StudyInstanceUID)
    assert [identifier for identifier in identifiers if identifier in text] == []
