"""Generalized learning vector quantization as a layer."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_shape
from torchface.nn.precision import no_autocast, widen


def glvq_confidence(distances: Tensor, dim: int = -1) -> Tensor:
    """`(d_neg - d_pos) / (d_neg + d_pos)` in [-1, 1], where `dim` holds class 0 (negative) and class 1.

    >>> glvq_confidence(torch.tensor([3.0, 1.0]))
    tensor(0.5000)
    """
    negative, positive = distances.unbind(dim)
    return (negative - positive) / (negative + positive).clamp_min(1e-12)


class GLVQ(nn.Module):
    """Squared distance to each class's nearest prototype, in float32 even under autocast.

    Args:
        in_features: the length of a vector, or the channels of a feature map.
        num_classes: C.
        prototypes_per_class: P.
        groups: G independent classifiers that read the same input. Without it, no shape has a G.
        kernel_size: a prototype covers this many cells of a feature map, each way.
        prototypes: your own start, shaped like the attribute.

    Attributes:
        prototypes: `([G,] C, P, D)`, where D flattens `(in_features, kernel_size, kernel_size)`.

    >>> glvq = GLVQ(in_features=200, num_classes=2, prototypes_per_class=10)
    >>> glvq(torch.randn(5, 200)).shape
    torch.Size([5, 2])
    >>> GLVQ(8, groups=13, kernel_size=3).dense(torch.randn(1, 8, 10, 10)).shape
    torch.Size([1, 13, 2, 8, 8])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int = 2,
        prototypes_per_class: int = 1,
        *,
        groups: int | None = None,
        kernel_size: int = 1,
        prototypes: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.num_classes, self.prototypes_per_class = in_features, num_classes, prototypes_per_class
        self.groups, self.kernel_size = groups, kernel_size
        for name in ("in_features", "num_classes", "prototypes_per_class", "groups", "kernel_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1, not {value}")
        shape = (*([groups] if groups else []), num_classes, prototypes_per_class, in_features * kernel_size**2)
        if prototypes is None:
            prototypes = torch.randn(shape) * 0.1
        check_shape("prototypes", prototypes, *shape)
        self.prototypes = nn.Parameter(widen(prototypes.detach()).clone())

    def forward(self, x: Tensor) -> Tensor:
        """`(..., D)` to `(..., [G,] C)`."""
        if x.ndim == 0 or x.shape[-1] != self.prototypes.shape[-1]:
            raise InputError(f"x must have shape (..., {self.prototypes.shape[-1]}), not {tuple(x.shape)}")
        rows = self._rows()
        centre = rows.detach().mean(0)  # far from the origin, the terms of the expansion would cancel badly
        x, rows = x.to(rows.dtype) - centre, rows - centre
        with no_autocast(x):
            partial = F.linear(x, -2 * rows, rows.square().sum(1)).unflatten(-1, (self.prototypes_per_class, -1))
        return self._distances(partial.amin(-2), x.square().sum(-1, keepdim=True), x.ndim - 1)

    def dense(self, maps: Tensor) -> Tensor:
        """`(B, in_features, H, W)` to `(B, [G,] C, H - kernel_size + 1, W - kernel_size + 1)`."""
        check_shape("maps", maps, "B", self.in_features, "H", "W")
        size = self.kernel_size
        kernels = self._rows().view(-1, self.in_features, size, size)
        centre = kernels.detach().mean((0, 2, 3), keepdim=True)
        maps, kernels = maps.to(kernels.dtype) - centre, kernels - centre
        with no_autocast(maps):
            partial = F.conv2d(maps, -2 * kernels, kernels.square().sum((1, 2, 3)))
            norms = (maps * maps).sum(1, keepdim=True)
            if size > 1:
                norms = F.avg_pool2d(norms, size, 1) * size**2
        # Unlike `amin`, this is fast with the channels last, if they are many. A few are faster as whole planes.
        each = (partial if self.groups else partial.contiguous()).chunk(self.prototypes_per_class, 1)
        return self._distances(reduce(torch.minimum, each), norms, 1)

    def predict(self, x: Tensor) -> Tensor:
        """The class of the nearest prototype: `(..., D)` to `(..., [G])`."""
        return self.forward(x).argmin(-1)

    @torch.no_grad()
    def init_from_data(
        self, x: Tensor, labels: Tensor, *, rounds: int = 5, generator: torch.Generator | None = None
    ) -> None:
        """Start each class's prototypes at k-means centres of its samples.

        `x` is `(N, D)` and `labels` is `(N,)`. With groups, either may have a G after the N. A label of -1 is skipped.
        """
        groups, width = self.groups or 1, self.prototypes.shape[-1]
        check_shape("x", x, "N", *([groups] if self.groups and x.ndim == 3 else []), width)
        check_shape("labels", labels, len(x), *([groups] if self.groups and labels.ndim == 2 else []))
        if len(x) == 0 or labels.is_floating_point() or labels.min() < -1 or labels.max() >= self.num_classes:
            raise InputError(f"labels must be one or more integers from -1 to {self.num_classes - 1}")
        x = x.to(self.prototypes.dtype).reshape(len(x), -1, width).expand(-1, groups, -1).transpose(0, 1)
        classes = torch.arange(self.num_classes, device=x.device)
        member = labels.reshape(len(labels), -1).expand(-1, groups).T[:, None] == classes[:, None]  # (G, C, N)
        counts = member.sum(2, keepdim=True)
        if not counts.all():
            raise InputError(f"labels has no sample of class {int((counts == 0).nonzero()[0, 1])}")
        draws = torch.rand(member.shape, generator=generator, device=generator.device if generator else x.device)
        shuffled = (draws.to(x.device) + member).argsort(2, descending=True)
        chosen = shuffled.gather(2, torch.arange(self.prototypes_per_class, device=x.device) % counts)
        centres = x.gather(1, chosen.flatten(1)[..., None].expand(-1, -1, width))
        origin = x[:, :1]
        x, centres = x - origin, centres - origin
        for _ in range(rounds):
            costs = centres.square().sum(2, keepdim=True).baddbmm(centres, x.mT, alpha=-2)
            nearest = costs.unflatten(1, chosen.shape[1:]).min(2, keepdim=True).indices
            share = x.new_zeros(*chosen.shape, x.shape[1]).scatter_(2, nearest, member[:, :, None].to(x)).flatten(1, 2)
            size = share.sum(2, keepdim=True)
            centres = torch.where(size > 0, share @ x / size.clamp_min(1), centres)
        self.prototypes.copy_((centres + origin).view_as(self.prototypes))

    def _rows(self) -> Tensor:
        # In the order (P, C, G), the minimum over P and the split by class read long contiguous runs.
        grouped = widen(self.prototypes if self.groups else self.prototypes[None])
        return grouped.transpose(0, 2).flatten(0, 2)

    def _distances(self, nearest: Tensor, norms: Tensor, dim: int) -> Tensor:
        """Finish the least `|m|² - 2 x·m`, whose `dim` holds all C·G classes, into distances with `[G,] C` there."""
        distances = (nearest + norms).relu_()
        return distances.unflatten(dim, (-1, self.groups)).transpose(dim, dim + 1) if self.groups else distances

    def extra_repr(self) -> str:
        return f"prototypes={tuple(self.prototypes.shape)}, kernel_size={self.kernel_size}"
