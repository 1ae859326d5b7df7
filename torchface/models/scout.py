"""A rough path for each face through a run of frames, by template matching, so that the model can see them at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.models.clip import Clip
from torchface.nn.pyramid import standardize

_CELLS = 8
"""Across a face. The landmarker needs no more precision than that."""
_RANGE = 20
"""How many cells a face may move, each way, in a run."""
_PULL = 0.02
"""The correlation that a face must gain to be one cell from where its speed would take it."""


def scout(clip: Clip, times: Tensor, places: Tensor, speed: Tensor) -> Tensor:
    """(T, F, 2): how far the faces have moved at (T,) `times`, from their (F, 5) `places` at the first.

    `speed` is (F, 2), in pixels a frame.
    """
    cell = places[:, 2:4].mean(1) / _CELLS
    scores = _correlation(clip.glimpse(times, places[:, :2], cell, _CELLS + 2 * _RANGE)).flatten(2)
    line = torch.arange(-_RANGE, _RANGE + 1.0)
    shifts = torch.cartesian_prod(line, line).flip(1)
    path, speed = [torch.zeros_like(speed)], speed / cell[:, None]
    for score, frames in zip(scores[1:], times.diff().tolist(), strict=True):
        expected = path[-1] + frames * speed
        costs = (shifts - expected[:, None]).square().sum(2) * (_PULL / frames)
        path.append((40 * (score - costs)).softmax(1) @ shifts)
        speed = speed.lerp((path[-1] - path[-2]) / frames, 0.7)
    return torch.stack(path) * cell[:, None]


def _correlation(regions: Tensor) -> Tensor:
    """The normalised correlation of (T, F, n, n) `regions` with the middle of each face's first."""

    def mean(maps: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(maps, (_CELLS, 1), 1), (1, _CELLS), 1)

    templates = standardize(regions[0, :, None, _RANGE:-_RANGE, _RANGE:-_RANGE]) / _CELLS**2
    spread = (mean(regions.square()) - mean(regions).square()).clamp_min(1e-5).sqrt()
    return F.conv2d(regions, templates, groups=len(templates)) / spread
