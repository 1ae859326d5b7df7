"""A run of a video's frames, in which a landmarker looks at chosen times and places."""

from dataclasses import replace

import torch
from torch import Tensor

from torchface.errors import check_shape
from torchface.models.inputs import Images, image_batches
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces

_REACH = 0.95
"""How far from a box's centre the model reads, in the box's mean sides, when the face is upright."""
_GRID = 32
"""A part's corner is on this grid, so that its pyramid has the same pixels as the whole frame's."""
_LEAST_SIDE = 256


class Clip:
    """Checked `frames` of one size, the first of which is frame number `start` of the video."""

    def __init__(self, model: Landmarker, frames: Images, start: int) -> None:
        several = isinstance(frames, list | tuple) or (isinstance(frames, Tensor) and frames.ndim == 4)
        self.frames: list[Tensor] = list(frames) if several else [frames]  # type: ignore[list-item]
        self.model, self.start = model, start
        image_batches(self.frames[:1], model.value_range)
        for number, frame in enumerate(self.frames):
            check_shape(f"frames[{number}]", frame, *self.frames[0].shape)

    def look(self, times: Tensor, boxes: Tensor, roll: Tensor) -> Faces:
        """The faces in (n, 4) `boxes` at (n,) `times`, on the host. Only the part of a frame near them is read."""
        used, index = times.unique(return_inverse=True)
        corners, angle = boxes.view(-1, 2, 2), roll.deg2rad()[:, None]
        reach = _REACH * corners.diff(dim=1).mean(2) * (angle.cos().abs() + angle.sin().abs())
        # Each frame's corners as (left, top, -right, -bottom), so that one minimum bounds all its faces.
        bounds = torch.cat([corners.mean(1) - reach, -corners.mean(1) - reach], 1)
        bounds = bounds.new_zeros(len(used), 4).scatter_reduce(
            0, index[:, None].expand(-1, 4), bounds, "amin", include_self=False
        )
        size, low = torch.tensor(self.frames[0].shape[:0:-1]), bounds[:, :2] // _GRID * _GRID
        # Parts of one size make one batch. The pad keeps a part that is pushed in from the far edge on the grid.
        sides = (-bounds[:, 2:] - low).amax(0).clamp_min(_LEAST_SIDE).minimum(size).long()
        sides += (size - sides) % _GRID
        low, (width, height) = low.clamp_min(0).minimum(size - sides), sides.tolist()
        places = zip((used - self.start).tolist(), low.long().tolist(), strict=True)
        parts = [self.frames[number][:, top : top + height, left : left + width] for number, (left, top) in places]
        faces = self.model(parts, boxes - low[index].repeat(1, 2), image_index=index, roll=roll).to(
            "cpu", torch.float32
        )
        return replace(faces, points=faces.points + low[index, None])
