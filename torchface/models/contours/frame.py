"""The close-up that both ways work in: upright, 256×256, four eye distances wide.

Places in it are in face units: eye distances from the point midway between the eyes, with y pointing down.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.models.contours.pulses import equalise, firing_times
from torchface.nn.affine import compose, helmert_matrix
from torchface.nn.filters import slopes
from torchface.nn.pcnn import PCNN
from torchface.nn.pyramid import Croppable
from torchface.nn.snake import Snake

SIZE = 256
UNIT = 64
POINTS = 48
LEFT, TOP = -2.0, -1.625


def pair(x: float, y: float, like: Tensor) -> Tensor:
    """(2,) made on the device of `like`, with no copy from the host."""
    return torch.stack([like.new_full((), x), like.new_full((), y)])


def close_up(images: Croppable, index: Tensor, matrix: Tensor) -> Tensor:
    """(N, 1, SIZE, SIZE) from images `index`, where (N, 2, 3) `matrix` maps face units to their pixels."""
    side = matrix.new_full((1,), SIZE / UNIT)
    return images.crop(index, compose(matrix, helmert_matrix(side, 0 * side, LEFT + side / 2, TOP + side / 2)), SIZE)


@dataclass(frozen=True)
class Window:
    """A rectangle of the close-up in face units, seen at `unit` pixels to the eye distance.

    >>> window = Window(-1, 0, 1, 0.5, unit=16)
    >>> window.cut(torch.zeros(1, 1, SIZE, SIZE)).shape, window.to_pixels(torch.zeros(2))
    (torch.Size([1, 1, 8, 32]), tensor([15.5000, -0.5000]))
    """

    left: float
    top: float
    right: float
    bottom: float
    unit: int

    def cut(self, maps: Tensor) -> Tensor:
        """This part of (N, C, SIZE, SIZE) maps, averaged down."""
        left, right = (round((x - LEFT) * UNIT) for x in (self.left, self.right))
        top, bottom = (round((y - TOP) * UNIT) for y in (self.top, self.bottom))
        part = maps[..., top:bottom, left:right]
        return part if self.unit == UNIT else F.avg_pool2d(part, UNIT // self.unit)

    def grid(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels' x (w,) and y (h, 1) in face units."""
        x, y = (
            low + (torch.arange(round((high - low) * self.unit), device=like.device).to(like.dtype) + 0.5) / self.unit
            for low, high in ((self.left, self.right), (self.top, self.bottom))
        )
        return x, y[:, None]

    def to_pixels(self, points: Tensor) -> Tensor:
        return (points - pair(self.left, self.top, points)) * self.unit - 0.5

    def to_units(self, points: Tensor) -> Tensor:
        return (points + 0.5) / self.unit + pair(self.left, self.top, points)


WHOLE = Window(LEFT, TOP, LEFT + SIZE / UNIT, TOP + SIZE / UNIT, UNIT)


def spot(x: Tensor, y: Tensor, wide: float, tall: float) -> Tensor:
    """A Gaussian of height 1 at the origin."""
    return torch.exp(-0.5 * (x / wide).square()) * torch.exp(-0.5 * (y / tall).square())


def oval(x: Tensor, y: Tensor, wide: float = 1.03, chin: Tensor | float = 1.9) -> Tensor:
    """0 between the cheeks, and 1 on an oval from the hairline to the `chin`."""
    return torch.hypot(x / wide, (y - 0.2) / torch.where(y < 0.2, 1.4, chin - 0.2))


class View(NamedTuple):
    """A close-up as the snakes see it, each (N, 1, SIZE, SIZE)."""

    stimulus: Tensor
    """Equalised, in 0..1."""
    times: Tensor
    """The pulse in which each pixel fires."""
    shade: Tensor
    """Log brightness with a fixed spread over the face. It keeps the weak edges that fall within one pulse."""


def look(network: PCNN, grey: Tensor) -> View:
    """Equalise (N, 1, SIZE, SIZE) close-ups, by the detail in the face and not the backdrop, and run the pulses."""
    grey = grey.clamp(0, 1)
    face = oval(*replace(WHOLE, unit=UNIT // 2).grid(grey)) < 1.1
    stimulus = equalise(grey, (face + 0.02) * (torch.hypot(*slopes(grey[..., ::2, ::2].detach())) + 0.003), stride=2)
    shade = (grey + 0.05).log()
    middle = Window(-0.75, -0.375, 0.75, 1.5, UNIT).cut(shade)
    mean = middle.mean((2, 3), keepdim=True)
    spread = ((middle - mean).square().mean((2, 3), keepdim=True) + 1e-8).sqrt()
    return View(stimulus, firing_times(network, stimulus), (shade - mean) / (4 * spread + 0.05))


class Outline(NamedTuple):
    """A snake's course in face units, and the pulse that it followed."""

    frames: Tensor
    """(N, T, S, POINTS, 2): S curves at each step, or at the last alone."""
    pulse: Tensor
    """(N, S)"""

    @property
    def points(self) -> Tensor:
        return self.frames[:, -1]


def slide(
    snake: Snake,
    window: Window,
    start: Tensor,
    steps: int,
    history: bool,
    *,
    image: Tensor | None = None,
    energy: Tensor | None = None,
    pressure: Tensor | None = None,
    bounds: Tensor | None = None,
) -> Tensor:
    """Run (N, S, P, 2) snakes on maps cut by `window`. `start`, (N, S, 2, 2) `bounds` and the frames are face units."""
    bounds = None if bounds is None else window.to_pixels(bounds).flatten(2)
    frames = snake(
        image, window.to_pixels(start), steps, energy=energy, pressure=pressure, bounds=bounds, history=history
    )
    return window.to_units(frames if history else frames[:, None])
