"""A run of a video's frames, in which a landmarker looks at chosen times and places."""

from dataclasses import replace

import torch
from torch import Tensor

from torchface.errors import check_shape
from torchface.models.inputs import Images, image_batches
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces

_SURROUND = 0.7
"""How far beyond a box, in its longer sides, the model may read."""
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
        margin = _SURROUND * (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
        size = torch.tensor(self.frames[0].shape[:0:-1])
        low = (boxes[:, :2] - margin).amin(0).minimum(size - _LEAST_SIDE).clamp_min(0) // _GRID * _GRID
        high = (boxes[:, 2:] + margin).amax(0).maximum(low + _LEAST_SIDE)
        (left, top), (right, bottom) = low.long().tolist(), high.long().tolist()
        used, index = times.unique(return_inverse=True)
        parts = [self.frames[time - self.start][:, top:bottom, left:right] for time in used.tolist()]
        faces = self.model(parts, boxes - low.repeat(2), image_index=index, roll=roll).to("cpu", torch.float32)
        return replace(faces, points=faces.points + low)
