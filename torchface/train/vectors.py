"""Train a plain GLVQ classifier on vectors."""

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.nn.glvq import GLVQ
from torchface.nn.mce import MCELoss


def fit_glvq(
    x: Tensor,
    labels: Tensor,
    prototypes_per_class: int = 1,
    *,
    epochs: int = 10,
    batch_size: int = 128,
    lr: float = 0.05,
    seed: int = 0,
) -> GLVQ:
    """A `GLVQ` fitted to `x` `(N, D)` and class numbers `labels` `(N,)`, by the paper's descent with ξ annealed.

    `lr` is scaled by the data's spread, so the units of `x` do not matter.

    >>> x = torch.tensor([[0.0], [1.0], [8.0], [9.0]])
    >>> fit_glvq(x, torch.tensor([0, 0, 1, 1])).predict(torch.tensor([[2.0], [7.0]]))
    tensor([0, 1])
    """
    if x.ndim != 2 or len(x) < 2 or epochs < 1 or batch_size < 1:
        raise InputError(f"need x of shape (N, D) with N >= 2, not {tuple(x.shape)}, and epochs and batch_size >= 1")
    x, generator = x.detach().float(), torch.Generator().manual_seed(seed)
    rate = lr * float((x - x.mean(0)).square().mean()) * x.shape[1] * prototypes_per_class
    if not rate < torch.inf:
        raise InputError("x has NaN or infinite values")
    start = x.new_zeros(max(int(labels.max()) + 1, 2), prototypes_per_class, x.shape[1])
    glvq = GLVQ(x.shape[1], len(start), prototypes_per_class, prototypes=start)
    glvq.init_from_data(x, labels, rounds=2, generator=generator)
    loss = MCELoss(2.0, 20.0, steps=max(epochs - 1, 1)).to(x.device)
    for epoch in range(epochs):
        order = torch.randperm(len(x), generator=generator).to(x.device)
        step = rate * len(start) * (1 - epoch / epochs)
        for batch, wanted in zip(x[order].split(batch_size), labels[order].split(batch_size), strict=True):
            (gradient,) = torch.autograd.grad(loss(glvq(batch), wanted), glvq.prototypes)
            glvq.prototypes.data.sub_(gradient, alpha=step)
        loss.step()
    return glvq
