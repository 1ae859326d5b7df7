"""Random changes to a batch of grey crops. No step leaves the device, so a training step fits in a CUDA graph."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.nn.affine import compose, helmert_matrix, scale_of
from torchface.nn.pyramid import Pyramid


@dataclass(frozen=True)
class Random:
    """Draws of shape `(count, *shape)`."""

    count: int
    device: torch.device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, deviation: float, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device) * deviation

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def pick(self, cumulative: Tensor) -> Tensor:
        """Row numbers, by weights given as their running sum."""
        return torch.searchsorted(cumulative, self.uniform(0, 1) * cumulative[-1]).clamp_max(len(cumulative) - 1)


def similarity(size: Tensor, degrees: Tensor, centre: Tensor) -> Tensor:
    angle = degrees.deg2rad()
    return helmert_matrix(size * angle.cos(), size * angle.sin(), *centre.unbind(1))


def stretch(matrix: Tensor, aspect: Tensor, mirrored: Tensor) -> Tensor:
    """`matrix` after a change of aspect that keeps areas, and a mirror where asked."""
    factors = torch.stack([torch.where(mirrored, -aspect, aspect), 1 / aspect, torch.ones_like(aspect)], 1)
    return matrix * factors[:, None]


def ticks(size: int, device: torch.device) -> Tensor:
    """Pixel centres along a side that runs from -0.5 to 0.5."""
    return (torch.arange(size, device=device) + 0.5) / size - 0.5


def apply(matrix: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Map coordinates that broadcast to `(N, H, W)`."""
    (a, b, c), (d, e, f) = (row.unbind(1) for row in matrix[..., None, None].unbind(1))
    return a * x + (b * y + c), d * x + (e * y + f)


def read(pyramid: Pyramid, index: Tensor, view: Tensor, x: Tensor, y: Tensor, pixel: float, softest: float) -> Tensor:
    """Sample through `view`, at a random sharpness. `pixel` is the distance between samples before the view."""
    random = Random(len(index), index.device)
    softness = random.log_uniform(0.75, 1.35) * torch.where(random.chance(0.12), random.log_uniform(1, softest), 1)
    return pyramid.sample(index, *apply(view, x, y), scale_of(view) * pixel * softness)


def clutter(pyramid: Pyramid, index: Tensor, frames: Tensor, size: int, widest: float = 1.2) -> Tensor:
    """Real texture to cover things with: random places near `frames`, at any angle, up to `widest` frames wide."""
    random = Random(len(index), index.device)
    away = similarity(random.log_uniform(0.25, widest), random.uniform(0, 360), random.uniform(-0.8, 0.8, 2))
    texture = pyramid.crop(index, compose(frames, away), size)
    return texture.lerp(random.uniform(0, 1, 1, 1, 1), random.uniform(-1.5, 1, 1, 1, 1).clamp_min(0))


def cover(depth: Tensor, crops: Tensor, texture: Tensor) -> Tensor:
    """Paste `texture` where `depth` `(N, H, W)`, in pixels, is positive, with an edge of random softness."""
    edge = Random(len(crops), crops.device).log_uniform(1, 4, 1, 1)
    return crops.lerp(texture, (depth / edge + 0.5).clamp(0, 1)[:, None])


@dataclass(frozen=True)
class Patch:
    """A random rectangle or ellipse in each crop."""

    inverse: Tensor
    radii: Tensor
    round: Tensor

    @classmethod
    def draw(cls, centres: Tensor, radii: Tensor) -> "Patch":
        random = Random(len(centres), centres.device)
        degrees = torch.where(random.chance(0.5), random.normal(10), random.uniform(0, 180))
        turn = similarity(torch.ones_like(degrees), degrees, torch.zeros_like(centres))
        shift = similarity(torch.ones_like(degrees), torch.zeros_like(degrees), -centres)
        return cls(compose(turn, shift), radii[..., None, None], random.chance(0.5, 1, 1))

    def depth(self, x: Tensor, y: Tensor) -> Tensor:
        """About how far inside the patch each place is; negative outside."""
        x, y = apply(self.inverse, x, y)
        wide, tall = self.radii.unbind(1)
        ellipse = (1 - torch.hypot(x / wide, y / tall)) * wide.minimum(tall)
        return torch.where(self.round, ellipse, (wide - x.abs()).minimum(tall - y.abs()))


def glare(crops: Tensor, line: Tensor, centres: Tensor, size: float) -> Tensor:
    """Add three bright spots round each of `centres` `(N, S, 2)`, as lamps do on glasses, to a share of the crops.

    `line` is the pixels' centres along a side, and `size` is a typical spot's radius in the same units.
    """
    random, centres = Random(len(crops), crops.device), centres.repeat(1, 3, 1)
    centres = centres + random.normal(2.5 * size, *centres.shape[1:])
    radii = size * random.log_uniform(0.5, 1.4, centres.shape[1], 1) * random.log_uniform(0.5, 2, *centres.shape[1:])
    across, down = ((line - centres[..., None]) / radii[..., None]).square().clamp_max(30).neg().exp().unbind(2)
    light = (down * random.log_uniform(0.2, 3, centres.shape[1], 1)).mT @ across
    lit = (crops * random.uniform(0.35, 1, 1, 1, 1)).lerp(crops.new_ones(()), light.tanh()[:, None])
    return torch.where(random.chance(0.25, 1, 1, 1), lit, crops)


def relight(crops: Tensor, blur: float) -> Tensor:
    """Gamma, shading, a hard shadow, exposure, up to `blur` pixels of blur, and noise, on `(N, 1, n, n)` in 0..1."""
    random, size = Random(len(crops), crops.device), crops.shape[-1]
    line = ticks(size, crops.device)
    shading = F.interpolate(random.normal(1, 1, 4, 4) * random.uniform(0, 0.4, 1, 1, 1), size, mode="bilinear")
    across, _ = apply(
        similarity(random.log_uniform(4, 60), random.uniform(0, 360), random.normal(2, 2)), line, line[:, None]
    )
    shading = shading - across.sigmoid()[:, None] * random.uniform(0, 1.3, 1, 1, 1) * random.chance(0.25, 1, 1, 1)
    dim = torch.where(random.chance(0.12, 1, 1, 1), random.log_uniform(0.15, 1, 1, 1, 1), 1)
    gamma, gain = (random.normal(deviation, 1, 1, 1).exp() for deviation in (0.3, 0.2))
    crops = (crops.clamp_min(1e-4).pow(gamma) * shading.exp() * gain).clamp_max(1) * dim
    crops = crops.lerp(random.uniform(0, 1, 1, 1, 1), random.uniform(0, 0.5, 1, 1, 1) * random.chance(0.2, 1, 1, 1))
    # Each axis has its own width, which also gives a blur like that of motion.
    widths = random.log_uniform(0.4, blur, 1, 1, 1) * random.log_uniform(0.6, 1.5, 2, 1, 1)
    widths = torch.where(random.chance(0.25, 1, 1, 1), widths, 0.1) / size
    rows, columns = (-0.5 * ((line - line[:, None]) / widths).square()).softmax(3).split(1, 1)
    crops = rows @ crops @ columns.mT
    noise = random.log_uniform(0.002, 0.04, 1, 1, 1) * dim.sqrt() * random.chance(0.6, 1, 1, 1)
    return torch.addcmul(crops, noise, torch.randn_like(crops)).clamp(0, 1)
