"""The semi-implicit steps of a snake."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Ends = Literal["closed", "free", "fixed"]
_FOURIER_FROM = 128  # points; below this a matrix product is faster


def stiffness(count: int, alpha: float | Tensor, beta: float | Tensor, closed: bool, like: Tensor) -> Tensor:
    """The (P, P) matrix A for which `xᵀAx / 2` is a curve's continuity and curvature energy."""
    eye = torch.eye(count, dtype=like.dtype, device=like.device)
    first = eye.roll(1, 0) - eye if closed else eye.diff(dim=0)
    second = first.roll(1, 0) - first if closed else first.diff(dim=0)
    return alpha * (first.T @ first) + beta * (second.T @ second)


def _smoother(
    alpha: float | Tensor, beta: float | Tensor, spring: float | Tensor, ends: Ends, moving: Tensor, curves: Tensor
) -> Callable[[Tensor], Tensor]:
    """The map `x -> (I + A + spring I)⁻¹ x` along the last dimension of tensors like `curves`."""
    count = curves.shape[-1]
    if ends == "closed" and count >= _FOURIER_FROM and curves.numel():  # A is circulant, so waves only shrink
        waves = 2 - 2 * (torch.arange(count // 2 + 1, device=curves.device).to(curves) * (math.tau / count)).cos()
        gains = 1 / (1 + spring + alpha * waves + beta * waves.square())
        return lambda x: torch.fft.irfft(torch.fft.rfft(x) * gains, count)
    # In float64, or a stiff curve would drift by rounding. Entries near underflow would slow every step.
    eye = torch.eye(count, dtype=torch.float64, device=curves.device)
    system = eye + moving[:, None] * (stiffness(count, alpha, beta, ends == "closed", eye) + spring * eye)
    inverse = F.hardshrink(torch.linalg.inv_ex(system).inverse.T, 1e-20).to(curves.dtype).contiguous()
    return lambda x: x @ inverse


def evolve(
    field: Tensor,
    points: Tensor,
    steps: int,
    *,
    alpha: float | Tensor,
    beta: float | Tensor,
    gamma: float | Tensor,
    ends: Ends = "closed",
    max_move: float = 1.0,
    balloon: float | Tensor | None = None,
    spring: float | Tensor | None = None,
    bounds: Tensor | None = None,
    history: bool = False,
) -> Tensor:
    """Move (B, S, P, 2) points through a force field by semi-implicit steps. `Snake` explains the settings.

    `field` is (B, 2, H, W), the slopes of an energy along x and y, or (B, 3, H, W) with an outward pressure.

    >>> valley = torch.stack([2 * (torch.arange(9.0) - 4).expand(9, 9), torch.zeros(9, 9)])[None]
    >>> line = torch.tensor([[[[2.0, 2], [2, 4], [2, 6]]]])
    >>> evolve(valley, line, 50, alpha=0, beta=1, gamma=4, ends="free")[0, 0].round()
    tensor([[4., 2.],
            [4., 4.],
            [4., 6.]])
    """
    count, (height, width) = points.shape[2], field.shape[2:]
    now = points.permute(0, 3, 1, 2).contiguous()  # (B, 2, S, P): the layout that grid_sample returns
    last = torch.stack([now.new_full((1, 1), width - 1), now.new_full((1, 1), height - 1)])
    low, high = torch.zeros_like(last), last
    if bounds is not None:
        low, high = (corner.mT[..., None].clamp(low, high) for corner in bounds.split(2, -1))
    now = now.maximum(low).minimum(high)
    to_grid = (2 / last.clamp_min(1)).expand(2, 1, count).contiguous()
    minus_one = -torch.ones_like(to_grid)

    moving = F.pad(now.new_ones(count - 2), (1, 1), value=float(ends != "fixed"))
    smooth = _smoother(alpha / gamma, beta / gamma, 0 if spring is None else spring / gamma, ends, moving, now)
    rest = now if spring is not None else now.mean(3, keepdim=True)

    low, high = (limit.expand_as(now).contiguous() for limit in (low, high))
    rate, frames = moving / gamma, [now]
    for _ in range(steps):
        grid = torch.addcmul(minus_one, now, to_grid).permute(0, 2, 3, 1)
        sampled = F.grid_sample(field, grid, padding_mode="border", align_corners=True)
        uphill = sampled[:, :2]
        if balloon is not None or field.shape[1] == 3:
            outward = sampled[:, 2:].sum(1, keepdim=True)  # zero if the field has no pressure
            outward = outward if balloon is None else outward + balloon
            uphill = torch.addcmul(uphill, _normals(now, ends == "closed"), outward, value=-1)
        offset = now - rest
        move = smooth(torch.addcmul(offset, uphill, rate, value=-1)) - offset
        now = torch.addcmul(now, move.clamp(-max_move, max_move), moving).clamp(low, high)
        if history:
            frames.append(now)
    return torch.stack(frames, 1).movedim(2, -1) if history else now.movedim(1, -1)


def _normals(curve: Tensor, closed: bool) -> Tensor:
    """Unit normals of (B, 2, S, P) curves: outward whichever way a closed one runs, even once it has turned over."""
    before, after = (curve[..., -1:], curve[..., :1]) if closed else (curve[..., :1], curve[..., -1:])
    padded = torch.cat([before, curve, after], 3)
    dx, dy = (padded[..., 2:] - padded[..., :-2]).split(1, 1)
    scale = torch.addcmul(dx * dx, dy, dy).add_(1e-4).rsqrt()
    if closed:
        scale = scale * (curve[:, :1] * dy).sum(3, keepdim=True).sign()
    return torch.cat([dy, -dx], 1) * scale
