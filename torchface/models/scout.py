"""A rough path for each face through a run of frames, by template matching, so that the model can see them at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.models.clip import Clip

_CELLS = 8
"""Across a face. The landmarker needs no more precision than that."""
_RANGE = 20
"""How many cells a face may move, each way, in a run."""
_SURPRISE = 5
"""How many cells from where its speed would take it a face is looked for."""
_PULL = 0.04
"""The correlation that a face must gain to be one cell from there."""
_RENEWAL = 0.4
"""How fast the template follows a face that turns or comes closer."""


def scout(clip: Clip, times: Tensor, places: Tensor, speed: Tensor) -> Tensor:
    """(T, F, 2): how far the faces have moved at (T,) `times`, from their (F, 5) `places` at the first.

    `speed` is (F, 2), in pixels a frame.
    """
    cell, side = places[:, 2:4].mean(1) / _CELLS, _CELLS + 2 * _RANGE
    regions = clip.glimpse(times, places[:, :2], cell, side).flatten(2)
    inside, nearby = _square(_RANGE, _RANGE + _CELLS), _square(-_SURPRISE, _SURPRISE + 1)
    cells = inside[:, 1] * side + inside[:, 0]
    path, speed, template = [torch.zeros_like(speed)], speed / cell[:, None], _standard(regions[0][:, cells])
    for region, frames in zip(regions[1:], times.diff().tolist(), strict=True):
        expected = (path[-1] + frames * speed)[:, None]
        shifts = (expected.round().long() + nearby).clamp(-_RANGE, _RANGE)  # (F, S, 2)
        at = shifts[..., 1:] * side + shifts[..., :1] + cells
        patches = _standard(region.gather(1, at.flatten(1)).view(at.shape))
        costs = (shifts - expected).square().sum(2) * (_PULL / frames)
        weights = (40 * ((patches * template[:, None]).mean(2) - costs)).softmax(1)[:, None]
        path.append((weights @ shifts.float())[:, 0])
        speed = speed.lerp((path[-1] - path[-2]) / frames, 0.7)
        template = _standard(template.lerp((weights @ patches)[:, 0], _RENEWAL))
    return torch.stack(path) * cell[:, None]


def _square(start: int, end: int) -> Tensor:
    """(n², 2): the x and y of a square's cells."""
    line = torch.arange(start, end)
    return torch.cartesian_prod(line, line).flip(1)


def _standard(patches: Tensor) -> Tensor:
    return F.layer_norm(patches, patches.shape[-1:])
