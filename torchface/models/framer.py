"""Turn a rough box into the frame that the landmarks are looked for in."""

import torch
from torch import Tensor, nn

from torchface.nn.affine import compose, helmert_matrix, zoom
from torchface.nn.embedding import stages
from torchface.nn.precision import no_autocast, widen
from torchface.nn.pyramid import Pyramid, standardize


def box_frames(boxes: Tensor, roll: Tensor) -> Tensor:
    """Frames `(N, 2, 3)` of the boxes' centres and areas, turned by `roll` degrees.

    A frame maps the square between -0.5 and 0.5 into the image.
    """
    low, high = boxes.split(2, 1)
    width, height = (high - low).unbind(1)
    size, angle = (width * height).clamp_min(1e-6).sqrt(), roll * (torch.pi / 180)
    return helmert_matrix(size * angle.cos(), size * angle.sin(), *((low + high) / 2).unbind(1))


class Framer(nn.Module):
    """A glance at a small crop that gives the upright square round the points, whoever drew the box."""

    crop = 48
    margin = 1.7

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(*stages((32, 48, 80), (1, 1, 1)))
        self.hidden = nn.Linear(80 * 3 * 3, 96)
        self.regressor = nn.Linear(96, 5)
        with torch.no_grad():
            self.regressor.weight.mul_(0.1)
            self.regressor.bias.copy_(torch.tensor([0.0, 0.0, 0.0, 1.0, 0.0]))

    def regress(self, crops: Tensor) -> Tensor:
        """`(N, 5)`: the centre, log size, and cosine and sine of the true frame in the coordinates of the rough one."""
        features = self.features(standardize(crops).to(self.hidden.weight.dtype)).permute(0, 2, 3, 1).flatten(1)
        with no_autocast(features):
            return widen(self.regressor(self.hidden(features.to(self.hidden.weight.dtype)).relu()))

    def forward(self, pyramid: Pyramid, index: Tensor, frames: Tensor) -> Tensor:
        x, y, size, cos, sin = self.regress(pyramid.crop(index, zoom(frames, self.margin), self.crop)).unbind(1)
        size = size.exp() / (cos * cos + sin * sin + 1e-8).sqrt()
        return compose(frames, helmert_matrix(size * cos, size * sin, x, y))
