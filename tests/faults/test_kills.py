"""Real processes that receive a signal at a random time and are restarted."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors import safe_open

from petlift import denoise, read_image
from tests.dicom_series import create_pet_slices, save_series
from tests.scenes import add_noise, create_folded_sphere

pytestmark = pytest.mark.slow

KILL_COUNT = 20

# Save a checkpoint after every step, so that some kills interrupt the saving.
_FREQUENT_CHECKPOINT_SCRIPT = (
    "from unittest.mock import patch; from petlift.training import loop; "
    "patch.multiple(loop, _MIN_CHECKPOINT_INTERVAL_S=0, _CHECKPOINT_INTERVAL_FACTOR=0).start(); import petlift.__main__"
)


def restore_sigint_handler():
    """Undo the SIG_IGN that a background job inherits."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def start_petlift(*arguments, launcher=("-m", "petlift")):
    return subprocess.Popen(
        [sys.executable, *launcher, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=restore_sigint_handler,
    )


def signal_after_progress(process, get_progress, rng, signal_number=signal.SIGKILL, max_delay_s=0.1):
    """Send a signal at a random delay after `get_progress()` changes, and return the output of `process`."""
    initial_progress = get_progress()
    while get_progress() == initial_progress:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)
    time.sleep(rng.uniform(0, max_delay_s))
    process.send_signal(signal_number)
    output = process.communicate()[0]
    assert process.returncode in (-signal_number, 128 + signal_number), output
    return output


def test_train_gives_identical_weights_after_twenty_kills(cohort, tmp_path):
    options = "--width", 4, "--patch", 16, "--batch", 2, "--epochs", 1
    checkpoint_path = tmp_path / "interrupted/petlift-checkpoints/stage-1.safetensors"
    rng, steps = np.random.default_rng(0), []

    def start_training(name):
        launcher = "-c", _FREQUENT_CHECKPOINT_SCRIPT
        return start_petlift("train", "compact", cohort, "-o", tmp_path / name, *options, launcher=launcher)

    def get_checkpoint_mtime_ns():
        return checkpoint_path.stat().st_mtime_ns if checkpoint_path.exists() else 0

    for _ in range(KILL_COUNT):
        signal_after_progress(start_training("interrupted"), get_checkpoint_mtime_ns, rng)
        with safe_open(checkpoint_path, "np") as checkpoint:
            steps.append(json.loads(checkpoint.metadata()["position"])["step"])
    assert steps == sorted(set(steps))
    for name in ("interrupted", "reference"):
        process = start_training(name)
        output = process.communicate()[0]
        assert process.returncode == 0, output
    expected_weights = (tmp_path / "reference/weights.safetensors").read_bytes()
    assert (tmp_path / "interrupted/weights.safetensors").read_bytes() == expected_weights


@pytest.mark.parametrize("output_format", ["nifti", "dicom"])
def test_denoise_batch_keeps_every_finished_case_after_repeated_kills(tmp_path, output_format):
    case_count, cohort_directory, output_directory = 70, tmp_path / "day", tmp_path / "out"
    for index in range(case_count):
        scan = add_noise(create_folded_sphere(index, shape=(24, 24, 12)), seed=index)
        slices = create_pet_slices(np.abs(scan.array).T.astype(np.uint16), PatientID=f"p{index}")
        save_series(slices, cohort_directory / f"s{index:02d}")
    rng, mtimes_ns = np.random.default_rng(0), {}
    command = "denoise", cohort_directory, "-o", output_directory, "--format", output_format

    def list_outputs():
        return sorted(output_directory.glob("s*.nii.gz" if output_format == "nifti" else "s*"))

    for _ in range(KILL_COUNT // 2):
        signal_after_progress(start_petlift(*command), list_outputs, rng, max_delay_s=0.06)
        for path in list_outputs():
            assert mtimes_ns.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
    expected_summary = f"{case_count - len(mtimes_ns)} done, {len(mtimes_ns)} already finished, 0 failed"
    assert expected_summary in start_petlift(*command).communicate()[0]
    for index, path in enumerate(list_outputs()):
        np.testing.assert_allclose(read_image(path).array, denoise(cohort_directory / f"s{index:02d}").array, atol=1)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_sigint_and_sigterm_leave_no_traceback_and_no_file(tmp_path, signal_number):
    rng = np.random.default_rng(signal_number)
    for _ in range(3):
        process = start_petlift("simulate", "-o", tmp_path / "out")
        output = signal_after_progress(process, lambda: any(tmp_path.iterdir()), rng, signal_number, max_delay_s=4)
        assert ("Traceback" in output, list(tmp_path.iterdir())) == (False, [])
