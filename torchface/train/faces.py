"""Labelled objects, and random views of them with their points."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from torchface.nn.affine import compose, invert, reflect, transform
from torchface.nn.pyramid import Pyramid, standardize
from torchface.train.augment import Patch, Random, clutter, cover, glare, read, relight, similarity, stretch, ticks


class Jitter(NamedTuple):
    """Standard deviations of how a view misses its frame. One view in six misses by twice as much."""

    shift: float
    log_size: float
    degrees: float


class Views(NamedTuple):
    crops: Tensor
    """(N, 1, n, n)"""
    points: Tensor
    """(N, K, 2) in the view's frame."""
    known: Tensor
    """(N, K): labelled, as against filled in by the shape model."""
    covered: Tensor
    """(N, K): under a pasted patch or outside the photo."""

    def twice(self, size: int, margin: float) -> "Views":
        """Two windows of each crop, `size` pixels and `margin` frames wide, each with its own place and noise.

        The second half of the result shows what the first does, so that a network can be asked to answer alike.
        """
        crops, points, known, covered = (torch.cat([part, part]) for part in self)
        random, spare = Random(len(crops), crops.device), crops.shape[-1] - size
        corner = random.uniform(0, spare + 1, 2).long().clamp_max(spare)
        x, y = (corner[..., None] + torch.arange(size, device=random.device)).unbind(1)
        at = (y[:, :, None] * crops.shape[-1] + x[:, None]).flatten(1)
        crops = crops.flatten(1).gather(1, at).view(-1, 1, size, size)
        crops = torch.addcmul(crops, random.log_uniform(0.002, 0.012, 1, 1, 1), torch.randn_like(crops))
        return Views(crops, points - ((corner - spare / 2) * (margin / size))[:, None], known, covered)


SPARE = 4
"""The pixels by which a view for `Views.twice` is larger than its windows."""


def unsteadiness(misses: Tensor, softness: float) -> Tensor:
    """`(2 N, K)`: how far apart the misses `(2 N, K, 2)` on `Views.twice` are."""
    return ((misses - misses.roll(len(misses) // 2, 0)).square().sum(2) + softness**2).sqrt()


@dataclass(frozen=True)
class Objects:
    """N labelled objects in the photos of `pyramid`."""

    pyramid: Pyramid
    mirror: Tensor | None
    """(K,): each point's partner."""
    index: Tensor
    sizes: Tensor
    """(N, 2): the width and height of each one's photo."""
    points: Tensor
    known: Tensor
    box_frames: Tensor
    frames: Tensor
    weights: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Objects":
        return Objects(self.pyramid, self.mirror, *(column[rows] for column in self._columns()))

    def with_mirror_images(self) -> "Objects":
        """Each object, and then each as a mirror shows it, if the points' partners are known."""
        if self.mirror is None:
            return self
        changed = (
            self.points[:, self.mirror],
            self.known[:, self.mirror],
            reflect(self.box_frames),
            reflect(self.frames),
        )
        columns = zip(self._columns(), (self.index, self.sizes, *changed, self.weights), strict=True)
        return Objects(self.pyramid, self.mirror, *map(torch.cat, columns))

    def _columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)[2:]]

    def views(self, count: int, frames: Tensor, jitter: Jitter, size: int, margin: float) -> Views:
        """Draw `count` crops of `margin` times `frames`, mirrored, moved and bent at random."""
        random = Random(count, self.index.device)
        rows = random.pick(self.weights.cumsum(0))
        points, known = self.points[rows], self.known[rows]
        mirrored = random.chance(0 if self.mirror is None else 0.5)
        if self.mirror is not None:
            points = torch.where(mirrored[:, None, None], points[:, self.mirror], points)
            known = torch.where(mirrored[:, None], known[:, self.mirror], known)
        outside = ((points < -0.5) | (points > self.sizes[rows, None] - 0.5)).any(2)
        spread = 1 + random.chance(1 / 6).float()
        degrees = random.normal(jitter.degrees) * spread
        miss = similarity(
            (random.normal(jitter.log_size) * spread).exp(), degrees, random.normal(jitter.shift, 2) * spread[:, None]
        )
        view = compose(stretch(frames[rows], random.normal(0.045).exp(), mirrored), miss)
        line = ticks(size, random.device) * margin
        x, y, points = _warp(line, transform(invert(view), points), known)
        x, y, cut = _cut(x, y, points)
        crops = read(self.pyramid, self.index[rows], view, x, y, margin / size, max(size / 32, 2))
        return Views(crops, points, known, cut | outside)

    def spoil(self, views: Views, margin: float, covered: float, closeness: float = 1.0) -> Views:
        """Change the light in `views`, add glare, and paste a patch of another photo on a share `covered` of them.

        Patches, glare and blur grow with `closeness`, for views of a small part of a face.
        """
        crops, points, known, unseen = views
        random, size = Random(len(crops), crops.device), crops.shape[-1]
        others, line = random.pick(self.weights.cumsum(0)), ticks(size, random.device) * margin
        centres = _some(points, known, 1)[:, 0] + random.normal(0.07 * closeness, 2)
        patch = Patch.draw(centres + 99 * random.chance(1 - covered, 1), closeness * random.log_uniform(0.07, 0.36, 2))
        texture = clutter(self.pyramid, self.index[others], self.box_frames[others], size, widest=4.0)
        # A hand is as light as the face that it covers.
        middle = crops[..., size // 4 : -size // 4, size // 4 : -size // 4].mean((2, 3), keepdim=True)
        alike = middle * (1 + random.uniform(0.03, 0.25, 1, 1, 1) * standardize(texture))
        texture = torch.where(random.chance(0.3, 1, 1, 1), alike, texture)
        crops = cover(patch.depth(line, line[:, None]) * size / margin, crops, texture)
        hidden = patch.depth(*points[:, None].unbind(3))[:, 0] > 0
        crops = glare(crops, line, _some(points, known, round(6 / closeness)), 0.018 * closeness)
        return Views(relight(crops, closeness * size / 56), points, known, hidden | unseen)


def _some(points: Tensor, known: Tensor, count: int) -> Tensor:
    """`(N, count, 2)` labelled points, drawn at random."""
    draws = Random(len(points), points.device).uniform(0, 1, count, points.shape[1]) + known[:, None]
    return points.gather(1, draws.argmax(2)[..., None].expand(-1, -1, 2))


def _warp(line: Tensor, points: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Bend the view with Gaussian bumps: wide ones act like a turn of the head, narrow ones like expression and gaze.

    Return where each pixel reads from, and where the points then appear.
    """
    random = Random(len(points), points.device)
    centres = torch.cat([random.normal(0.12, 2, 2), _some(points, known, 8)], 1)
    radii = torch.cat([random.uniform(0.25, 0.45, 2, 1), random.log_uniform(0.025, 0.15, 8, 1)], 1)
    moves = random.normal(0.24, 10, 2).clamp(-0.5, 0.5) * radii * random.uniform(0, 1.2, 1, 1).clamp_max(1)
    across, down = (-0.5 * ((line - centres[..., None]) / radii[..., None]).square()).exp().unbind(2)
    dx, dy = (torch.bmm((down * move[..., None]).mT, across) for move in moves.unbind(2))
    moved = points
    for _ in range(6):
        bumps = (-0.5 * ((moved[:, :, None] - centres[:, None]) / radii[:, None]).square().sum(3)).exp()
        moved = points - bumps @ moves
    return line + dx, line[:, None] + dy, moved


def _cut(x: Tensor, y: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Now and then, end the photo inside the view. Return where pixels read from, and which points are past the end."""
    random = Random(len(points), points.device)
    limits = torch.where(random.chance(0.025, 4), random.uniform(0.1, 0.55, 4), 9)
    low, high = -limits[:, None, :2], limits[:, None, 2:]
    x, y = x.clamp(low[..., :1], high[..., :1]), y.clamp(low[..., 1:], high[..., 1:])
    return x, y, ((points < low) | (points > high)).any(2)
