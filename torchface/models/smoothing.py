"""Steady the landmarks of a video without letting them trail the face."""

import torch
from torch import Tensor

from torchface.nn.affine import transform
from torchface.nn.helmert import fit_helmert

REACH = 8
"""Frames on each side that a frame's points may draw on."""
_SHAPE_FRAMES = 4.0
_MOTION_FRAMES = 2.5
_SHAPE_NOISE = 3.0
_MOTION_NOISE = 3.0
"""These two are in units of the measured noise: the median point's change of shape from one frame to the next."""
_NOISE_RANGE = (0.002, 0.008)
"""In face sizes."""


def find_rows(track: Tensor, frame: Tensor, of_track: Tensor, at_frame: Tensor) -> tuple[Tensor, Tensor]:
    """Among rows with (N,) `track` and `frame`: the row of each of (n,) tracks at (n, W) frames, and if it exists."""
    keys, order = ((track << 32) + frame).sort()
    wanted = (of_track[:, None] << 32) + at_frame
    place = torch.searchsorted(keys, wanted).clamp_max(len(keys) - 1)
    return order[place], keys[place] == wanted


def _parabola(weights: Tensor, offsets: Tensor) -> Tensor:
    """(n, W) factors that give the value at offset 0 of a parabola fitted with these (n, W) weights."""
    powers = (offsets / _MOTION_FRAMES)[:, None] ** torch.arange(3, device=offsets.device)
    weighted = weights[..., None].double() * powers
    # With under three frames, the ridge makes it the parabola through them, so nothing moves.
    normal = weighted.mT @ powers.double() + 1e-6 * torch.eye(3, device=offsets.device)
    factors = (weighted * torch.linalg.inv_ex(normal).inverse[:, :1]).sum(-1)
    return (factors / factors.sum(1, keepdim=True)).to(weights)


def smooth(points: Tensor, size: Tensor, track: Tensor, frame: Tensor, first: int = 0, strength: float = 1.0) -> Tensor:
    """Steadier (N - first, K, 2) points for the rows from `first` on; the rows before are only drawn on.

    `points` is (N, K, 2). `size`, `track` and `frame` are (N,): a face's size in pixels, identity and time.

    A face's shape and its motion are treated apart. The shape is averaged over nearby frames, each first laid on this
    one, so a moving head does not smear it. The motion follows a parabola, which lags behind no steady acceleration.
    A change well above the noise, such as a blink or a jolt, is left alone. `strength` scales that noise level.

    >>> frame = torch.arange(20)
    >>> gliding = torch.rand(1, 5, 2) * 100 + 3.0 * frame[:, None, None]
    >>> torch.allclose(smooth(gliding, torch.full((20,), 100.0), 0 * frame, frame), gliding, atol=1e-3)
    True
    """
    own = points[first:]
    if not strength or not len(own):
        return own
    offsets = torch.arange(-REACH, REACH + 1, device=points.device)
    rows, present = find_rows(track, frame, track[first:], frame[first:, None] + offsets)
    centre = own.mean(1, keepdim=True)
    own, others = own - centre, points[rows] - centre[:, None]
    mine = own[:, None].expand_as(others).flatten(0, 1)
    laid = transform(fit_helmert(others.flatten(0, 1), mine), others.flatten(0, 1)).view_as(others) - own[:, None]
    squares = laid.square().sum(-1)
    adjacent = squares.where(present[..., None], torch.nan)[:, offsets.abs() == 1]
    noise = adjacent.flatten(1).nanmedian(1).values.nan_to_num().sqrt() / size[first:]
    unit = (strength * noise.clamp(*_NOISE_RANGE) * size[first:])[:, None, None]
    unlike = squares / (_SHAPE_NOISE * unit).square()
    weights = present[..., None] * (-0.5 * (unlike + (offsets[:, None] / _SHAPE_FRAMES).square())).exp()
    shape = (weights[..., None] * laid).sum(1) / weights.sum(1)[..., None]

    factors = _parabola(present * (-0.5 * (offsets / _MOTION_FRAMES).square()).exp().to(points), offsets)
    motion = (factors[..., None, None] * (others - own[:, None] - laid)).sum(1)
    excess = motion.square().sum(-1, keepdim=True).mean(1, keepdim=True) / (_MOTION_NOISE * unit).square()
    return centre + own + shape + motion / (1 + excess.square())
