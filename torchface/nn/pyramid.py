"""Grey image pyramids, from which any patch is read without aliasing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.nn.affine import scale_of
from torchface.nn.parts import in_parts, join
from torchface.nn.precision import widen

LEVELS = 8
_SMALLEST = 1 << LEVELS
_WHITE = 255 * 32  # of a uint8 image's int16 levels: the sum of four pixels still fits


def _luma(images: Tensor) -> Tensor:
    """`(B, C, H, W)` to `(B, H, W)`, 32 times as bright. Integers stay integers."""
    convert = widen if images.is_floating_point() else Tensor.short
    if images.shape[1] == 1:
        return convert(images[:, 0]) * 32
    red, green, blue = images.unbind(1)
    return (convert(red) * 10).add_(convert(green), alpha=19).add_(convert(blue), alpha=3)


def _halve(grey: Tensor) -> Tensor:
    rows = grey[:, :-1:2] + grey[:, 1::2]
    total = rows[..., :-1:2] + rows[..., 1::2]
    return total.mul_(0.25) if total.is_floating_point() else total.bitwise_right_shift_(2)


def _padded(grey: Tensor) -> Tensor:
    """With the edge repeated, so that every level has at least 2×2 pixels."""
    below, right = (torch.sym_max(_SMALLEST - size, 0) for size in grey.shape[1:])
    if isinstance(below, int) and isinstance(right, int) and below == right == 0:
        return grey
    return F.pad(grey[:, None], (0, right, 0, below), mode="replicate")[:, 0]  # type: ignore[arg-type]


def _levels(images: Tensor) -> Iterator[Tensor]:
    """Every level of every image, in order. The first, which is the largest, may come in several parts."""
    halves = []
    for (part,) in in_parts(700_000 // (images.shape[2] * images.shape[3]), images):
        yield (grey := _padded(_luma(part)))
        halves.append(_halve(grey))
    yield (grey := torch.cat(halves) if len(halves) > 1 else halves[0])
    for _ in range(LEVELS - 2):
        yield (grey := _halve(grey))


@dataclass(frozen=True)
class Pyramid:
    """Images of any sizes at full, half, quarter... resolution, end to end in one vector.

    uint8 images are held as integers, and only the pixels that are read become floats. Gradients reach float
    images and the places read. Past the border, the edge repeats.

    >>> pyramid = Pyramid.build([torch.full((2, 3, 480, 640), 255, dtype=torch.uint8)])
    >>> matrix = torch.tensor([[[300.0, 0.0, 320.0], [0.0, 300.0, 240.0]]])
    >>> pyramid.crop(torch.tensor([1]), matrix, 2)
    tensor([[[[1., 1.],
              [1., 1.]]]])
    """

    pixels: Tensor
    """(T,)"""
    table: Tensor
    """(B, LEVELS, 3): each level's start in `pixels`, width and height."""
    white: float
    """The value in `pixels` that reads as 1."""

    @classmethod
    def build(cls, batches: Sequence[Tensor]) -> Self:
        """From batches `(B, 1 or 3, H, W)`, all uint8 or all float in 0..1. Images are numbered through the batches."""
        tables, start = [], 0
        for images in batches:
            count, (height, width) = images.shape[0], (torch.sym_max(size, _SMALLEST) for size in images.shape[2:])
            steps = 2 ** torch.arange(LEVELS, device=images.device)
            widths, heights = torch.full_like(steps, width) // steps, torch.full_like(steps, height) // steps
            areas, numbers = widths * heights, torch.arange(count, device=images.device)[:, None]
            starts = start + count * (areas.cumsum(0) - areas) + numbers * areas
            tables.append(torch.stack(torch.broadcast_tensors(starts, widths, heights), 2))
            start += count * sum((height // 2**level) * (width // 2**level) for level in range(LEVELS))
        parts = (level.flatten() for images in batches for level in _levels(images))
        pixels = join(parts, start, any(images.requires_grad for images in batches))
        return cls(pixels, torch.cat(tables), 32 if pixels.is_floating_point() else _WHITE)

    def sample(self, index: Tensor, x: Tensor, y: Tensor, step: Tensor) -> Tensor:
        """Read images `index` `(N,)` at `x`, `y`, which broadcast to `(N, H, W)`, into `(N, 1, H, W)`.

        `step` `(N,)` is the distance between neighbouring samples, which picks the level.
        """
        place, shrink = self._level(index, step)
        return self._read(place, (x + 0.5) * shrink - 0.5, (y + 0.5) * shrink - 0.5)

    def crop(self, index: Tensor, matrix: Tensor, size: int) -> Tensor:
        """Crops `(N, 1, size, size)`. `matrix` `(N, 2, 3)` maps the square from -0.5 to 0.5 into image `index`."""
        matrix = matrix.nan_to_num(0.0, 0.0, 0.0)
        place, shrink = self._level(index, scale_of(matrix.detach()) / size)
        ticks = (torch.arange(size, device=matrix.device, dtype=matrix.dtype) + 0.5) / size - 0.5
        across, down, origin = (matrix * shrink)[..., None, None].unbind(2)
        x, y = (across * ticks + (down * ticks[:, None] + (origin + (0.5 * shrink[:, None] - 0.5)))).unbind(1)
        return self._read(place, x, y)

    def shrink(self, index: Tensor, rows: int, columns: int, step: Tensor, level: int | None = None) -> Tensor:
        """Images `index` `(N,)`, `step` times smaller, as `(N, 1, rows, columns)`.

        Where `step` is known to be `2 ** level`, the pixels need no interpolation.
        """
        x, y = (torch.arange(size, device=index.device) for size in (columns, rows))
        if level is None:
            return self.sample(index, (x + 0.5) * step - 0.5, (y[:, None] + 0.5) * step - 0.5, step.expand(index.shape))
        start, width, height = self.table[:, level].index_select(0, index)[..., None, None].unbind(1)
        at = start + y[:, None].minimum(height - 1) * width + x.minimum(width - 1)
        return (self.pixels.index_select(0, at.flatten()).to(step.dtype) / self.white).view(-1, 1, rows, columns)

    def _level(self, index: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        level = step.clamp(1, 2 ** (LEVELS - 1)).log2().round()
        place = self.table.flatten(0, 1).index_select(0, index * LEVELS + level.long())
        return place, (0.5**level)[:, None, None]

    def _read(self, place: Tensor, x: Tensor, y: Tensor) -> Tensor:
        length = self.pixels.shape[0]
        whole = torch.int32 if isinstance(length, int) and length < 2**31 else torch.int64
        start, width, height = place.to(whole)[..., None, None].unbind(1)
        x, y = x.clamp_min(0).minimum(width - 1.001), y.clamp_min(0).minimum(height - 1.001)
        left, top = x.floor(), y.floor()
        upper = torch.addcmul(start, top.to(whole), width) + left.to(whole)
        across, down = x - left, y - top

        def row(at: Tensor) -> Tensor:
            flat = at.flatten().to(self.pixels.device)  # a training set may be too large for the device
            near, far = (pixels.index_select(0, flat).to(x).view(at.shape) for pixels in (self.pixels, self.pixels[1:]))
            return near.lerp(far, across)

        return (row(upper).lerp(row(upper + width), down) / self.white)[:, None]


def standardize(crops: Tensor) -> Tensor:
    """Give each crop in `(N, 1, H, W)` zero mean and, unless it is nearly flat, unit spread."""
    return F.layer_norm(crops, crops.shape[1:], eps=1e-5)
