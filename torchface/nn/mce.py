"""The minimum-classification-error loss that trains GLVQ."""

from typing import Literal

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_shape, on_host
from torchface.nn.precision import widen


def misclassification(distances: Tensor, labels: Tensor) -> Tensor:
    """The measure `ρ = (d_k - d_l) / (d_k + d_l)`, negative where the right class k is nearer than any other l.

    `distances` is `(..., C)` and `labels` is `(...)`.

    >>> misclassification(torch.tensor([[1.0, 3.0, 9.0]]), torch.tensor([0]))
    tensor([-0.5000])
    """
    if distances.ndim == 0 or distances.shape[-1] < 2:
        raise InputError(f"distances must have shape (..., C) with two or more classes, not {tuple(distances.shape)}")
    check_shape("labels", labels, *distances.shape[:-1])
    if labels.is_floating_point():
        raise InputError(f"labels must be class numbers, not {labels.dtype}")
    if on_host(labels) and ((labels < 0) | (labels >= distances.shape[-1])).any():
        raise InputError(f"labels must be class numbers from 0 to {distances.shape[-1] - 1}")
    distances, labels = widen(distances), labels.long()[..., None]
    right = distances.gather(-1, labels).squeeze(-1)
    wrong = distances.scatter(-1, labels, torch.inf).min(-1).values
    return (right - wrong) / (right + wrong).clamp_min(1e-12)


class MCELoss(nn.Module):
    """`sigmoid(ξρ)`, a smooth count of mistakes. The slant ξ grows geometrically over `steps` calls of `step`.

    >>> loss = MCELoss(xi=1.0, final_xi=16.0, steps=4)
    >>> loss(torch.tensor([[2.0, 2.0]]), torch.tensor([0]))
    tensor(0.5000)
    >>> loss.step()
    >>> loss.xi
    tensor(2.)
    """

    xi: Tensor
    count: Tensor

    def __init__(
        self,
        xi: float = 2.0,
        final_xi: float | None = None,
        steps: int = 1000,
        reduction: Literal["mean", "sum", "none"] = "mean",
    ) -> None:
        super().__init__()
        final_xi = 10 * xi if final_xi is None else final_xi
        if not 0 < xi <= final_xi or steps < 1:
            raise InputError(f"need 0 < xi <= final_xi and steps >= 1, not {xi}, {final_xi} and {steps}")
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self.first_xi, self.final_xi, self.steps, self.reduction = xi, final_xi, steps, reduction
        self.register_buffer("xi", torch.tensor(float(xi)))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, distances: Tensor, labels: Tensor) -> Tensor:
        """`distances` is `(..., C)` from a `GLVQ`, and `labels` is `(...)`."""
        losses = torch.sigmoid(self.xi * misclassification(distances, labels))
        if self.reduction == "none":
            return losses
        return losses.mean() if self.reduction == "mean" else losses.sum()

    def step(self) -> None:
        """Move ξ one step along its schedule."""
        self.seek(self.count.add_(1).clamp_max(self.steps) / self.steps)

    def seek(self, progress: float | Tensor) -> None:
        """Put ξ at `progress`, from 0 to 1, along its schedule."""
        self.xi.fill_(self.first_xi * (self.final_xi / self.first_xi) ** progress)
