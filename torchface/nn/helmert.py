"""Helmert (similarity) transforms between point sets: least squares, and least median of squares."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_shape
from torchface.nn.affine import helmert_matrix
from torchface.nn.precision import widen

_TINY = 1e-20


class HelmertFit(NamedTuple):
    matrix: Tensor
    """(B, 2, 3), from source to target."""
    inliers: Tensor
    """(B, K) bool."""
    scale: Tensor
    """(B,) robust standard deviation of the residuals, in the target's units."""


def fit_helmert(source: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
    """The least-squares `(B, 2, 3)` map from `source` to `target`, `(B, K, 2)` each; differentiable.

    A point of weight 0 may be NaN. Where the source points coincide, the map is a shift.

    >>> square = torch.tensor([[[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]])
    >>> fit_helmert(square, 2 * square + 3) + 0
    tensor([[[2., 0., 3.],
             [0., 2., 3.]]])
    """
    planes = _planes(source, target, None if weights is None else weights != 0)
    return _least_squares(planes, torch.ones_like(planes[0]) if weights is None else weights.to(planes))


def _planes(source: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
    """Source x, y and target x, y as `(4, B, K)`, zero where masked."""
    check_shape("source", source, "B", "K", 2)
    check_shape("target", target, *source.shape)
    planes = torch.stack([*widen(source).unbind(-1), *widen(target).unbind(-1)])
    if mask is None:
        return planes
    check_shape("mask", mask, *source.shape[:2])
    return torch.where(mask, planes, 0)


def _least_squares(planes: Tensor, weights: Tensor) -> Tensor:
    weights = weights / weights.sum(1, keepdim=True).clamp_min(_TINY)
    centres = (planes * weights).sum(2)
    x, y, u, v = planes - centres[..., None]
    spread, a, b = (torch.stack([x * x + y * y, x * u + y * v, x * v - y * u]) * weights).sum(2)
    x, y, u, v = centres
    # Rounding leaves coincident points a spread in proportion to their distance from the origin.
    apart = spread > (x * x + y * y) * (4 * torch.finfo(x.dtype).eps) ** 2 + _TINY
    spread = torch.where(apart, spread, 1)
    a, b = torch.where(apart, a / spread, 1), torch.where(apart, b / spread, 0)
    return helmert_matrix(a, b, u - a * x + b * y, v - b * x - a * y)


class HelmertLMedS(nn.Module):
    """Fit a Helmert transform when up to just under half of the points are wrong.

    Each hypothesis maps one pair of points exactly; the one with the least median residual marks the inliers, and
    a least-squares fit to them, through which gradients flow, is the result. With under five valid points it is
    least squares alone.

    The pairs come in passes that join every point to the one a random stride further on. Any majority of the points
    holds both ends of some pair in a pass, so K or more samples cannot miss.

    Args:
        samples: the number of pairs. The default is K, but at least 16 and at most 128. "all" tries every pair.
        cutoff: a point is an inlier within this many robust standard deviations.
        min_scale: a floor under that deviation, in the target's units.
        generator: draws the strides. Without it they are the same in every instance.

    >>> source = torch.randn(1, 13, 2)
    >>> target = 2 * source + 1
    >>> target[0, :6] += 50
    >>> HelmertLMedS()(source, target).inliers.sum()
    tensor(7)
    """

    draws: Tensor

    def __init__(
        self,
        samples: int | str | None = None,
        *,
        cutoff: float = 2.5,
        min_scale: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if samples not in (None, "all") and not (isinstance(samples, int) and samples > 0):
            raise InputError(f"samples must be a positive number, 'all' or None, not {samples!r}")
        self.samples, self.cutoff, self.min_scale = samples, cutoff, min_scale
        self.register_buffer("draws", torch.zeros(samples if isinstance(samples, int) else 128, dtype=torch.long))
        self.redraw(generator or torch.Generator().manual_seed(0))

    def redraw(self, generator: torch.Generator) -> None:
        """Draw new pairs, for this call and later ones."""
        self.draws.copy_(torch.randint(1 << 30, self.draws.shape, generator=generator, device=generator.device))

    def forward(
        self, source: Tensor, target: Tensor, mask: Tensor | None = None, *, generator: torch.Generator | None = None
    ) -> HelmertFit:
        """`source` and `target` are `(B, K, 2)`. `mask` is `(B, K)`, False for a missing point."""
        if mask is not None and mask.dtype != torch.bool:
            raise InputError(f"mask must be bool, not {mask.dtype}")
        planes = _planes(source, target, mask)
        if planes.shape[2] < 2:
            raise InputError(f"source must have two or more points, not {planes.shape[2]}")
        if generator is not None:
            self.redraw(generator)
        inliers, scale = self._search(planes.detach(), mask)
        return HelmertFit(_least_squares(torch.where(inliers, planes, 0), inliers.to(planes)), inliers, scale)

    def _pairs(self, size: int, count: Tensor) -> Tensor:
        """`(B, 2 H)`: first and second members, as ranks among the `count` `(B, 1)` valid points of `size`."""
        count = count.clamp_min(2)
        if self.samples == "all":
            number = torch.arange(size * (size // 2), device=count.device)
            first, draws = number % count, number // count
        else:
            total = self.samples if isinstance(self.samples, int) else min(max(size, 16), 128)
            number = torch.arange(total, device=count.device)
            whole = count <= total
            first = torch.where(whole, number % count, number * count // total)
            draws = self.draws[torch.where(whole, number // count, number)]
        return torch.cat([first, (first + 1 + draws % (count - 1)) % count], 1)

    def _search(self, planes: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        _, batch, size = planes.shape
        if mask is None:
            count = torch.full((1, 1), size, device=planes.device)
            pairs = self._pairs(size, count)
        else:
            count = mask.sum(1, keepdim=True)
            valid_first = (torch.arange(size, device=mask.device) + size * ~mask).argsort(1)
            pairs = valid_first.gather(1, self._pairs(size, count))
        first, second = planes.gather(2, pairs.expand(4, batch, -1)).unflatten(2, (2, -1)).unbind(2)
        dx, dy, du, dv = second - first
        length = dx * dx + dy * dy
        a, b = (torch.stack([dx * du + dy * dv, dx * dv - dy * du]) / length.clamp_min(_TINY))[..., None]
        x0, y0, u0, v0 = first[..., None]
        x, y, u, v = planes[:, :, None]
        across = (u0 - a * x0 + b * y0 - u).addcmul_(a, x).addcmul_(-b, y)
        down = (v0 - b * x0 - a * y0 - v).addcmul_(b, x).addcmul_(a, y)
        squares = across.square_().addcmul_(down, down).nan_to_num_(1e30, 1e30)  # (B, H, K)
        if mask is not None:
            # Send masked points to both ends, so that the middle rank is the median of the valid ones.
            low = (~mask).long().cumsum(1) <= size // 2 - count // 2
            squares += torch.where(mask, 0, torch.where(low, -torch.inf, torch.inf))[:, None]
        medians = squares.topk(size // 2 + 1, largest=False, sorted=False).values.amax(2)
        span = du * du + dv * dv
        median, best = torch.where((length > _TINY) & (span > _TINY), medians, torch.inf).min(1, keepdim=True)
        # Rousseeuw's scale estimate. Exact data has a median of zero, so the floor also follows the pair's length.
        scale = 1.4826 * (1 + 5 / (count - 2).clamp_min(1)) * median.clamp_min(0).sqrt()
        scale = scale.maximum(2e-3 * span.gather(1, best).sqrt()).clamp_min(self.min_scale)
        inliers = squares.gather(1, best[..., None].expand(-1, -1, size))[:, 0] <= (self.cutoff * scale).square()
        inliers = inliers | (count < 5)
        return inliers if mask is None else inliers & mask, scale[:, 0]
