"""Fit start curves from landmarks to the edges of a close-up."""

import torch
from torch import Tensor, nn

from torchface.models.contours.frame import WHOLE, Outline, View, Window, slide, spot
from torchface.models.contours.pulses import best_pulse, lit
from torchface.nn.snake import Snake, image_energy

_FACE = Window(WHOLE.left, WHOLE.top, WHOLE.right, WHOLE.bottom, 32)
_MOUTH = Window(-1, 0.375, 1, 2, 64)
_EYES = Window(-1.125, -0.5, 1.125, 0.5, 64)


class Guided(nn.Module):
    """Snakes whose shape at rest is their start, so that where the picture says nothing the landmarks stand."""

    def __init__(self, snakes: bool) -> None:
        super().__init__()
        self.steps = 20 * snakes
        self.snake = Snake(alpha=2, beta=2, gamma=1, spring=0.1, w_edge=4, sigma=1.0)

    def forward(
        self, view: View, curves: Tensor, face_pulse: int | None, feature_pulse: int | None, history: bool
    ) -> list[Outline]:
        outlines = []
        parts = ((_FACE, 0, 1, face_pulse), (_MOUTH, 1, 2, feature_pulse), (_EYES, 2, 4, feature_pulse))
        for window, first, last, fixed in parts:
            start, times = curves[:, first:last], window.cut(view.times)
            x, y = window.grid(times)
            (left, top), (wide, tall) = (v.movedim(-1, 0)[..., None, None] for v in (start.mean(2), start.std(2)))
            inner, outer = (spot(x - left, y - top, k * wide, k * tall).sum(1, keepdim=True) for k in (1, 2))
            number = best_pulse(times, *((inner, outer) if first == 0 else (outer, inner)), fixed)
            maps = {"image": window.cut(view.shade), "energy": image_energy(lit(times, number), 0, 0.3, 1.0)}
            frames = slide(self.snake, window, start, self.steps, history, **maps)
            outlines.append(Outline(frames, torch.stack([number] * (last - first), 1)))
        return outlines
