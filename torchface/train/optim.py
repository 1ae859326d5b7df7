"""Optimisers whose step can be captured in a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn

from torchface.models.glance import Glance


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised (Jordan et al., 2024), for inner weights.

    `torch.optim.Muon` takes matrices alone and needs its rate on the host.
    """

    def __init__(self, weights: list[nn.Parameter], lr: Tensor, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        alike: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            alike.setdefault(weight.shape, []).append(weight)
        for weights in alike.values():
            gradient = torch.stack([weight.grad.flatten(1) for weight in weights if weight.grad is not None])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            update = _orthogonalise(gradient.lerp(state["momentum"].lerp_(gradient, 0.05), 0.95), self.dtype)
            update = update * (0.2 * max(update.shape[1:]) ** 0.5 * group["lr"])  # as large as AdamW's
            keep = 1 - group["lr"] * group["weight_decay"]
            for weight, change in zip(weights, update, strict=True):
                weight.mul_(keep).sub_(change.view(weight.shape))


def _orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of `(B, rows, columns)` towards 1 by Newton-Schulz steps."""
    x = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


def inner_weights(module: nn.Module) -> list[Tensor]:
    """Those of the convolutions and the hidden layers."""
    filters = [layer.weight for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    return filters + [layer.hidden.weight for layer in module.modules() if isinstance(layer, Glance)]


def optimisers(
    module: nn.Module, lr: Tensor, weight_decay: float, mixed_precision: bool
) -> list[torch.optim.Optimizer]:
    """Muon for the inner weights and Adam for the rest. Both read their rate from `lr`.

    Adam would move all the weights of a wide hidden unit one way at once, and most such units would never fire again.
    """
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    inner = {id(weight) for weight in inner_weights(module)}
    rest = [parameter for parameter in trained if id(parameter) not in inner]
    adam = torch.optim.Adam(rest, lr, (0.9, 0.99), fused=True, capturable=lr.is_cuda)
    weights = [parameter for parameter in trained if id(parameter) in inner]
    dtype = torch.bfloat16 if mixed_precision else torch.float32
    return [adam, Muon(weights, lr, weight_decay, dtype)] if weights else [adam]
