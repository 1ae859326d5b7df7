"""What a verifier learns from: the labelled faces, and the search network's false peaks in the same photos."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface import Detector
from torchface.models.glance import box_frames
from torchface.models.proposals import EMPTY
from torchface.models.verifier import Verifier
from torchface.nn.affine import compose, invert, scale_of, transform, zoom
from torchface.train.augment import Patch, Random, clutter, cover, read, relight, similarity, stretch, ticks
from torchface.train.disguise import disguise
from torchface.train.scenes import Scenes

SIDE = 192
"""Of the views that are searched for false peaks."""


class Lesson(NamedTuple):
    crops: Tensor
    face: Tensor
    left: Tensor
    """The roll that is left in the crop, in radians."""
    sure: Tensor
    """Whether that is from a label."""


@torch.no_grad()
def _false_peaks(detector: Detector, scenes: Scenes, index: Tensor) -> Tensor:
    """Rows of photo, x, y, size, roll in radians and logit, from one random view of each photo in `index`."""
    random, photo = Random(len(index), index.device), scenes.photos[index, None]
    step, mirrored = random.log_uniform(0.4, 2.2), random.chance(0.5)
    degrees = torch.where(random.chance(0.3), random.uniform(0, 360), random.normal(8))
    view = stretch(similarity(step, degrees, random.uniform(0.15, 0.85, 2) * photo[:, 0, 2:4]), step**0, mirrored)
    gamma, gain = (random.normal(deviation, 1, 1, 1).exp() for deviation in (0.25, 0.2))
    rows = detector.peaks((scenes.pyramid.crop(index, zoom(view, SIDE), SIDE) ** gamma * gain).clamp_max(1), 8)
    centre, size = transform(view, rows[..., 1:3] - SIDE / 2), rows[..., 3:5].prod(2, True).sqrt() * step[:, None, None]
    up = transform(F.pad(view[..., :2], (0, 1)), rows[..., 5:]) * torch.where(mirrored, -1, 1)[:, None, None]
    objects = scenes.objects_in(index)[:, None]
    gap, sizes = (centre[:, :, None] - objects[..., :2]).norm(dim=3), objects[..., 2:4].prod(3).sqrt()
    near = ((gap < 0.6 * sizes.maximum(size)) & ((size / sizes).log().abs() < 0.95)).any(2)
    inside = ((centre > 0.15 * size) & (centre < photo[..., 2:4] - 0.15 * size)).all(2)
    labelled = (photo[..., 4] > 0) | (gap < 0.55 * sizes).any(2)  # inside a face there is no other
    columns = index[:, None, None].expand_as(size), centre, size, torch.atan2(up[..., 1:], up[..., :1]), rows[..., :1]
    return torch.cat(columns, 2)[(rows[..., 0] > EMPTY) & inside & labelled & ~near]


class Doubts:
    """`searches` is how many views to look in for false peaks that pass the detector's threshold."""

    def __init__(self, detector: Detector, scenes: Scenes, searches: int) -> None:
        self.pyramid, (index, row) = scenes.pyramid, scenes.anchors.unbind(1)
        objects, crowd = scenes.objects[row], scenes.photos[index, 4] > 0
        x, y, _, _, roll, _ = objects.unbind(1)
        size = scale_of(box_frames(F.pad(objects[:, 2:4], (2, 0)), torch.zeros_like(roll)))
        self.faces, self.sure = torch.stack([index, x, y, size, roll.nan_to_num()], 1), roll.isfinite()
        # Few of a crowd's faces are large and sharp. Unless those count for more, sharpness tells against a face.
        sharp = (row >= 0) * crowd * size.clamp_max(60) ** 1.8
        sharp *= scenes.weights[crowd & (row >= 0)].sum() / sharp.sum()
        self.face_weights = torch.where(crowd, sharp, scenes.weights).cumsum(0)
        photos = torch.where(row < 0, 1, 0.015 * ~crowd).multinomial(searches, replacement=True)
        self.others = torch.cat([_false_peaks(detector, scenes, part) for part in index[photos].split(16)])
        self.shares = (1.2 * self.others[:, 5].clamp_max(1.5)).exp() * self.others[:, 3].clamp(20, 70) ** 0.7
        self.other_weights = self.shares.cumsum(0)

    @torch.no_grad()
    def harden(self, evidence_for: Callable[[Tensor], Tensor]) -> None:
        """From now on, draw half of the false peaks from those that this judge of crops leans to accept."""
        index, frames = self.others[:, 0].long(), zoom(_frames(self.others), Verifier.margin)
        parts = zip(index.split(128), frames.split(128), strict=True)
        evidence = torch.cat([evidence_for(self.pyramid.crop(*part, Verifier.crop)) for part in parts])
        hard = self.shares * (evidence + 1).sigmoid()
        self.other_weights = (self.shares / self.shares.sum() + hard / hard.sum()).cumsum(0)

    def draw(self, count: int) -> Lesson:
        """Half are faces. Both halves are covered and lit alike, so that none of that tells them apart."""
        half, random = (Random(n, self.faces.device) for n in (count // 2, count // 2 * 2))
        faces = half.pick(self.face_weights)
        rows = torch.cat([self.faces[faces], self.others[half.pick(self.other_weights), :5]])
        index, face = rows[:, 0].long(), torch.arange(len(rows), device=random.device) < len(faces)
        mirrored = random.chance(0.5)
        miss = torch.where(random.chance(0.15), random.uniform(-180, 180), random.normal(13))
        frames = compose(_frames(rows), similarity(random.normal(0.12).exp(), miss, random.normal(0.07, 2)))
        frames = stretch(frames, random.normal(0.06).exp(), mirrored)
        line, pixel = ticks(Verifier.crop, random.device) * Verifier.margin, Verifier.margin / Verifier.crop
        # Many of the faces' photos end inside the crop, so the others are cut more often.
        cut = random.uniform(0, 1, 4) < torch.where(face, 0.05, 0.12)[:, None]
        ends = torch.where(cut, random.uniform(0.15, 0.9, 4), 9)[..., None, None].unbind(1)
        x, y = line.clamp(-ends[0], ends[1]), line[:, None].clamp(-ends[2], ends[3])
        other = torch.randperm(len(rows), device=random.device)
        texture = clutter(self.pyramid, index[other], zoom(frames[other], 2), Verifier.crop)
        depth = _patch(random, rows[:, 3:4]).depth(line, line[:, None]) / pixel
        to_face = zoom(compose(invert(_frames(rows)), frames), Verifier.margin)
        crops = disguise(read(self.pyramid, index, frames, x, y, pixel, 2.0), to_face, rows[:, 3])
        crops = cover(depth, crops, texture)
        crops = crops.lerp(texture, random.uniform(0, 0.45, 1, 1, 1) * random.chance(0.12, 1, 1, 1))  # a reflection
        crops = torch.where(random.chance(0.3, 1, 1, 1), crops, relight(crops, 1.1))
        return Lesson(crops, face, (miss * torch.where(mirrored, 1, -1)).deg2rad(), self.sure[faces].repeat(2))


def _frames(rows: Tensor) -> Tensor:
    return similarity(rows[:, 3], rows[:, 4].rad2deg(), rows[:, 1:3])


def _patch(random: Random, pixels: Tensor) -> Patch:
    """A large one to the side, a bar, a small one, or none. A face of few `pixels` has little to spare."""
    absent = random.uniform(0, 1, 1) > 0.45 * ((pixels - 14) / 22).clamp(0, 1)
    large, bar = random.chance(0.35, 1), torch.cat([random.uniform(0.6, 1.5, 1), random.uniform(0.04, 0.14, 1)], 1)
    radii = torch.where(random.chance(0.2, 1), bar, random.log_uniform(0.12, 0.45, 2))
    aside = F.normalize(random.normal(1, 2)) * random.uniform(0.6, 0.95, 1)
    centres = torch.where(large, aside, random.normal(0.3, 2)) + 99 * absent
    return Patch.draw(centres, torch.where(large, random.uniform(0.5, 0.8, 2), radii))
