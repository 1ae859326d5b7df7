"""Kass, Witkin and Terzopoulos's active contours, as batched, differentiable updates of a tensor of points."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_shape
from torchface.nn.precision import no_autocast

Ends = Literal["closed", "free", "fixed"]


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any tensor has it, else float32: half precision cannot hold a coordinate or a decaying threshold."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def check_finite(name: str, tensor: Tensor) -> None:
    """Raise on NaN or infinity, where looking costs no synchronisation and no graph break."""
    if tensor.is_cpu and not torch.compiler.is_compiling() and not tensor.detach().sum(dtype=torch.float32).isfinite():
        raise InputError(f"{name} holds NaN or infinity")


def check_grey(name: str, image: Tensor) -> None:
    """Raise unless `image` is a floating-point (B, 1, H, W) with pixels in it."""
    check_shape(name, image, "B", 1, "H", "W")
    if not image.is_floating_point():
        raise InputError(f"{name} must be floating point, not {image.dtype}; divide uint8 by 255")
    if 0 in image.shape[2:]:
        raise InputError(f"{name} has no pixels: its shape is {tuple(image.shape)}")


def add_constants(module: nn.Module, learnable: bool, **values: float | Tensor) -> None:
    """Give `module` each value as a parameter or as a buffer."""
    for name, value in values.items():
        if not isinstance(value, Tensor) and not math.isfinite(value):
            raise InputError(f"{name} must be finite, not {value}")
        tensor = value.clone() if isinstance(value, Tensor) else torch.tensor(float(value))
        if learnable:
            module.register_parameter(name, nn.Parameter(tensor))
        else:
            module.register_buffer(name, tensor)


def in_chunks(function: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """`function(*images)`, on a CPU a few images at a time, so that its temporaries stay in the cache."""
    if not images[0].is_cpu or torch.compiler.is_compiling():
        return function(*images)
    size = max(1, (1 << 17) // math.prod(images[0].shape[1:]))
    if len(images[0]) <= size:
        return function(*images)
    parts = (function(*chunk) for chunk in zip(*(image.split(size) for image in images), strict=True))
    first = next(parts)
    if torch.is_grad_enabled() and first.requires_grad:
        return torch.cat([first, *parts])
    out = first.new_empty(len(images[0]), *first.shape[1:])  # filled as it goes, which halves the fresh memory
    for place, part in zip(out.split(size), chain([first], parts), strict=True):
        place.copy_(part)
    return out


def gaussian(sigma: float, radius: int) -> list[float]:
    """The `2 * radius + 1` taps of a Gaussian, which sum to 1."""
    taps = [math.exp(-0.5 * offset**2 / (sigma * sigma)) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


def blur(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of (B, C, H, W), its border repeated. Shifted sums beat a one-channel `conv2d` several times."""
    if sigma == 0:
        return image
    radius = math.ceil(3 * sigma)
    first, *rest = gaussian(sigma, radius)
    out = F.pad(image, (radius,) * 4, mode="replicate")
    for dim in (2, 3):
        source, size = out, image.shape[dim]
        out = source.narrow(dim, 0, size) * first
        for offset, tap in enumerate(rest, 1):
            out.add_(source.narrow(dim, offset, size), alpha=tap)
    return out


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences of (B, C, H, W) along x and along y."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate").mul_(0.5)
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def image_energy(image: Tensor, w_line: float | Tensor, w_edge: float | Tensor, sigma: float) -> Tensor:
    """`w_line * I - w_edge * |∇I|` of the blurred image: low on dark lines and on edges. (B, 1, H, W) in and out.

    >>> image_energy(torch.tensor([[[[0.0, 0, 1, 1]]]]), 0, 1, 0).round(decimals=2) + 0
    tensor([[[[ 0.0000, -0.5000, -0.5000,  0.0000]]]])
    """
    image = blur(image, sigma)
    dx, dy = slopes(image)
    return (w_line * image).sub_(w_edge * (dx * dx).addcmul_(dy, dy).add_(1e-12).sqrt())


def stiffness(count: int, alpha: float | Tensor, beta: float | Tensor, closed: bool, like: Tensor) -> Tensor:
    """The (P, P) matrix A for which `xᵀAx / 2` is a curve's continuity and curvature energy."""
    eye = torch.eye(count, dtype=like.dtype, device=like.device)
    first = eye.roll(1, 0) - eye if closed else eye.diff(dim=0)
    second = first.roll(1, 0) - first if closed else first.diff(dim=0)
    return alpha * (first.T @ first) + beta * (second.T @ second)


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

    >>> valley = (torch.arange(9.0) - 4).square().expand(1, 1, 9, 9)
    >>> line = torch.tensor([[[[2.0, 2], [2, 4], [2, 6]]]])
    >>> evolve(torch.cat(slopes(valley), 1), line, 50, alpha=0, beta=1, gamma=4, ends="free")[0, 0].round()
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

    # In float64, or a stiff curve would drift by rounding. Entries near underflow would slow every step.
    eye = torch.eye(count, dtype=torch.float64, device=now.device)
    moving = F.pad(eye.new_ones(count - 2), (1, 1), value=float(ends != "fixed"))
    system = stiffness(count, alpha, beta, ends == "closed", eye) + (0 if spring is None else spring) * eye
    inverse = torch.linalg.inv_ex(eye + moving[:, None] * system / gamma).inverse
    smooth, moving = F.hardshrink(inverse.T, 1e-20).to(now.dtype).contiguous(), moving.to(now.dtype)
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
        move = (torch.addcmul(offset, uphill, rate, value=-1) @ smooth).sub_(offset)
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


class Snake(nn.Module):
    """Curves that slide to the edges or lines of an image while they stay smooth.

    Args:
        alpha: weight of continuity, which shortens the curve and evens out its points.
        beta: weight of curvature.
        gamma: viscosity; a force f moves a point by about `f / gamma` pixels a step.
        w_line: positive attracts to dark, negative to bright.
        w_edge: positive attracts to edges.
        sigma: blur of the image in pixels, which is how far an edge reaches.
        balloon: a force along the normal; positive inflates. On an open curve it pushes up a curve that runs right.
        spring: if given, the start curve is the shape at rest: `alpha` and `beta` resist changes to it, and each point
            is drawn back to its start with this weight.
        ends: "closed", or an open curve whose ends are "free" or "fixed".
        max_move: the most that a coordinate changes in a step, in pixels.
        learnable: make the weights parameters.

    >>> y, x = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    >>> disc = (torch.hypot(x - 32, y - 32) < 15).float()[None, None]
    >>> angle = torch.arange(60) * math.tau / 60
    >>> start = 32 + 22 * torch.stack([angle.cos(), angle.sin()], -1)[None]
    >>> (Snake()(disc, start, steps=100) - 32).norm(dim=-1).mean().round()
    tensor(15.)
    """

    alpha: Tensor
    beta: Tensor
    gamma: Tensor
    w_line: Tensor
    w_edge: Tensor
    balloon: Tensor | None
    spring: Tensor | None

    def __init__(
        self,
        *,
        alpha: float = 0.02,
        beta: float = 0.1,
        gamma: float = 0.05,
        w_line: float = 0.0,
        w_edge: float = 1.0,
        sigma: float = 2.0,
        balloon: float | None = None,
        spring: float | None = None,
        ends: Ends = "closed",
        max_move: float = 1.0,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        for name, value in (("alpha", alpha), ("beta", beta), ("sigma", sigma), ("spring", spring or 0)):
            if not 0 <= value < math.inf:
                raise InputError(f"{name} must be zero or more, not {value}")
        for name, value in (("gamma", gamma), ("max_move", max_move)):
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be positive, not {value}")
        if ends not in get_args(Ends):
            raise InputError(f"ends must be one of {', '.join(get_args(Ends))}, not {ends!r}")
        self.sigma, self.ends, self.max_move = sigma, ends, max_move
        add_constants(self, learnable, alpha=alpha, beta=beta, gamma=gamma, w_line=w_line, w_edge=w_edge)
        for name, option in (("balloon", balloon), ("spring", spring)):
            if option is None:
                self.register_buffer(name, None)
            else:
                add_constants(self, learnable, **{name: option})

    def forward(
        self,
        image: Tensor | None,
        points: Tensor,
        steps: int = 250,
        *,
        energy: Tensor | None = None,
        pressure: Tensor | None = None,
        bounds: Tensor | None = None,
        history: bool = False,
    ) -> Tensor:
        """Return the points after `steps` steps, in float32 or float64. They stay inside the image.

        Args:
            image: (B, 1, H, W) in 0..1, or None to use `energy` and `pressure` alone.
            points: (B, P, 2) x, y, or (B, S, P, 2) for S snakes an image.
            steps: how many updates to make.
            energy: (B, 1, H, W), added unblurred to the image's energy. Points go downhill.
            pressure: (B, 1, H, W), a balloon force for each place, added to `balloon`.
            bounds: (B, 4) or (B, S, 4) xyxy, a box that each snake stays in.
            history: return (B, steps + 1, ..., P, 2), the start and every step.
        """
        given = {"image": image, "energy": energy, "pressure": pressure}
        maps = {name: value for name, value in given.items() if value is not None}
        first = self._check(maps, points, steps, bounds)
        dtype, single = working_dtype(points, *maps.values()), points.ndim == 3

        def field(*chunks: Tensor) -> Tensor:
            part = {name: chunk.to(dtype) for name, chunk in zip(maps, chunks, strict=True)}
            total = part.get("energy")
            if "image" in part:
                own = image_energy(part["image"], self.w_line, self.w_edge, self.sigma)
                total = own if total is None else own + total
            downhill = (torch.zeros_like(part["pressure"]),) * 2 if total is None else slopes(total)
            return torch.cat([*downhill, *([part["pressure"]] if "pressure" in part else [])], 1)

        with no_autocast(first):
            out = evolve(
                in_chunks(field, *maps.values()),
                (points[:, None] if single else points).to(dtype),
                steps,
                alpha=self.alpha.clamp_min(0),
                beta=self.beta.clamp_min(0),
                gamma=self.gamma.to(dtype).clamp_min(1e-6),
                ends=self.ends,
                max_move=self.max_move,
                balloon=self.balloon,
                spring=None if self.spring is None else self.spring.clamp_min(0),
                bounds=None if bounds is None else (bounds[:, None] if single else bounds).to(dtype),
                history=history,
            )
        return (out.squeeze(-3) if single else out).contiguous()

    def _check(self, maps: dict[str, Tensor], points: Tensor, steps: int, bounds: Tensor | None) -> Tensor:
        if not maps:
            raise InputError("image is None, so energy or pressure must be given")
        first = next(iter(maps.values()))
        for name, value in maps.items():
            check_grey(name, value)
            check_shape(name, value, *first.shape)
            check_finite(name, value)
        several = isinstance(points, Tensor) and points.ndim > 3
        check_shape("points", points, first.shape[0], *(("S",) if several else ()), "P", 2)
        check_finite("points", points)
        if points.shape[-2] < 3:
            raise InputError(f"points must hold at least 3 points for each snake, not {points.shape[-2]}")
        if steps < 0:
            raise InputError(f"steps must be zero or more, not {steps}")
        if bounds is not None:
            check_shape("bounds", bounds, *points.shape[:-2], 4)
            check_finite("bounds", bounds)
            if bounds.is_cpu and not torch.compiler.is_compiling() and (bounds[..., 2:] < bounds[..., :2]).any():
                raise InputError("bounds holds an inverted box; the order is x1, y1, x2, y2")
        return first
