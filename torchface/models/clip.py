"""A run of a video's frames, in which a landmarker looks at chosen times and places."""

import torch
from torch import Tensor

from torchface.errors import check_shape
from torchface.models.inputs import Images, image_chunks
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces
from torchface.models.surroundings import croppable
from torchface.nn.affine import scale_of


class Clip:
    """Checked `frames` of one size, the first of which is frame number `start` of the video."""

    def __init__(self, model: Landmarker, frames: Images, start: int) -> None:
        several = isinstance(frames, list | tuple) or (isinstance(frames, Tensor) and frames.ndim == 4)
        self.frames: list[Tensor] = list(frames) if several else [frames]  # type: ignore[list-item]
        self.model, self.start = model, start
        next(image_chunks(self.frames[:1], model.value_range))
        for number, frame in enumerate(self.frames):
            check_shape(f"frames[{number}]", frame, *self.frames[0].shape)

    def look(self, times: Tensor, boxes: Tensor, roll: Tensor) -> Faces:
        """The faces in (n, 4) `boxes` at (n,) `times`, on the host."""
        used, index = (times - self.start).unique(return_inverse=True)
        frames = [self.frames[number] for number in used.tolist()]
        return self.model(frames, boxes, image_index=index, roll=roll).to("cpu", torch.float32)

    def glimpse(self, times: Tensor, regions: Tensor, size: int) -> Tensor:
        """Coarse grey crops (T, F, size, size) of (F, 2, 3) `regions` at (T,) `times`, on the host."""
        stride = max(int(scale_of(regions).min()) // (3 * size), 1)  # a few pixels of each cell are enough
        frames = [self.frames[number][:, ::stride, ::stride] for number in (times - self.start).tolist()]
        index = torch.arange(len(times)).repeat_interleave(len(regions))
        regions, device = (regions / stride).repeat(len(times), 1, 1), frames[0].device
        source = croppable(next(image_chunks(frames, self.model.value_range, stack=False)))
        crops = source.crop(index.to(device), regions.to(device), size)
        return crops.view(len(times), -1, size, size).to("cpu", torch.float32)
