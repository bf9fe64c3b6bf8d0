import torch

from petlift.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from petlift.training.device import move_network_to_device


def test_load_checkpoint_restores_adam_moments_in_parameter_memory_format(tmp_path):
    network = move_network_to_device(torch.nn.Conv3d(2, 3, 3), torch.device("cpu"))
    saved_optimizer, restored_optimizer = (torch.optim.Adam(network.parameters()) for _ in range(2))
    network(torch.arange(54.0).reshape(1, 2, 3, 3, 3)).sum().backward()
    saved_optimizer.step()
    save_checkpoint(tmp_path / "checkpoint", network, [saved_optimizer], TrainingState())
    load_checkpoint(tmp_path / "checkpoint", network, [restored_optimizer])
    assert not network.weight.is_contiguous()
    for moment_name in ("exp_avg", "exp_avg_sq"):
        moment = restored_optimizer.state[network.weight][moment_name]
        assert moment.stride() == network.weight.stride()
        assert torch.equal(moment, saved_optimizer.state[network.weight][moment_name])
