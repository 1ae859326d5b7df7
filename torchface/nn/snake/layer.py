"""The snake as a module."""

import math
from typing import get_args

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_finite, check_grey, check_shape, on_host
from torchface.nn.constants import add_constants
from torchface.nn.filters import blur, slopes
from torchface.nn.parts import in_chunks
from torchface.nn.precision import no_autocast, working_dtype
from torchface.nn.snake.steps import Ends, evolve


def image_energy(image: Tensor, w_line: float | Tensor, w_edge: float | Tensor, sigma: float) -> Tensor:
    """`w_line * I - w_edge * |∇I|` of the blurred image: low on dark lines and on edges. (B, 1, H, W) in and out.

    >>> image_energy(torch.tensor([[[[0.0, 0, 1, 1]]]]), 0, 1, 0).round(decimals=2) + 0
    tensor([[[[ 0.0000, -0.5000, -0.5000,  0.0000]]]])
    """
    image = blur(image, sigma)
    dx, dy = slopes(image)
    return (w_line * image).sub_(w_edge * (dx * dx).addcmul_(dy, dy).add_(1e-12).sqrt())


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
            if on_host(bounds) and (bounds[..., 2:] < bounds[..., :2]).any():
                raise InputError("bounds holds an inverted box; the order is x1, y1, x2, y2")
        return first
