"""Local maxima of maps, to a fraction of a cell."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Window(NamedTuple):
    """The 3×3 cells round each of M peaks in K maps. Cells past the edge have no weight."""

    cells: Tensor
    """(B, 9, M, K) flat positions in a map."""
    weights: Tensor
    """(B, 9, M, K) softmax of the logits."""
    logit: Tensor
    """(B, M, K) log-sum-exp of the logits, which stays level as a peak moves from one cell to the next."""

    def mean(self, maps: Tensor) -> Tensor:
        """The weighted mean `(B, M, K)` of `maps` `(B, K, H, W)`. Windows in one map serve any number of maps."""
        return (_read(maps, self.cells) * self.weights).sum(1)


def _read(maps: Tensor, cells: Tensor) -> Tensor:
    rows = maps.permute(0, 2, 3, 1).flatten(1, 2)
    return rows.gather(1, cells.flatten(1, 2).expand(-1, -1, maps.shape[1])).unflatten(1, cells.shape[1:3])


def local_maxima(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest local maxima of each map in `(B, K, H, W)`: values and flat positions, `(B, count, K)` each.

    Where a map has fewer, the remaining values are -inf.

    >>> local_maxima(torch.tensor([[[[1.0, 0.0, 2.0, 3.0]]]]), 3)[0].flatten()
    tensor([3., 1., -inf])
    """
    maps = maps.detach()
    peaks = maps.masked_fill(maps < _highest_neighbour(maps), -torch.inf).permute(0, 2, 3, 1).flatten(1, 2)
    if not isinstance(count, int) or count > 10:
        return peaks.topk(count, 1)
    # For a few peaks in many maps, repeated maxima take a fraction of the time of `topk`.
    values, cells = [], []
    for _ in range(count):
        value, cell = peaks.max(1, keepdim=True)
        peaks = peaks.scatter(1, cell, -torch.inf)
        values.append(value)
        cells.append(cell)
    return torch.cat(values, 1), torch.cat(cells, 1)


def _highest_neighbour(maps: Tensor) -> Tensor:
    """A 3×3 maximum filter. `max_pool2d` also tracks indices, which makes it several times slower."""
    padded = F.pad(maps, (1, 1, 1, 1), value=-torch.inf)
    rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def window(logits: Tensor, cells: Tensor) -> Window:
    """The windows of `logits` `(B, K, H, W)` round the flat positions `cells` `(B, M, K)`."""
    height, width = logits.shape[2:]
    numbers = F.pad(torch.arange(height * width, device=cells.device).view(height, width), (1, 1, 1, 1), value=-1)
    rows = torch.stack([numbers[:-2], numbers[1:-1], numbers[2:]])
    table = torch.cat([rows[..., :-2], rows[..., 1:-1], rows[..., 2:]]).flatten(1)  # (9, H·W)
    around = table.expand(cells.shape[0], -1, -1).gather(2, cells.flatten(1)[:, None].expand(-1, 9, -1))
    around = around.unflatten(2, cells.shape[1:])
    inside = around.clamp_min(0)
    values = _read(logits, inside).masked_fill(around < 0, -1e4)
    top = values.detach().amax(1, keepdim=True)
    shares = (values - top).clamp_min(-50).exp()
    total = shares.sum(1, keepdim=True)
    return Window(inside, shares / total, (top + total.log())[:, 0])


def cell_centres(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The x `(1, W)` and y `(H, 1)` of the cells of `maps` `(..., H, W)`."""
    height, width = maps.shape[-2:]
    x, y = (torch.arange(size, device=maps.device, dtype=maps.dtype) for size in (width, height))
    return x[None], y[:, None]
