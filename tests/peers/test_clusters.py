"""A real Dask scheduler with two workers on loopback, and `torchrun` with two ranks."""

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from petlift import PetliftError, Protocol, denoise_cohort, read_image, simulate, study, train
from tests.scenes import SHORT_MMR
from tests.studies.tiny_study import TINY_RECIPE_SETTINGS, write_two_group_cohort

pytestmark = pytest.mark.peer

TRAINING_SCRIPT_PATH = Path(__file__).with_name("training_script.py")
TORCHRUN_ARGUMENTS = (
    *("-m", "torch.distributed.run", "--nproc-per-node", "2"),
    *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
)


@pytest.fixture(name="cluster", scope="module")
def create_cluster(tmp_path_factory):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_study_on_cluster_survives_killed_worker_and_matches_local_run(cluster, tmp_path):
    cohort, remote_directory, killed_pids = write_two_group_cohort(tmp_path), tmp_path / "remote", []

    def kill_busy_worker():
        while len(list(remote_directory.glob("cells/*/cell.json"))) < 4:
            time.sleep(0.05)
        busy_address = next(address for address, worker in cluster.scheduler.workers.items() if worker.processing)
        killed_pids.append(
            next(nanny.pid for nanny in cluster.workers.values() if nanny.worker_address == busy_address)
        )
        os.kill(killed_pids[0], signal.SIGKILL)

    threading.Thread(target=kill_busy_worker, daemon=True).start()
    results = [
        study("wang2018", cohort, output_directory, folds=2, settings=TINY_RECIPE_SETTINGS, scheduler=scheduler)
        for output_directory, scheduler in ((remote_directory, cluster.scheduler_address), (tmp_path / "local", None))
    ]
    assert killed_pids
    remote_scores, local_scores = (
        {(score.method, score.case): score.measures["nmse"] for score in result.scores} for result in results
    )
    assert remote_scores == pytest.approx(local_scores, rel=1e-3)


def test_simulate_and_denoise_cohort_on_cluster_match_local_run(cluster, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    protocol = Protocol(scanner=SHORT_MMR, voxel_mm=4)
    for run_name, scheduler in (("remote", cluster.scheduler_address), ("local", None)):
        simulate(run_name, subjects=0, phantoms=2, protocol=protocol, scheduler=scheduler)
        outcomes = denoise_cohort(cohort, f"{run_name}-out", scheduler=scheduler)
        assert {outcome.status for outcome in outcomes} == {"done"}
    for path_template in ("{}/sim-002/low_dose.nii.gz", "{}-out/Rossi_Maria5.nii.gz"):
        remote_image, local_image = (read_image(path_template.format(name)).array for name in ("remote", "local"))
        np.testing.assert_allclose(remote_image, local_image, atol=1e-3 * local_image.max())


def test_simulate_on_cluster_reraises_worker_error(cluster, tmp_path):
    with pytest.raises(PetliftError, match="no device"):
        simulate(tmp_path / "out", subjects=0, phantoms=1, device="cuda:99", scheduler=cluster.scheduler_address)
    assert not (tmp_path / "out").exists()


def run_training_script(recipe, cohort, output_directory, settings, *, is_distributed, stop_fraction=math.inf):
    launcher_arguments = TORCHRUN_ARGUMENTS if is_distributed else ()
    script_arguments = (recipe, cohort, output_directory, json.dumps(settings), str(stop_fraction))
    command = [sys.executable, *launcher_arguments, TRAINING_SCRIPT_PATH, *script_arguments]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert (output_directory / "card.json").exists() == (stop_fraction > 1)


def read_common_digests(output_directory):
    """Assert that both ranks had equal weights after every update, the last included, and return their digests."""
    rank_0_digests, rank_1_digests = (
        Path(f"{output_directory}-rank{rank}.txt").read_text().split() for rank in range(2)
    )
    assert rank_0_digests == rank_1_digests
    return rank_0_digests


def load_weight_vector(model_directory):
    return torch.cat([tensor.flatten() for tensor in load_file(model_directory / "weights.safetensors").values()])


def test_train_on_two_ranks_resumes_and_matches_single_process(cohort, tmp_path):
    settings = {"width": 4, "patch": 16, "batch": 4, "epochs": 0.06, "optimizer": "adam"}
    run_training_script("compact", cohort, tmp_path / "single", settings, is_distributed=False)
    run_training_script("compact", cohort, tmp_path / "distributed", settings, is_distributed=True, stop_fraction=0.5)
    run_training_script("compact", cohort, tmp_path / "distributed", settings, is_distributed=True)
    assert len(set(read_common_digests(tmp_path / "distributed"))) == 10  # 0.06 epochs of 5 x 125 patches, in fours
    train("compact", cohort, tmp_path / "initial", settings=settings | {"learning_rate": 1e-12, "epochs": 0.001})
    single_weights, distributed_weights, initial_weights = (
        load_weight_vector(tmp_path / name) for name in ("single", "distributed", "initial")
    )
    assert (distributed_weights - single_weights).norm() < 0.01 * (single_weights - initial_weights).norm()


def test_train_cgan_keeps_generator_and_discriminator_equal_across_ranks(cohort, tmp_path):
    settings = {"width": 4, "patch": 16, "batch": 4, "epochs": 0.02, "augment": True, "stages": 2}
    run_training_script("cgan", cohort, tmp_path / "model", settings, is_distributed=True)
    assert len(set(read_common_digests(tmp_path / "model"))) == 16  # 2 stages of 4 steps, each of which updates D and G


def test_train_imitation_keeps_both_networks_equal_across_ranks_in_all_phases(heads, tmp_path):
    settings = {"width": 2, "patch": 32, "batch": 2, "steps": 10}
    run_training_script("imitation", heads, tmp_path / "model", settings, is_distributed=True)
    assert len(set(read_common_digests(tmp_path / "model"))) == 10
