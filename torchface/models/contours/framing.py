"""Choose the part of a portrait to look at: where its pulses are laid out most like a face.

El Sayed's portraits are filled by the head, and the authors ask for other photos to be normalised first. This is that
step. It tries a sketch of twelve spots at every place, at 12 sizes and 5 rolls.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.models.contours.pulses import equalise, firing_times, pulse_network, tones
from torchface.nn.affine import compose, helmert_matrix
from torchface.nn.pyramid import Pyramid
from torchface.nn.snake import blur, slopes

# Each spot and its mirror image: x, y and their spreads in face units; then how much it should be lit, crossed by
# level edges, and crossed by upright edges.
SKETCH = {
    "eye": (0.5, 0.0, 0.2, 0.1, -0.9, 0.2, 0.2),
    "brow": (0.5, -0.28, 0.25, 0.08, -0.1, 0.2, 0.1),
    "cheek": (0.55, 0.42, 0.22, 0.16, 1.3, -0.2, -0.1),
    "bridge": (0.0, 0.1, 0.1, 0.35, 1.1, -0.4, 0.2),
    "forehead": (0.0, -0.7, 0.55, 0.2, 0.7, -0.2, -0.1),
    "nostrils": (0.0, 0.7, 0.22, 0.08, -0.4, -0.1, 0.2),
    "mouth": (0.0, 1.08, 0.35, 0.12, -0.2, 0.4, 0.0),
    "chin": (0.0, 1.45, 0.25, 0.12, 0.3, 0.2, 0.1),
    "temple": (1.1, 0.1, 0.12, 0.6, -0.5, -0.7, 1.1),
    "side of the nose": (0.22, 0.15, 0.08, 0.25, -0.6, -0.3, 0.5),
    "jaw": (0.8, 1.3, 0.15, 0.3, -0.1, -0.2, 0.5),
    "lower lid": (0.5, 0.17, 0.22, 0.08, 0.2, 0.6, -0.4),
}
_OVERVIEW = 128
_LEVELS = (60, 40, 27, 18)  # sides that the overview is shrunk to
_EYE_DISTANCES = (5.24, 6.0, 6.87)  # in a level's pixels
_SPREAD = 1.05  # real eyes lie this much further apart than those of the sketch that fits them best
_ROLLS = (-20.0, -10.0, 0.0, 10.0, 20.0)
_REACH = (8, 8, 7, 11)  # of a sketch from between its eyes: left, right, up, down


def _draw(axes: Tensor) -> Tensor:
    """(T, 3, h, w) sketches, for (T, 2) vectors from the right eye to the left."""
    x, y = torch.arange(-_REACH[0], _REACH[1] + 1), torch.arange(-_REACH[2], _REACH[3] + 1)[:, None]
    a, b = (axes / axes.square().sum(1, keepdim=True)).T[..., None, None, None]
    table = torch.tensor(list(SKETCH.values()))
    left, top, wide, tall = table[:, :4].T[..., None, None]
    across, down = a * x + b * y, ((a * y - b * x - top) / tall).square()
    right_spots, left_spots = (torch.exp(-0.5 * (((across - at) / wide).square() + down)) for at in (-left, left))
    spots = right_spots + left_spots
    return torch.einsum("sc,tshw->tchw", table[:, 4:], spots / spots.sum((2, 3), keepdim=True))


def _layout(picture: Tensor, side: int) -> Tensor:
    """(B, 3, side, side): what the sketch asks about, each relative to the contrast nearby."""
    picture = F.interpolate(picture, side, mode="bilinear", antialias=True)
    across, down = (slope.square() for slope in slopes(picture))
    around, contrast = blur(torch.cat([picture, across + down], 1), 2.0).split(1, 1)
    light, contrast = picture - around, contrast + 4e-4
    edges = across + down + contrast / 2
    return torch.cat([light * (light.square() + contrast).rsqrt(), down / edges, across / edges], 1)


class Framing(nn.Module):
    """Gives, for each image, the (B, 2, 3) map from face units to its pixels and the (B,) likeness to a face."""

    sketches: Tensor
    poses: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.network = pulse_network()
        length, roll = torch.cartesian_prod(torch.tensor(_EYE_DISTANCES), torch.tensor(_ROLLS).deg2rad()).T
        axes = torch.stack([length * roll.cos(), length * roll.sin()], 1)
        poses = []
        for side in _LEVELS:
            ticks = (torch.arange(side) + 0.5) / side - 0.5
            number, y, x = torch.meshgrid(torch.arange(len(axes)).float(), ticks, ticks, indexing="ij")
            poses.append(torch.stack([*(axes[number.long()] * _SPREAD / side).unbind(-1), x, y], -1).flatten(0, 2))
        self.register_buffer("sketches", _draw(axes), persistent=False)
        self.register_buffer("poses", torch.cat(poses), persistent=False)

    def forward(self, pyramid: Pyramid, index: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """`sizes` is (B, 2): the width and height of images `index`."""
        side = sizes.amax(1)
        square = helmert_matrix(side, torch.zeros_like(side), *((sizes - 1) / 2).unbind(1))
        grey = pyramid.crop(index, square, _OVERVIEW).detach()
        # Pixels count by their slope, so that a plain backdrop uses up no pulses.
        picture = tones(firing_times(self.network, equalise(grey, torch.hypot(*slopes(grey)) + 1e-3)))
        sketches = self.sketches.to(picture.dtype)
        scores = [F.conv2d(F.pad(_layout(picture, side), _REACH), sketches).flatten(1) for side in _LEVELS]
        best, number = torch.cat(scores, 1).topk(32, 1)
        # The mean of the good poses round the best one is finer than the grid.
        poses = self.poses.to(picture.dtype)[number]
        near = (poses - poses[:, :1]).norm(dim=2) < 0.45 * poses[:, :1, :2].norm(dim=2)
        weights = (8 * best).where(near, -torch.inf).softmax(1)
        return compose(square, helmert_matrix(*(weights[..., None] * poses).sum(1).unbind(1))), best[:, 0]
