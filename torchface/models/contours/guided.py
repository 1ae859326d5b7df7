"""Fit start curves from landmarks to the edges of a close-up.

Each snake's shape at rest is its start, so that where the picture says nothing the landmarks stand.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchface.models.contours.frame import POINTS, WHOLE, Outline, View, Window, slide, spot
from torchface.models.contours.pulses import best_pulse, lit
from torchface.nn.filters import blur, slopes
from torchface.nn.snake import Snake

_STEPS = 12
_FACE = Window(WHOLE.left, WHOLE.top, WHOLE.right, WHOLE.bottom, 32)


class Forces(NamedTuple):
    """What moves the upper or the lower half of a mouth or an eye. The first four are energy, the rest pressure."""

    line: float
    """Draws to dark."""
    edge: float
    """Draws to edges."""
    pulse_edge: float
    """Draws to the edges of the pulse."""
    top_edge: float
    """Draws to an edge with the light above it."""
    balloon: float
    swell_lit: float
    """Inflates where the pulse is lit, and deflates where it is not."""
    swell_detail: float
    """Inflates where there is detail, as lips and eyes have and skin has not."""
    swell_line: float
    """Inflates on what is darker than its surroundings."""


def _edges(picture: Tensor) -> tuple[Tensor, Tensor]:
    """The slope's size, and its downward part."""
    across, down = slopes(picture)
    return (across.square() + down.square() + 1e-12).sqrt(), down


def _nearby(window: Window, start: Tensor, *spreads: float) -> list[Tensor]:
    """(N, 1, h, w) Gaussians over (N, S, P, 2) curves, one for each multiple of the curves' own spread."""
    x, y = window.grid(start)
    centre = start.mean(2)
    size = (start - centre[:, :, None]).square().mean(2).add(4e-4).sqrt()
    (left, top), (wide, tall) = (value.detach().movedim(2, 0)[..., None, None] for value in (centre, size))
    return [spot((x - left) / wide, (y - top) / tall, times, times).sum(1, keepdim=True) for times in spreads]


class Feature(nn.Module):
    """The snake of a mouth, or the two of the eyes. Lips and lids are lit from above, so their halves differ."""

    forces: Tensor

    def __init__(self, window: Window, snake: Snake, upper: Forces, lower: Forces) -> None:
        super().__init__()
        self.window, self.snake = window, snake
        self.register_buffer("forces", torch.tensor([upper, lower]))

    def forward(self, view: View, start: Tensor, fixed: int | None, steps: int, history: bool) -> Outline:
        times, shade = self.window.cut(view.times), self.window.cut(view.shade)
        inner, outer = _nearby(self.window, start, 1.0, 2.5)
        number = best_pulse(times, outer, inner, fixed)
        outer = outer / outer.sum((2, 3), keepdim=True).clamp_min(1e-9)
        shade = shade - (shade * outer).sum((2, 3), keepdim=True)
        shade = shade / (((shade.square() * outer).sum((2, 3), keepdim=True) + 1e-8).sqrt() + 0.03)
        shade, pulse = blur(torch.cat([shade, lit(times, number)], 1), 1.0).split(1, 1)
        (edge, down), (pulse_edge, _) = _edges(shade), _edges(pulse)
        swells = [torch.ones_like(shade), pulse - 0.5, edge, blur(shade, 2.3) - shade]
        terms = torch.cat([shade, -edge, -pulse_edge, down, *swells], 1)
        lower, forces = self._lower_half(start.detach()), self.forces.to(terms.dtype)
        halves = (torch.einsum("ik,nkhw->nihw", forces[:, part], terms[:, part]) for part in (slice(4), slice(4, None)))
        energy, pressure = (half[:, :1].lerp(half[:, 1:], lower) for half in halves)
        frames = slide(self.snake, self.window, start, steps, history, energy=energy, pressure=pressure)
        return Outline(frames, number[:, None].expand(-1, start.shape[1]))

    def _lower_half(self, start: Tensor) -> Tensor:
        """(N, 1, h, w): 1 below a line along the middle of the curve on that side of the face, 0 above it."""
        x, y = self.window.grid(start)
        first, second = start[:, :, 0], start[:, :, POINTS // 2]
        middle = (first + second + 2 * start.mean(2)) / 4
        (left, top), (run, rise) = (value.movedim(2, 0)[..., None, None] for value in (middle, second - first))
        line = top + (x - left) * rise / run.clamp_min(0.05)
        return (16 * (y - line[:, :1].where(x < 0, line[:, -1:])) + 0.5).clamp(0, 1)


class Guided(nn.Module):
    """A `View` and (N, 4, P, 2) start curves in face units -> the outlines of the face, the mouth and the eyes."""

    def __init__(self, snakes: bool) -> None:
        super().__init__()
        self.steps = _STEPS * snakes
        self.face = Snake(alpha=3, beta=10, gamma=1, spring=0.1, w_edge=3, sigma=1.0)
        self.mouth = Feature(
            Window(-0.875, 0.5, 0.875, 1.875, 64),
            Snake(alpha=6, beta=8, gamma=1, spring=0.19),
            upper=Forces(-0.11, 1.4, 0.27, 0.23, 0.02, -0.11, -0.34, 0.9),
            lower=Forces(0.7, 5.0, 0.8, 0.7, -0.06, -0.14, 0.5, 0.01),
        )
        self.eyes = Feature(
            Window(-1, -0.375, 1, 0.375, 64),
            Snake(alpha=16, beta=32, gamma=1, spring=0.15),
            upper=Forces(0.7, 2.3, -0.6, -1.2, 0.17, 0.22, -0.44, 0.47),
            lower=Forces(0.47, 3.1, -0.23, 1.6, -0.14, -0.07, 1.4, -0.13),
        )

    def forward(
        self, view: View, curves: Tensor, face_pulse: int | None, feature_pulse: int | None, history: bool
    ) -> list[Outline]:
        times, start = _FACE.cut(view.times), curves[:, :1]
        inner, outer = _nearby(_FACE, start, 0.8, 2.0)
        number = best_pulse(times, inner, (outer - 2 * inner).relu(), face_pulse)
        # No landmark marks the hairline, so above the brows the pulse has the say.
        forehead = (-10 * (_FACE.grid(times)[1] + 0.55)).clamp(0, 2.5)
        pressure = forehead * (blur(lit(times, number), 1.0) - 0.6)
        frames = slide(self.face, _FACE, start, self.steps, history, image=_FACE.cut(view.shade), pressure=pressure)
        return [
            Outline(frames, number[:, None]),
            self.mouth(view, curves[:, 1:2], feature_pulse, self.steps, history),
            self.eyes(view, curves[:, 2:], feature_pulse, self.steps, history),
        ]
