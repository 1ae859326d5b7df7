"""Small networks that take one glance at a face: to frame it for the landmarks, or to check that it is one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchface.nn.affine import compose, fit_box, helmert_matrix, invert, transform, zoom
from torchface.nn.embedding import stages
from torchface.nn.helmert import fit_helmert
from torchface.nn.precision import no_autocast, widen
from torchface.nn.pyramid import Croppable, standardize


def box_frames(boxes: Tensor, roll: Tensor) -> Tensor:
    """Frames `(N, 2, 3)` of the boxes' centres and areas, turned by `roll` degrees.

    A frame maps the square between -0.5 and 0.5 into the image. That of a thin box takes in most of its length.
    """
    low, high = boxes.split(2, 1)
    width, height = (high - low).unbind(1)
    size, angle = (width * height).clamp_min(1e-6).sqrt().maximum(0.75 * width.maximum(height)), roll * (torch.pi / 180)
    return helmert_matrix(size * angle.cos(), size * angle.sin(), *((low + high) / 2).unbind(1))


def point_frames(mean: Tensor, points: Tensor, scale: float) -> Tensor:
    """The squares round `points` `(N, K, 2)` that stand as the mean shape does, enlarged by `scale`."""
    upright = fit_helmert(mean.expand_as(points), points)
    return zoom(compose(upright, fit_box(transform(invert(upright), points))), scale)


class Glance(nn.Module):
    """Features of a small crop, and a regression from them that starts near `start`."""

    crop = 48
    margin = 1.7

    def __init__(
        self,
        start: list[float],
        widths: Sequence[int] = (32, 48, 80),
        depths: Sequence[int] = (1, 1, 1),
        width: int = 96,
    ) -> None:
        super().__init__()
        self.features = nn.Sequential(*stages(widths, depths))
        self.hidden = nn.Linear(widths[-1] * (self.crop >> len(widths) + 1) ** 2, width)
        self.regressor = nn.Linear(width, len(start))
        with torch.no_grad():
            self.regressor.weight.mul_(0.1)
            self.regressor.bias.copy_(torch.tensor(start))

    def cut(self, images: Croppable, index: Tensor, frames: Tensor) -> Tensor:
        return images.crop(index, zoom(frames, self.margin), self.crop)

    def look(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """The features and the regressed values."""
        maps = self.features(standardize(crops).to(self.hidden.weight.dtype))
        with no_autocast(maps):
            features = self.hidden(maps.permute(0, 2, 3, 1).flatten(1).to(self.hidden.weight.dtype)).relu()
            return features, widen(self.regressor(features))


class Framer(Glance):
    """From a rough frame, whoever drew its box, to the upright square round the points.

    It regresses the centre, log size, cosine and sine of the true frame, in the coordinates of the rough one.
    """

    def __init__(self) -> None:
        super().__init__([0.0, 0.0, 0.0, 1.0, 0.0])

    def forward(self, images: Croppable, index: Tensor, frames: Tensor) -> Tensor:
        x, y, size, cos, sin = self.look(self.cut(images, index, frames))[1].unbind(1)
        size = size.exp() / (cos * cos + sin * sin + 1e-8).sqrt()
        return compose(frames, helmert_matrix(size * cos, size * sin, x, y))
