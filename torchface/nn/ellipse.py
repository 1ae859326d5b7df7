"""Elliptical template matching, which tells an eye from its brow by shape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_finite, check_grey, check_shape
from torchface.nn.precision import no_autocast, widen


class Ellipses(NamedTuple):
    """The best match in each box. The leading dimensions are those of the boxes."""

    centres: Tensor
    """(..., 2) x, y."""
    radii: Tensor
    """(..., 2) half the width and half the height."""
    scores: Tensor
    """(...,) how much darker the ellipse is than its surroundings."""


def ellipse_points(centres: Tensor, radii: Tensor, count: int) -> Tensor:
    """(..., count, 2) on upright ellipses with (..., 2) centres and radii, clockwise from the leftmost point.

    >>> ellipse_points(torch.tensor([5.0, 5]), torch.tensor([2.0, 1]), 4).round().tolist()
    [[3.0, 5.0], [5.0, 4.0], [7.0, 5.0], [5.0, 6.0]]
    """
    angles = torch.arange(count, device=centres.device, dtype=centres.dtype) * (math.tau / count)
    return centres[..., None, :] - radii[..., None, :] * torch.stack([angles.cos(), angles.sin()], -1)


def ellipse_templates(radii: Tensor, surround: float, below: float) -> Tensor:
    """(T, h, w) zero-sum kernels for (T, 2) radii: the mean of a ring round the ellipse, less the mean inside it.

    The ring is `surround` times the ellipse's half height wide, and `below` of its weight lies in the lower half.
    """
    outer = radii + surround * radii[:, 1:]
    x, y = (torch.arange(-math.ceil(reach), math.ceil(reach) + 1).to(radii) for reach in outer.amax(0).tolist())

    def cover(axes: Tensor) -> Tensor:
        a, b = axes.T[..., None, None]
        return ((1 - torch.hypot(x / a, y[:, None] / b)) * a.minimum(b) + 0.5).clamp(0, 1)

    inside = cover(radii)
    ring = (cover(outer) - inside).clamp_min(0) * (0.5 + (below - 0.5) * y.sign()[:, None])
    return ring / ring.sum((1, 2), keepdim=True) - inside / inside.sum((1, 2), keepdim=True)


class EllipseMatcher(nn.Module):
    """Find, in each box, the upright dark ellipse that stands out most from the ring round it.

    A brow is long and thin, so it fills little of an eye's ellipse and runs on into the ring. It also has the eye
    under it, where an eye has a lit cheek: `below` over 0.5 uses that.

    Args:
        radii: the half width and half height of each template, in pixels.
        surround: the ring's width, in half heights.
        below: the share of the ring's weight that lies under the centre.

    >>> image = torch.ones(1, 1, 40, 60)
    >>> image[..., 9:12, 10:50] = 0  # a brow
    >>> image[..., 21:28, 23:38] = 0.3  # a paler eye
    >>> EllipseMatcher([(8, 4)])(image).centres.round()
    tensor([[30., 24.]])
    """

    radii: Tensor
    templates: Tensor

    def __init__(self, radii: Sequence[tuple[float, float]], *, surround: float = 1.0, below: float = 0.6) -> None:
        super().__init__()
        axes = torch.as_tensor(radii, dtype=torch.get_default_dtype())
        check_shape("radii", axes, "T", 2)
        if not len(axes) or not ((axes >= 0.5) & axes.isfinite()).all():
            raise InputError(f"radii must be one or more pairs, each half a pixel or more, not {radii}")
        if not 0 < surround < math.inf:
            raise InputError(f"surround must be positive, not {surround}")
        if not 0 <= below <= 1:
            raise InputError(f"below must be in 0..1, not {below}")
        self.register_buffer("radii", axes)
        self.register_buffer("templates", ellipse_templates(axes, surround, below))

    def scores(self, image: Tensor) -> Tensor:
        """(B, 1, H, W) -> (B, T, H, W): each template's score with its centre on each pixel."""
        check_grey("image", image)
        check_finite("image", image)
        image, (height, width) = widen(image), self.templates.shape[1:]
        padded = F.pad(image, (width // 2, width // 2, height // 2, height // 2), mode="replicate")
        with no_autocast(image):
            return F.conv2d(padded, self.templates[:, None].to(image.dtype))

    def forward(self, image: Tensor, bounds: Tensor | None = None, *, prior: Tensor | None = None) -> Ellipses:
        """Match in a (B, 1, H, W) image. Centres are sub-pixel, and carry gradients.

        `bounds`, (B, 4) or (B, S, 4) xyxy, are the boxes that centres lie in; the default is the whole image.
        `prior`, shaped like the image, is added to every template's score.
        """
        scores = self.scores(image)
        batch, _, height, width = scores.shape
        if prior is not None:
            check_shape("prior", prior, *image.shape)
            scores = scores + prior
        last = torch.stack([scores.new_full((), width - 1), scores.new_full((), height - 1)])
        bounds = F.pad(last, (2, 0)).expand(batch, 4) if bounds is None else bounds
        several = isinstance(bounds, Tensor) and bounds.ndim > 2
        check_shape("bounds", bounds, batch, *(("S",) if several else ()), 4)
        check_finite("bounds", bounds)
        low, high = (bounds if several else bounds[:, None]).to(scores.dtype).split(2, -1)
        low, high = low.clamp_min(0).minimum(last), high.clamp_min(0).minimum(last)
        high = high.maximum(low)

        best, template = scores.max(1)
        x, y = torch.arange(width, device=image.device), torch.arange(height, device=image.device)
        columns = (x >= low[..., :1].round()) & (x <= high[..., :1].round())
        rows = (y >= low[..., 1:].round()) & (y <= high[..., 1:].round())
        score, place = best[:, None].where(rows[..., None] & columns[..., None, :], -torch.inf).flatten(2).max(2)
        column, row = place % width, place // width

        def vertex(right: int, down: int) -> Tensor:
            """The top of the parabola through the peak and its neighbours along one axis."""
            after, before = (
                best.flatten(1).gather(
                    1, (row + way * down).clamp(0, height - 1) * width + (column + way * right).clamp(0, width - 1)
                )
                for way in (1, -1)
            )
            return ((after - before) / (2 * (2 * score - after - before)).clamp_min(1e-6)).clamp(-0.5, 0.5)

        centres = torch.stack([column + vertex(1, 0), row + vertex(0, 1)], -1).clamp(low, high)
        found = Ellipses(centres, self.radii.to(scores.dtype)[template.flatten(1).gather(1, place)], score)
        return found if several else Ellipses(*(value[:, 0] for value in found))
