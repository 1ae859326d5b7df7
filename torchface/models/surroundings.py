"""Crops of large photos, without the cost of a pyramid of their every pixel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchface.errors import on_host
from torchface.models.inputs import stacked
from torchface.nn.pyramid import LEVELS, Croppable, Pyramid

_FEW_PIXELS = 500_000
"""Their whole pyramid costs less than placing windows does."""


def croppable(batches: Sequence[Tensor]) -> Croppable:
    """The cheapest source of a few crops from each image."""
    if not on_host(batches[0]) or sum(batch[:, 0].numel() for batch in batches) < _FEW_PIXELS:
        return Pyramid.build(batches)
    return Surroundings(batches)


class Surroundings:
    """Gives what `Pyramid.build(batches).crop` would, from windows round the crops. It reads values, so it is for the
    host. The windows serve later crops too, for as long as those fall inside them.
    """

    def __init__(self, batches: Sequence[Tensor]) -> None:
        self.batches, self.images = batches, [image for batch in batches for image in batch]
        self.sizes = torch.tensor([image.shape[:0:-1] for image in self.images]).view(-1, 2)
        self.pyramid: Pyramid | None = None
        self.whole, self.grid = False, 0
        self.index, self.low, self.high = self.sizes[:0, 0], self.sizes[:0], self.sizes[:0]

    def crop(self, index: Tensor, matrix: Tensor, size: int) -> Tensor:
        if not len(index):  # one pixel keeps the empty result in the autograd graph
            return Pyramid.build([self.batches[0][:1, :, :1, :1]]).crop(index, matrix, size)
        if not self.whole and (window := self._windows(index, matrix.detach().nan_to_num(0, 0, 0), size)) is not None:
            index, matrix = window, torch.cat([matrix[..., :2], matrix[..., 2:] - self.low[window, :, None]], 2)
        assert self.pyramid is not None
        return self.pyramid.crop(index, matrix, size)

    def _windows(self, index: Tensor, matrix: Tensor, size: int) -> Tensor | None:
        """The window that holds each crop; None once the pyramid is of the whole images."""
        # A window starts on a pixel of the coarsest level that is read, so its levels are the whole image's.
        level = max(int(Pyramid.level_for(matrix, size).max()), 1)
        grid, limits = 1 << level, self.sizes[index]
        centre, reach = matrix[..., 2], matrix[..., :2].abs().sum(2) / 2 + 2 * grid
        low = (centre - reach).minimum(limits - 3 * grid).clamp_min(0).long()
        high = (centre + reach + 1).clamp_min(3 * grid).minimum(limits).long()
        holds = ((self.low <= low[:, None]) & (high[:, None] <= self.high)).all(2) & (self.index == index[:, None])
        if grid <= self.grid and holds.any(1).all():
            return holds.max(1).indices
        # A small image's own pyramid repeats its edge, and so must its window's.
        levels = level + 1 if limits.min() >= 1 << LEVELS else LEVELS
        # Windows of one size make one batch. One that is pushed in from the far edge must stay on the grid.
        sides = ((high - low).amax(0) + grid).clamp_min(1 << levels).minimum(limits)
        sides += (limits - sides) % grid
        if sides.prod(1).sum() < 0.7 * self.sizes.prod(1).sum():
            low = (((low + high - sides) // 2 + grid // 2) // grid * grid).clamp_min(0).minimum(limits - sides)
            self.index, self.low, self.high, self.grid = index, low, low + sides, grid
            places = zip(index.tolist(), low.tolist(), self.high.tolist(), strict=True)
            windows = [self.images[n][:, top:bottom, left:right] for n, (left, top), (right, bottom) in places]
            self.pyramid = Pyramid.build(stacked(windows), levels)
            return torch.arange(len(index))
        self.whole, self.pyramid = True, Pyramid.build(self.batches if len(self.batches) == 1 else stacked(self.images))
        return None
