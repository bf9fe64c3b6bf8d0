"""Creation and stepping of a network's optimisers."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from petlift.training.muon import Muon

DEFAULT_ADAM_BETAS = (0.9, 0.99)


def create_optimizers(
    network: nn.Module,
    optimizer_name: Literal["adam", "muon"],
    learning_rate: float,
    betas: tuple[float, float] = DEFAULT_ADAM_BETAS,
) -> list[Optimizer]:
    """Return the optimisers for the trainable parameters of `network`.

    With "muon", Muon takes the hidden-layer matrices, which are the 2D parameters in any submodule named `body`, and
    Adam takes the other parameters at half of `learning_rate`.
    """
    parameters = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    is_fused = next(network.parameters()).is_cuda  # Fused Adam saves one kernel launch per parameter.
    if optimizer_name == "adam":
        return [Adam(parameters.values(), learning_rate, betas, fused=is_fused)]
    hidden_matrices = [
        parameters.pop(name) for name in list(parameters) if "body" in name.split(".") and parameters[name].ndim == 2
    ]
    return [
        Muon(hidden_matrices, learning_rate, weight_decay=0.02),
        Adam(parameters.values(), learning_rate / 2, betas, fused=is_fused),
    ]


def step_optimizers(loss: Tensor, optimizers: Sequence[Optimizer], max_gradient_norm: float | None = None) -> None:
    """Backpropagate `loss` to the parameters of `optimizers` only, clip the gradient norm, and update them.

    If the forward pass went through `wrap_data_parallel`, the backward pass averages the gradients over all ranks.
    """
    parameters = [
        parameter for optimizer in optimizers for group in optimizer.param_groups for parameter in group["params"]
    ]
    loss.backward(inputs=parameters)
    if max_gradient_norm:
        nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
