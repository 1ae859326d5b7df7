"""Choose the part of a portrait to look at: where its pulses are laid out most like a face.

El Sayed's portraits are filled by the head, and the authors ask for other photos to be normalised first. This is that
step. It tries a sketch of twelve spots at every place, at 15 sizes and 5 rolls.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.models.contours.pulses import equalise, firing_times, pulse_network, tones
from torchface.nn.affine import compose, helmert_matrix
from torchface.nn.filters import blur, slopes
from torchface.nn.pyramid import Croppable

# Each spot and its mirror image: x, y and their spreads in face units; then how much it should be lit, crossed by
# level edges, and crossed by upright edges.
SKETCH = {
    "eye": (0.5, 0.0, 0.2, 0.1, -0.75, 0.35, 0.55),
    "brow": (0.5, -0.28, 0.25, 0.08, 0.05, 0.35, 0.05),
    "cheek": (0.55, 0.42, 0.22, 0.16, 0.95, -0.05, 0.0),
    "bridge": (0.0, 0.1, 0.1, 0.35, 1.05, -0.2, 0.2),
    "forehead": (0.0, -0.7, 0.55, 0.2, 0.5, 0.15, -0.3),
    "nostrils": (0.0, 0.7, 0.22, 0.08, -0.3, -0.05, 0.05),
    "mouth": (0.0, 1.08, 0.35, 0.12, -0.15, 0.2, 0.0),
    "chin": (0.0, 1.45, 0.25, 0.12, 0.2, 0.35, 0.15),
    "temple": (1.1, 0.1, 0.12, 0.6, -0.2, -1.0, 1.2),
    "side of the nose": (0.22, 0.15, 0.08, 0.25, -0.7, -0.55, 0.35),
    "jaw": (0.8, 1.3, 0.15, 0.3, -0.15, -0.1, 0.55),
    "lower lid": (0.5, 0.17, 0.22, 0.08, 0.35, 0.75, -0.65),
}
_OVERVIEW = 128
_LEVELS = (90, 60, 40, 27, 18)  # sides that the overview is shrunk to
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


def _symmetry(crops: Tensor) -> Tensor:
    """(N,) the correlation of each crop's detail with its mirror image; -inf for a flat crop or for noise."""
    shade = (crops.clamp_min(0) + 0.05).log()
    coarse = F.avg_pool2d(shade, 4)
    detail = coarse - blur(coarse, 2.0)
    mirrored = torch.cat([detail.flip(3).roll(shift, 3) for shift in (-1, 0, 1)], 1)
    symmetry = F.cosine_similarity(detail[..., 1:-1].flatten(2), mirrored[..., 1:-1].flatten(2), dim=2).amax(1)
    # Some sketch always fits noise, but noise has no broad shading.
    shade = shade - shade.mean((2, 3), keepdim=True)
    broad, whole = (part.square().mean((1, 2, 3)) for part in (F.avg_pool2d(shade, 8), shade))
    return symmetry.where(broad > 0.35 * whole + 1e-6, -torch.inf)


class Framing(nn.Module):
    """Gives, for each image, the (B, 2, 3) map from face units to its pixels and its (B,) likeness to a face."""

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

    def forward(self, images: Croppable, index: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """`sizes` is (B, 2): the width and height of images `index`."""
        side = sizes.amax(1)
        square = helmert_matrix(side, torch.zeros_like(side), *((sizes - 1) / 2).unbind(1))
        grey = images.crop(index, square, _OVERVIEW).detach()
        # Pixels count by their slope, so that a plain backdrop uses up no pulses.
        picture = tones(firing_times(self.network, equalise(grey, torch.hypot(*slopes(grey)) + 1e-3)))
        sketches = self.sketches.to(picture.dtype)
        scores = [F.conv2d(F.pad(_layout(picture, side), _REACH), sketches).flatten(1) for side in _LEVELS]
        fits, number = torch.cat(scores, 1).topk(32, 1)
        # The mean of the good poses round the best one is finer than the grid.
        poses = self.poses.to(picture.dtype)[number]
        near = (poses - poses[:, :1]).norm(dim=2) < 0.45 * poses[:, :1, :2].norm(dim=2)
        weights = (8 * fits).where(near, -torch.inf).softmax(1)
        matrix = compose(square, helmert_matrix(*(weights[..., None] * poses).sum(1).unbind(1)))
        middle = helmert_matrix(*(side.new_full((1,), value) for value in (2.25, 0, 0, 0.375)))
        return matrix, fits[:, 0] + 0.6 * _symmetry(images.crop(index, compose(matrix, middle), 72).detach())
