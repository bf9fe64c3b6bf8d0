"""The Muon optimiser."""

import pytest
import torch

from petlift.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_takes_the_steps_of_pytorchs_muon(shape):
    generator = torch.Generator().manual_seed(0)
    initial_matrix = torch.randn(shape, generator=generator)
    matrix, reference_matrix = (torch.nn.Parameter(initial_matrix.clone()) for _ in range(2))
    optimizer = Muon([matrix], 0.01, weight_decay=0.1)
    reference_optimizer = torch.optim.Muon([reference_matrix], 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        matrix.grad = reference_matrix.grad = torch.randn(shape, generator=generator)
        optimizer.step()
        reference_optimizer.step()
    assert (matrix - reference_matrix).norm() < 0.05 * (reference_matrix - initial_matrix).norm()
    torch.testing.assert_close(optimizer.state_dict()["state"], reference_optimizer.state_dict()["state"])
