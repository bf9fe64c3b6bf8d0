"""Fuzz the command line with damaged files, under memory and time limits: `python -m tests.faults.fuzz TRIALS SEED`.

Each trial runs in a forked process, so that a crash inside a library is detected too. The output has every failure,
and then the count of each outcome.
"""

import json
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

from petlift.cli.main import main
from tests.faults.mutations import corrupt_dicom_element
from tests.faults.samples import SAMPLES, write_samples

MEMORY_HEADROOM_BYTES = 2**31
TIMEOUT_S = 30


def run_command(command):
    try:
        main(command.split())
    except SystemExit as exit_exception:
        return exit_exception.code


def run_with_limits(command):
    """Run `command` in a forked process, and return its exit code and its combined stdout and stderr."""
    with tempfile.TemporaryFile("w+", errors="replace") as log_file:
        sys.stdout.flush()
        if not (child_pid := os.fork()):
            exit_code = 99
            try:
                os.dup2(log_file.fileno(), 1)
                os.dup2(log_file.fileno(), 2)
                mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + MEMORY_HEADROOM_BYTES,) * 2)
                signal.alarm(TIMEOUT_S)
                exit_code = run_command(command)
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(exit_code)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        log_file.seek(0)
        return exit_code, log_file.read()


def restore_snapshot(snapshot):
    """Restore the working directory to `snapshot`, which maps each path to its content."""
    for path in set(Path().iterdir()) - {Path(snapshot_path.parts[0]) for snapshot_path in snapshot}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in {path for path in Path().rglob("*") if path.is_file()} - snapshot.keys():
        path.unlink()
    for path, content in snapshot.items():
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_bytes() != content:
            path.write_bytes(content)


def run_trial(rng):
    """Damage one sample and run one command on it. Return the outcome, and a report if it is a failure."""
    weights = np.array([sample.weight for sample in SAMPLES])
    sample = SAMPLES[rng.choice(len(SAMPLES), p=weights / weights.sum())]
    command, mutation, seed = rng.choice(sample.commands), rng.choice(sample.mutations), rng.integers(2**32)
    is_series_mutation = sample.is_multifile_series and mutation is corrupt_dicom_element and rng.random() < 0.7
    for path in Path(sample.path).parent.iterdir() if is_series_mutation else [Path(sample.path)]:
        path.write_bytes(mutation(path.read_bytes(), np.random.default_rng(seed)))
    initial_paths = set(Path().rglob("*"))
    exit_code, output = run_with_limits(command)
    new_paths = set(Path().rglob("*")) - initial_paths
    failure_conditions = {
        "timeout": exit_code == -signal.SIGALRM,
        "crash": exit_code not in (0, 1, 2) or "Traceback" in output or "An unexpected" in output,
        "missing error message": exit_code == 2 and "Error: " not in output,
        "partial output": (exit_code == 2 and new_paths) or any(path.name.startswith(".petlift") for path in new_paths),
        "leaked patient name": "zzyzx" in output.lower(),
    }
    if failure := next((name for name, is_met in failure_conditions.items() if is_met), None):
        return failure, f"{failure} ({exit_code}) in {sample.path}: {command}\n{output[-700:]}"
    return "rejected" if exit_code == 2 else "accepted", None


def run_trials(trial_indices, seed):
    write_samples(Path())
    snapshot, outcome_counts = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}, Counter()
    for command in dict.fromkeys(command for sample in SAMPLES for command in sample.commands):
        assert run_command(command) == 0, command  # This also imports the modules that the forked processes need.
        restore_snapshot(snapshot)
    for trial_index in trial_indices:
        outcome, failure_report = run_trial(np.random.default_rng([seed, trial_index]))
        outcome_counts[outcome] += 1
        if failure_report:
            print(f"Trial {trial_index}: {failure_report}")
        restore_snapshot(snapshot)
    print(json.dumps(outcome_counts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        run_trials(range(int(sys.argv[1])), int(sys.argv[2]))
