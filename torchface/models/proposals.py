"""The scales that the detector searches, and the candidates that it finds there.

A candidate is a row of 7: logit, centre x and y, width and height, and the cosine and sine of the roll.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import on_host
from torchface.nn.parts import least, most
from torchface.nn.pyramid import pitch_for, size_at

SMALLEST = 20
"""The network reads faces from this many pixels wide to six times that, with a margin at both ends."""
LEAST_SIDE = 33
"""A photo with a shorter side at some scale holds no face that is too large for the scale before."""
GRID = 32
"""A scale is searched on a canvas whose sides are multiples of this, so that photos of like sizes share a batch."""
MIDDLE = 0.45
"""The grey that the network takes as zero."""
MAX_FACES = 4096
FAINTEST = -3.0
"""A peak with a lower logit is no candidate."""
EMPTY = -1e4
"""The logit of a row that holds no candidate."""


class Scale(NamedTuple):
    """Whole numbers alone, so that an exported graph can work them out for any size of photo."""

    rows: int
    columns: int
    """Of the canvas."""
    pitch: int
    """Of the pyramid's level that is read."""
    filled: tuple[int, int]
    """The rows and columns that the photo covers."""
    room: int
    """Negative if the photo is too small to need this scale."""

    @property
    def candidates(self) -> int:
        """How many peaks to keep: about as many as the smallest faces could fill."""
        return least(self.rows * self.columns // 768 + 3, MAX_FACES)


def scales(size: Sequence[int], min_face: float | None) -> Iterator[Scale]:
    """Scales a factor of four apart, from the one at which `min_face` is `SMALLEST` to one for a frame-filling face.

    >>> [scale[:2] for scale in scales((480, 640), None)]
    [(480, 640), (128, 160)]
    """
    height, width = size
    if min_face is None:  # max(20, long side / 100)
        span, per, count = most(most(height, width), 100 * SMALLEST), 100 * SMALLEST, 3
    else:
        span, per = round(min_face * 16), 16 * SMALLEST
        count = 1 + sum(min_face * 4**level < 16_000 for level in range(1, 7))
    for level in range(count):
        rows, columns = height * per // (span * 4**level), width * per // (span * 4**level)
        room = least(rows, columns) - LEAST_SIDE if level else 0
        if isinstance(room, int) and room < 0:
            return
        filled = most(rows, 1), most(columns, 1)
        tall, wide = ((side + GRID - 1) // GRID * GRID for side in filled)
        yield Scale(tall, wide, pitch_for(span * 4**level, per), filled, room)


def on_canvas(grey: Tensor, scale: Scale) -> Tensor:
    """The photos `(B, 1, *filled)`, with plain grey past them. A repeated edge would smear a face that is cut."""
    if not torch.compiler.is_compiling() and scale.filled == (scale.rows, scale.columns):
        return grey
    rows, columns = scale.filled
    return F.pad(grey, (0, scale.columns - columns, 0, scale.rows - rows), value=MIDDLE)


def in_photo(rows: Tensor, scale: Scale, size: Sequence[int]) -> Tensor:
    """Candidates `(B, M, 7)` in pixels from the corner of a scale's canvas, in those of photos of this `size`."""
    logits, centres, sizes, turn = rows.split([1, 2, 2, 2], 2)
    covered = (side * scale.pitch for side in size_at(size, scale.pitch))
    down, across = (rows.new_full((), side) / filled for side, filled in zip(covered, scale.filled, strict=True))
    step = torch.stack([across, down])
    return torch.cat([logits, centres * step - 0.5, sizes * step, turn], 2)


def boxes_of(rows: Tensor) -> Tensor:
    """`(N, 7)` to xyxy `(N, 4)`."""
    return torch.cat([rows[:, 1:3] - rows[:, 3:5] / 2, rows[:, 1:3] + rows[:, 3:5] / 2], 1)


def roll_of(rows: Tensor) -> Tensor:
    return torch.atan2(rows[:, 6], rows[:, 5]) * (180 / torch.pi)


def padded(rows: Tensor, count: int) -> Tensor:
    """Candidates `(B, M, 7)` with empty ones after them, to make `count`."""
    if torch.compiler.is_compiling() or rows.shape[1] == count:
        return rows
    empty = F.pad(rows.new_full((len(rows), count - rows.shape[1], 1), EMPTY), (0, 6), value=1)
    return torch.cat([rows, empty], 1)


def by_score(rows: Tensor) -> Tensor:
    """Sort each image's candidates `(B, M, 7)`, best first."""
    return rows.gather(1, rows[..., :1].argsort(1, descending=True).expand(-1, -1, 7))


def suppress(rows: Tensor) -> Tensor:
    """Sort candidates `(B, M, 7)`, and empty each whose centre is well inside a better one."""
    rows = by_score(rows)
    live: Any = rows.shape[1]
    # Comparing all pairs is the costly part, and the host and ONNX Runtime can see for free where the empty rows start.
    if on_host(rows) or torch.onnx.is_in_onnx_export():
        live = (rows[..., 0] > EMPTY).any(0).sum().clamp_min(1).item()
    x, y, width, height = rows.detach().narrow(1, 0, live)[..., 1:5].mT.contiguous()[:, :, None].unbind(1)
    across, down = x - x.mT, y - y.mT
    inside = (across.square_().addcmul_(down, down) < 0.45**2 * width * height).tril(-1).any(2, keepdim=True)
    inside = F.pad(inside, (0, 0, 0, rows.shape[1] - live))
    return torch.cat([rows[..., :1].masked_fill(inside, EMPTY), rows[..., 1:]], 2)
