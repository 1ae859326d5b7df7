"""A run of a video's frames, in which a landmarker looks at chosen times and places."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import check_shape
from torchface.models.foreshortening import foreshortened
from torchface.models.inputs import Images, image_chunks
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces


class Clip:
    """Checked `frames` of one size, the first of which is frame number `start` of the video."""

    def __init__(self, model: Landmarker, frames: Images, start: int) -> None:
        several = isinstance(frames, list | tuple) or (isinstance(frames, Tensor) and frames.ndim == 4)
        self.frames: list[Tensor] = list(frames) if several else [frames]  # type: ignore[list-item]
        self.model, self.start, self.mean = model, start, model.shape.mean.cpu()
        next(image_chunks(self.frames[:1], model.value_range))
        for number, frame in enumerate(self.frames):
            check_shape(f"frames[{number}]", frame, *self.frames[0].shape)

    def look(self, times: Tensor, boxes: Tensor, roll: Tensor) -> Faces:
        """The faces in (n, 4) `boxes` at (n,) `times`, on the host."""
        used, index = (times - self.start).unique(return_inverse=True)
        frames = [self.frames[number] for number in used.tolist()]
        return self.model(frames, boxes, image_index=index, roll=roll).to("cpu", torch.float32)

    def strength(self, faces: Faces) -> Tensor:
        """(n,): the points' mean confidence, without what turning aside has cost them."""
        return foreshortened(faces.confidence, faces.points, self.mean, faces.names, -1).mean(1)

    def glimpse(self, times: Tensor, centres: Tensor, cell: Tensor, size: int) -> Tensor:
        """Coarse pictures (T, F, size, size) round (F, 2) `centres`, with cells (F,) pixels wide, on the host.

        A cell is the mean of nine pixels of the green channel.
        """
        first = self.frames[0]
        steps = (torch.arange(3 * size) - (3 * size - 1) / 2) / 3
        x, y = (centres[..., None] + cell[:, None, None] * steps).round().long().to(first.device).unbind(1)
        at = x.clamp(0, first.shape[2] - 1)[:, None] + first.shape[2] * y.clamp(0, first.shape[1] - 1)[..., None]
        # The nine come first, so that their sum is over whole planes.
        at = F.pixel_unshuffle(at[:, None], 3).transpose(0, 1).flatten()
        greens = (self.frames[n][len(first) // 2].flatten() for n in (times - self.start).tolist())
        samples = torch.stack([green.index_select(0, at) for green in greens]).view(len(times), 9, -1, size, size)
        return samples.float().mean(1).cpu() / (1 if first.is_floating_point() else 255)
