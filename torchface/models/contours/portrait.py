"""El Sayed's steps on a close-up: the face snake, then the mouth and eye snakes that it and the nose bound."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.models.contours.frame import POINTS, WHOLE, Outline, View, Window, oval, pair, slide, spot
from torchface.models.contours.pulses import best_pulse, lit, tones
from torchface.nn.ellipse import EllipseMatcher, ellipse_points
from torchface.nn.filters import blur, slopes
from torchface.nn.snake import Snake

_FACE = Window(WHOLE.left, WHOLE.top, WHOLE.right, WHOLE.bottom, 16)
_MOUTH = Window(-0.875, 0.5, 0.875, 1.875, 32)
_EYES = Window(-1.125, -1.25, 1.125, 0.75, 16)
_TEMPLATE = Window(-1, -0.5, 1, 0.5, 16)


class Portrait(nn.Module):
    """Each method takes a `View` and works in face units. `fixed` is a pulse number, or None to choose one."""

    def __init__(self, snakes: bool) -> None:
        super().__init__()
        self.snakes = snakes
        self.face_snake = Snake(alpha=0.3, beta=10, gamma=1)
        self.jaw_snake = Snake(alpha=0.3, beta=25, gamma=1, w_edge=15, sigma=0.4)
        self.mouth_snake = Snake(alpha=8, beta=0.5, gamma=1, spring=0.05)
        self.eye_snake = Snake(alpha=2, beta=0.5, gamma=1)
        radii = [(0.21 * size, 0.085 * size) for size in (_TEMPLATE.unit, 1.2 * _TEMPLATE.unit)]
        self.matcher = EllipseMatcher(radii, surround=2.8, below=1.0)

    def face(self, view: View, fixed: int | None, history: bool) -> Outline:
        """Shrink from the border onto the pulse that best parts the face from what is round it."""
        times = _FACE.cut(view.times)
        x, y = _FACE.grid(times)
        radius = oval(x, y)
        number = best_pulse(times, radius < 0.9, (radius > 1.05) & (radius < 1.35), fixed)
        # Away from the oval its own pressure outweighs the pulse: a lit neck or shirt cannot hold the snake.
        pressure = 5 * (1 - radius) + torch.where(y < 0.9, 1.0, 0.4) * (blur(lit(times, number), 0.8) - 0.5)
        circle = ellipse_points(pair(0, 0, x), pair(1, 1, x), POINTS)
        border = _FACE.to_units((len(x) - 1) / 2 * (1 + circle / circle.abs().amax(1, keepdim=True)))
        start = border.expand(times.shape[0], 1, -1, -1)
        frames = slide(self.face_snake, _FACE, start, 32 * self.snakes, history, pressure=pressure.clamp(-1, 1))
        return Outline(frames, number[:, None])

    def jaw(self, view: View, face: Outline, mouth: Outline, history: bool) -> Outline:
        """Go on from `face` to the nearest edges, now that the mouth tells how low the chin can be."""
        times = _FACE.cut(view.times)
        x, y = _FACE.grid(times)
        chin = (2.03 + 1.8 * (mouth.points[..., 1].amax(2) - 1.3)).clamp(1.5, 2.35)[..., None, None]
        trust = torch.where(y < -0.4, 3.0, 0.7) * (y < 0.9)  # the pulse marks the hairline well, but drops a beard
        pressure = 4.5 * (1 - oval(x, y, 1.18, chin)) + trust * (blur(lit(times, face.pulse[:, 0]), 0.8) - 0.5)
        maps = {"image": _FACE.cut(view.shade), "pressure": pressure.clamp(-1, 1)}
        frames = slide(self.jaw_snake, _FACE, face.points, 20 * self.snakes, history, **maps)
        return Outline(torch.cat([face.frames, frames], 1), face.pulse)

    def mouth(self, view: View, face: Outline, nose: Tensor, fixed: int | None, history: bool) -> Outline:
        """Start below the nose tip, and swell over what is unlit or crossed by level edges: lips, and teeth too."""
        times = _MOUTH.cut(view.times)
        x, y = _MOUTH.grid(times)
        centre = nose * pair(0.6, 0.85, nose) + pair(0, 0.655, nose)
        x, y = x - centre[:, 0, None, None, None], y - centre[:, 1, None, None, None]
        number = best_pulse(times, spot(x, y, 0.7, 0.45), spot(x, y, 0.3, 0.1), fixed)
        near = spot(x, y, 1.3, 0.34)
        across, down = (slope.abs() for slope in slopes(blur(_MOUTH.cut(view.shade).lerp(tones(times), 0.15), 0.7)))
        usual = (down * near).sum((2, 3), keepdim=True) / near.sum((2, 3), keepdim=True)
        level = ((down - 0.45 * across) / (usual + 0.003)).clamp(max=3)
        lips = blur((level + 0.25 * (1 - lit(times, number))) * near, 2.7)
        lips = lips / (lips.amax((2, 3), keepdim=True).clamp_min(0) + 1e-3)
        low, high = face.points.amin(2), face.points.amax(2)
        low = torch.stack([low[..., 0], nose[:, 1:] + 0.06], -1)
        frames = slide(
            self.mouth_snake,
            _MOUTH,
            ellipse_points(centre, pair(0.475, 0.18, centre), POINTS)[:, None],
            30 * self.snakes,
            history,
            energy=-4.6 * lips,
            pressure=2.3 * (lips - 0.48),
            bounds=torch.stack([low, high.maximum(low)], 2),
        )
        return Outline(frames, number[:, None])

    def eyes(self, view: View, face: Outline, nose: Tensor, fixed: int | None, history: bool) -> Outline:
        """Shrink from the quarters of the face above the nose tip onto what is unlit there: an eye, often its brow."""
        times = _EYES.cut(view.times)
        x, y = _EYES.grid(times)
        out = x.abs() - 0.5
        cheek, eye = spot(out, y - 0.35, 0.25, 0.15), spot(out, y, 0.18, 0.08)
        right, left = (best_pulse(times, cheek * side, eye * side, fixed) for side in (x < 0, x > 0))
        dark = 1 - lit(times, right).where(x < 0, lit(times, left))
        pressure = (3 * (blur(dark, 1.0) + 0.3) * spot(out, y + 0.05, 0.3, 0.3) - 0.9).clamp(max=1)
        # A tall snake under pressure alone pinches in two, so a slope gathers it towards the level of the eyes.
        bowl = _EYES.unit * torch.hypot(0.3 * out, (y.abs() - 0.35).relu())
        low, high = face.points[:, 0].amin(1).minimum(nose), face.points[:, 0].amax(1).maximum(nose)
        corners = [low, nose, torch.stack([nose[:, 0], low[:, 1]], 1), torch.stack([high[:, 0], nose[:, 1]], 1)]
        boxes = torch.stack(corners, 1).unflatten(1, (2, 2))
        start = ellipse_points(boxes.mean(2), boxes.diff(dim=2)[:, :, 0] / 2, POINTS)
        maps = {"energy": bowl.expand_as(pressure), "pressure": pressure, "bounds": boxes}
        frames = slide(self.eye_snake, _EYES, start, 24 * self.snakes, history, **maps)
        return Outline(frames, torch.stack([right, left], 1))

    def template(self, view: View, eyes: Outline) -> Outline:
        """Replace each eye snake by the ellipse in its box that is darkest and most detailed, against the cheek."""
        shade = Window(_TEMPLATE.left, _TEMPLATE.top, _TEMPLATE.right, _TEMPLATE.bottom, 32).cut(view.shade)
        across, down = slopes(shade)
        picture = F.avg_pool2d(0.2 * shade - 1.1 * across.abs() - 2.3 * down.abs(), 2)
        picture = picture + 0.3 * _TEMPLATE.cut(view.stimulus)
        x, y = _TEMPLATE.grid(picture)
        prior = -4.5 * ((x.abs() - 0.5).square() + (y - 0.02).square())
        boxes = _TEMPLATE.to_pixels(torch.stack([eyes.points.amin(2), eyes.points.amax(2)], 2)).flatten(2)
        centres, radii, _ = self.matcher(picture, boxes, prior=prior.expand_as(picture))
        ellipses = _TEMPLATE.to_units(ellipse_points(centres, radii, POINTS))
        return Outline(torch.cat([eyes.frames, ellipses[:, None]], 1), eyes.pulse)
