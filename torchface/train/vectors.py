"""Train a plain GLVQ classifier on vectors, by the paper's learning rule."""

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.nn.glvq import GLVQ


def descend(prototypes: Tensor, x: Tensor, barred: Tensor, xi: float, rate: float) -> None:
    """One step of the corrected equations 5 and 6, in place: autograd's step on the summed loss, but faster.

    `prototypes` is `(P, D)` and `x` is `(B, D)`. `barred` `(B, 2, P)` is infinite at the prototypes of other classes
    in its first row, at those of the sample's own class in its second, and 0 elsewhere.
    """
    partial = torch.addmm(prototypes.square().sum(1), x, prototypes.T, alpha=-2)
    nearest, which = (partial[:, None] + barred).min(2)
    right, wrong = nearest.add_(x.square().sum(1, keepdim=True)).clamp_min_(1e-12).unbind(1)
    total = right + wrong
    loss = (right - wrong).div_(total).mul_(xi).sigmoid_()
    weight = loss.addcmul(loss, loss, value=-1).div_(total.square_())
    pulls = torch.zeros_like(partial).scatter_(1, which, torch.stack([wrong, -right], 1).mul_(weight[:, None]))
    step = 4 * xi * rate
    prototypes.addcmul_(prototypes, pulls.sum(0)[:, None], value=-step).addmm_(pulls.T, x, alpha=step)


@torch.no_grad()
def fit_glvq(
    x: Tensor,
    labels: Tensor,
    prototypes_per_class: int = 1,
    *,
    epochs: int = 10,
    batch_size: int = 128,
    lr: float = 0.6,
    xi: tuple[float, float] = (8.0, 15.0),
    seed: int = 0,
) -> GLVQ:
    """A `GLVQ` fitted to `x` `(N, D)` and class numbers `labels` `(N,)`, with ξ annealed over the range `xi`.

    `lr` is scaled by the data's spread, so the units of `x` do not matter.

    >>> x = torch.tensor([[0.0], [1.0], [8.0], [9.0]])
    >>> fit_glvq(x, torch.tensor([0, 0, 1, 1])).predict(torch.tensor([[2.0], [7.0]]))
    tensor([0, 1])
    """
    if x.ndim != 2 or len(x) < 2 or epochs < 1 or batch_size < 1:
        raise InputError(f"need x of shape (N, D) with N >= 2, not {tuple(x.shape)}, and epochs and batch_size >= 1")
    if labels.shape != x.shape[:1] or labels.min() < 0:
        raise InputError(f"labels must be {len(x)} class numbers from 0 up")
    centre, generator = x.float().mean(0), torch.Generator().manual_seed(seed)
    x = x - centre
    spread = float(x.square().sum(1).mean())
    if not spread < torch.inf:
        raise InputError("x has NaN or infinite values")
    classes = max(int(labels.max()) + 1, 2)
    glvq = GLVQ(
        x.shape[1], classes, prototypes_per_class, prototypes=x.new_zeros(classes, prototypes_per_class, x.shape[1])
    )
    glvq.init_from_data(x, labels, rounds=2, generator=generator)
    prototypes = glvq.prototypes.data.flatten(0, 1)
    own = torch.eye(classes, dtype=torch.bool, device=x.device).repeat_interleave(prototypes_per_class, 1)
    barred = torch.where(torch.stack([own, ~own], 1), 0, torch.inf)
    for epoch in range(epochs):
        slant = xi[0] * (xi[1] / xi[0]) ** (epoch / max(epochs - 1, 1))
        rate = lr * spread * len(prototypes) * (1 - epoch / epochs) / (slant * batch_size)
        for rows in torch.randperm(len(x), generator=generator).to(x.device).split(batch_size):
            descend(prototypes, x.index_select(0, rows), barred.index_select(0, labels[rows].long()), slant, rate)
    prototypes += centre
    return glvq
