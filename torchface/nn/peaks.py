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
    centre: Tensor
    """(B, M, K, 2) the weighted mean of the cells' x and y."""

    def mean(self, maps: Tensor) -> Tensor:
        """The weighted mean `(B, M, K)` of `maps` `(B, K, H, W)`. Windows in one map serve any number of maps."""
        return (_read(maps, self.cells) * self.weights).sum(1)


def _read(maps: Tensor, cells: Tensor) -> Tensor:
    rows = maps.permute(0, 2, 3, 1).flatten(1, 2)
    if cells.shape[3] == 1 < maps.shape[1] and maps.is_cpu:  # it copies rows several times faster than single values
        at = cells.flatten(1) + torch.arange(rows.shape[0], device=rows.device)[:, None] * rows.shape[1]
        return rows.flatten(0, 1).index_select(0, at.flatten()).view(*cells.shape[:3], maps.shape[1])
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
    values: list[Tensor] = []
    cells: list[Tensor] = []
    for _ in range(count):
        value, cell = (peaks.scatter_(1, cells[-1], -torch.inf) if cells else peaks).max(1, keepdim=True)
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
    row, steps = cells[:, None] // width, torch.arange(-1, 2, device=cells.device)[:, None, None]
    rows, columns = row + steps, cells[:, None] - row * width + steps  # (B, 3, M, K)
    y, x = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    around = ((y * width)[:, :, None] + x[:, None]).flatten(1, 2)
    outside = ((y != rows)[:, :, None] | (x != columns)[:, None]).flatten(1, 2)
    values = _read(logits, around).masked_fill(outside, -1e4)
    top = values.detach().amax(1, keepdim=True)
    shares = (values - top).clamp_min(-50).exp()
    total = shares.sum(1, keepdim=True)
    weights = shares / total
    grid = weights.unflatten(1, (3, 3))
    centre = torch.stack([(grid.sum(1) * x).sum(1), (grid.sum(2) * y).sum(1)], 3)
    return Window(around, weights, (top + total.log())[:, 0], centre)
