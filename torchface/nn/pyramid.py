"""Grey image pyramids, from which any patch is read without aliasing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import on_host
from torchface.nn.affine import scale_of
from torchface.nn.parts import cat, in_parts, join, most
from torchface.nn.precision import widen

LEVELS = 8
SCALE_PIXELS = 700_000
"""On the host, `shrink` gives about this many at a time."""
LUMA = (10, 19, 3)
"""The shares of red, green and blue in grey, out of 32."""
_WHITE = 255 * 32  # of a uint8 image's int16 levels: the sum of four pixels still fits


def _luma(images: Tensor) -> Tensor:
    """`(B, C, H, W)` to `(B, 1, H, W)`. Integers stay integers, and so become 32 times as bright."""
    floats = images.is_floating_point()
    if images.shape[1] == 1:
        return widen(images) if floats else images.short().mul_(32)
    (red, green, blue), shares = images.split(1, 1), [share / 32 for share in LUMA] if floats else LUMA
    grey = widen(red) * shares[0] if floats else red.short().mul_(shares[0])
    return grey.add_(green, alpha=shares[1]).add_(blue, alpha=shares[2])


def _halve(grey: Tensor) -> Tensor:
    if grey.is_floating_point() and not on_host(grey):  # one operation, but a slow one on a CPU
        return F.avg_pool2d(grey, 2)
    rows = grey[:, :, :-1:2] + grey[:, :, 1::2]
    if on_host(rows) and rows.dtype == torch.int16 and rows.shape[3] % 2 == 0:
        # Two neighbours are one int32, and this product has their sum in its upper half. Strided sums are far slower.
        pairs = rows.flatten().view(torch.int32).view(*rows.shape[:3], rows.shape[3] // 2)
        return pairs.mul_(0x10001).bitwise_right_shift_(18).short()
    total = rows[..., :-1:2] + rows[..., 1::2]
    return total.mul_(0.25) if total.is_floating_point() else total.bitwise_right_shift_(2)


def _padded(grey: Tensor, height: int, width: int) -> Tensor:
    """With the edge repeated until it has at least this size."""
    below, right = most(height - grey.shape[-2], 0), most(width - grey.shape[-1], 0)
    if isinstance(below, int) and isinstance(right, int) and below == right == 0:
        return grey
    return F.pad(grey, (0, right, 0, below), mode="replicate")


def _area(height: int, width: int, levels: int) -> int:
    """The pixels in an image's first levels."""
    return sum((height // 2**level) * (width // 2**level) for level in range(levels))


def _level(step: Tensor) -> Tensor:
    return step.clamp(1, 2 ** (LEVELS - 1)).log2().round()


def pitch_for(span: int, per: int) -> int:
    """How far apart the pixels are of the level to read, so that `span` pixels become `per`."""
    if isinstance(span, int):
        return 1 << min(max(round(math.log2(span / per)), 0), LEVELS - 1)
    return (2 ** _level(torch.ones(()) * span / per)).long().item()


def size_at(size: Sequence[int], pitch: int) -> list[int]:
    """The rows and columns that an image of this `size` fills in the level with this `pitch`."""
    return [most(side // pitch, 1) for side in size]


def _held(size: Sequence[int], levels: int) -> list[int]:
    """A small image has its edge repeated to this size, so that every level has at least 2×2 pixels."""
    return [most(side, 1 << levels) for side in size]


def _levels(images: Tensor, count: int) -> Iterator[Tensor]:
    """Every level of every image, in order. The first, which is the largest, may come in several parts."""
    halves = []
    for (part,) in in_parts(200_000, images, cost=images.shape[2] * images.shape[3]):
        yield (grey := _padded(_luma(part), *_held(part.shape[2:], count)))
        halves.append(_halve(grey))
    yield (grey := cat(halves))
    for _ in range(count - 2):
        yield (grey := _halve(grey))


class Batch(NamedTuple):
    """Images of one size in a pyramid."""

    first: int
    """The first one's number."""
    images: int
    start: int
    """In `Pyramid.pixels`."""
    size: Sequence[int]
    """Their own height and width."""


class Croppable(Protocol):
    def crop(self, index: Tensor, matrix: Tensor, size: int) -> Tensor: ...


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
    """(B, levels, 3): each level's start in `pixels`, width and height."""
    white: float
    """The value in `pixels` that reads as 1."""
    batches: Sequence[Batch] = ()
    """Those that it was built from."""

    @classmethod
    def build(cls, batches: Sequence[Tensor], levels: int = LEVELS) -> Self:
        """From batches `(B, 1 or 3, H, W)`, all uint8 or all float in 0..1. Images are numbered through the batches.

        With fewer `levels`, down to two, it serves only crops whose `level_for` is among them.
        """
        tables, layout, first, start = [], [], 0, 0
        for images in batches:
            count, (height, width) = images.shape[0], _held(images.shape[2:], levels)
            steps = 2 ** torch.arange(levels, device=images.device)
            widths, heights = torch.full_like(steps, width) // steps, torch.full_like(steps, height) // steps
            areas, numbers = widths * heights, torch.arange(count, device=images.device)[:, None]
            starts = start + count * (areas.cumsum(0) - areas) + numbers * areas
            tables.append(torch.stack(torch.broadcast_tensors(starts, widths, heights), 2))
            layout.append(Batch(first, count, start, images.shape[2:]))
            first, start = first + count, start + count * _area(height, width, levels)
        parts = (level.flatten() for images in batches for level in _levels(images, levels))
        pixels = join(parts, start, any(images.requires_grad for images in batches))
        return cls(pixels, torch.cat(tables), 1 if pixels.is_floating_point() else _WHITE, layout)

    def numbers(self) -> list[Tensor]:
        """Those of the images in each batch."""
        return [torch.arange(each.first, each.first + each.images, device=self.table.device) for each in self.batches]

    @staticmethod
    def level_for(matrix: Tensor, size: int) -> Tensor:
        """The levels `(N,)` that `crop` reads."""
        return _level(scale_of(matrix.detach()) / size)

    def sample(self, index: Tensor, x: Tensor, y: Tensor, step: Tensor) -> Tensor:
        """Read images `index` `(N,)` at `x`, `y`, which broadcast to `(N, H, W)`, into `(N, 1, H, W)`.

        `step` `(N,)` is the distance between neighbouring samples, which picks the level.
        """
        level = _level(step)
        shrink = (0.5**level)[:, None, None]
        places = torch.stack(torch.broadcast_tensors(x, y, shrink)[:2], 1)
        return self._read(index, level, torch.addcmul(0.5 * shrink[:, None] - 0.5, places, shrink[:, None]))

    def crop(self, index: Tensor, matrix: Tensor, size: int) -> Tensor:
        """Crops `(N, 1, size, size)`. `matrix` `(N, 2, 3)` maps the square from -0.5 to 0.5 into image `index`."""
        matrix = matrix.nan_to_num(0.0, 0.0, 0.0)
        level = self.level_for(matrix, size)
        shrink = (0.5**level)[:, None, None]
        ticks = torch.arange(1 - size, size, 2, device=matrix.device, dtype=matrix.dtype) / (2 * size)
        across, down, origin = (matrix * shrink)[..., None, None].unbind(2)
        rows = torch.addcmul(origin + (0.5 * shrink[:, None] - 0.5), down, ticks[:, None])
        return self._read(index, level, rows + across * ticks)

    def shrink(self, batch: int, pitch: int, size: tuple[int, int], dtype: torch.dtype) -> Iterator[Tensor]:
        """One batch's level with this `pitch`, resized to `size`, in parts `(n, 1, *size)`."""
        first, count, start, own = self.batches[batch]
        if isinstance(pitch, int):
            height, width = _held(own, self.table.shape[1])
            start += count * _area(height, width, pitch.bit_length() - 1)
            height, width = height // pitch, width // pitch
        else:  # an exported graph learns the level as it runs
            start, width, height = self.table[first, _level(torch.ones(1) * pitch).long()][0].tolist()
        images = self.pixels.narrow(0, start, count * height * width).view(count, 1, height, width)
        rows, columns = size_at(own, pitch)
        same = isinstance(rows, int) and isinstance(columns, int) and (rows, columns) == size
        for (part,) in in_parts(SCALE_PIXELS, images, cost=size[0] * size[1]):
            part = part.narrow(2, 0, rows).narrow(3, 0, columns).to(dtype, copy=True).mul_(1 / self.white)
            yield part if same else F.interpolate(part, size, mode="bilinear")

    def _read(self, index: Tensor, level: Tensor, places: Tensor) -> Tensor:
        """Bilinear samples at `places` `(N, 2, H, W)`, in the level's own pixels. They are overwritten."""
        entry = self.table[index, level.long(), :, None, None]
        start, width = entry[:, :1], entry[:, 1:2]
        left, top = places.clamp_min_(0).clamp_max_(entry[:, 1:].to(places) - 1.001).int().split(1, 1)
        upper = torch.addcmul(left, top, width.int()).long().add_(start)
        across, down = places.frac_().split(1, 1)

        def row(at: Tensor) -> Tensor:
            flat = at.flatten().to(self.pixels.device)  # a training set may be too large for the device
            # The shifted vector is a free view, except in a traced graph, which would copy every pixel.
            beside = (self.pixels, flat + 1) if torch.compiler.is_compiling() else (self.pixels[1:], flat)
            near, far = (v.index_select(0, i).to(places).view(at.shape) for v, i in ((self.pixels, flat), beside))
            return near.lerp_(far, across)

        return row(upper).lerp_(row(upper + width), down).mul_(1 / self.white)


def standardize(crops: Tensor) -> Tensor:
    """Give each crop in `(N, 1, H, W)` zero mean and, unless it is nearly flat, unit spread."""
    return F.layer_norm(crops, crops.shape[1:], eps=1e-5)
