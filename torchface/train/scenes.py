"""Photos with boxes, and random views of them for a detector."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.nn.affine import compose, invert, transform, zoom
from torchface.nn.pyramid import Pyramid
from torchface.train.augment import Patch, Random, apply, clutter, cover, read, relight, similarity, stretch, ticks
from torchface.train.disguise import disguise

SIDE = 128
NEAREST = 32
"""A view keeps this many boxes of a photo, and gives no background past them."""
NOWHERE = 1e7


class Views(NamedTuple):
    """N crops with up to G boxes each. Lengths are pixels from the crop's centre."""

    crops: Tensor
    labelled: Tensor
    """(N, SIDE, SIDE): where an object would have a label."""
    centres: Tensor
    """(N, G, 2); `NOWHERE` for an empty slot."""
    sizes: Tensor
    """(N, G, 2) width and height."""
    up: Tensor
    """(N, G, 2) cosine and sine of the roll."""
    sure: Tensor
    """(N, G): whether the roll was labelled, as against taken to be 0 in the photo."""
    ignore: Tensor
    """(N, G)"""

    def turned(self, quarters: int) -> "Views":
        """The same views, turned clockwise."""
        crops, labelled, centres, sizes, up, sure, ignore = self
        for _ in range(quarters):
            centres, up = (torch.stack([-part[..., 1], part[..., 0]], 2) for part in (centres, up))
            sizes = sizes.flip(2)
        crops, labelled = (part.rot90(-quarters, (-2, -1)) for part in (crops, labelled))
        return Views(crops, labelled, centres, sizes, up, sure, ignore)


@dataclass(frozen=True)
class Scenes:
    """Photos of `pyramid`, and the anchors that views are placed at: each object, and each photo as a whole."""

    pyramid: Pyramid
    photos: Tensor
    """(P, 5): first row in `objects`, number of objects, width, height, and whether all objects are labelled."""
    objects: Tensor
    """(T + 1, 6): centre, size, roll in radians or NaN, ignore. The last row stands for an empty slot."""
    most: int
    """The objects in the fullest photo."""
    anchors: Tensor
    """(A, 2): photo, and row in `objects` or -1."""
    weights: Tensor

    def views(self, count: int) -> Views:
        """Draw `count` crops. A crop costs as much to make as to learn from, so half are the others turned."""
        drawn = self._collage(Random((count + 1) // 2, self.anchors.device))
        turned = [Views(*(part[n : count // 2 : 3] for part in drawn)).turned(n + 1) for n in range(3)]
        return Views(*map(torch.cat, zip(drawn, *turned, strict=True)))

    def objects_in(self, index: Tensor, least: int = 0) -> Tensor:
        """The rows of `objects` `(N, G, 6)` for the photos `index`, with empty slots to make `least` or more."""
        photo, slots = self.photos[index], torch.arange(max(self.most, least), device=index.device)
        return self.objects[torch.where(slots < photo[:, 1:2], photo[:, :1] + slots, -1)]

    def _collage(self, random: Random) -> Views:
        """Where a photo ends, another shows, so that its edge tells nothing of its faces."""
        front, depth = self._view(random)
        plain = random.uniform(-0.3, 1.2, 1, 1, 1).clamp(0, 1).expand_as(front.crops)
        back = front._replace(crops=cover(depth, plain, front.crops))
        back = Views(*(part.roll(1, 0) for part in back)).turned(1)
        crops = cover(depth, back.crops, front.crops)
        pixel = (back.centres + SIDE / 2).clamp(0, SIDE - 1).long()
        hidden = depth.flatten(1).gather(1, pixel[..., 1] * SIDE + pixel[..., 0]) / back.sizes.amax(2)
        back = back._replace(
            centres=back.centres.masked_fill(hidden[..., None] > 0.4, NOWHERE), ignore=back.ignore | (hidden > -0.15)
        )
        labelled = torch.where(depth > 0, front.labelled, back.labelled)
        return Views(
            relight(crops, 0.9), labelled, *(torch.cat(pair, 1) for pair in zip(front[2:], back[2:], strict=True))
        )

    def _view(self, random: Random) -> tuple[Views, Tensor]:
        """Views of one photo each, and how many pixels inside its photo each pixel is."""
        index, row = self.anchors[random.pick(self.weights.cumsum(0))].unbind(1)
        photo, anchor = self.photos[index], self.objects[row]
        size = (anchor[:, 2] * anchor[:, 3]).sqrt()
        # Now and then the object is too large for this scale, so that its parts are learned as background.
        wanted = torch.where(random.chance(0.06), random.log_uniform(200, 400), random.log_uniform(17, 140))
        wanted = torch.where(random.chance(0.3), random.log_uniform(18, 45), wanted)
        wanted = torch.where(wanted > 3.5 * size, size * random.log_uniform(1, 3.5), wanted)
        step = torch.where(row >= 0, size / wanted, random.log_uniform(0.3, 3))
        near = anchor[:, :2] + random.uniform(-0.36, 0.36, 2) * SIDE * step[:, None]
        centre = torch.where(row[:, None] >= 0, near, random.uniform(0.1, 0.9, 2) * photo[:, 2:4])
        degrees = torch.where(random.chance(0.27), random.uniform(0, 360), random.normal(13))
        mirrored = random.chance(0.5)
        view = stretch(similarity(step, degrees, centre), random.normal(0.05).exp(), mirrored)
        line = ticks(SIDE, random.device) * SIDE
        crops = read(self.pyramid, index, view, line, line[:, None], 1.0, 1.4)

        # A view of no object has its middle disguised or cut too, or those would tell of an object.
        side = torch.where(row >= 0, size, random.log_uniform(20, 140) * step)
        middle = anchor[:, :2].where(row[:, None] >= 0, centre)
        to_face = compose(invert(similarity(side, anchor[:, 4].nan_to_num().rad2deg(), middle)), zoom(view, SIDE))
        crops = disguise(crops, to_face, side / step.clamp_min(1))
        reach = torch.where(random.chance(0.03, 2, 2), random.uniform(0.1, 0.5, 2, 2) * side[:, None, None], NOWHERE)
        frame = torch.cat([(middle - reach[:, 0]).clamp_min(0), (middle + reach[:, 1]).minimum(photo[:, 2:4] - 1)], 1)

        inverse = invert(view)
        patch = _patch(transform(inverse, anchor[:, None, :2])[:, 0], (size / step)[:, None])
        around = similarity(size * 2, degrees, centre).roll(1, 0)
        crops = cover(patch.depth(line, line[:, None]), crops, clutter(self.pyramid, index.roll(1), around, SIDE))
        views = Views(crops, *self._labels(index, inverse, mirrored, frame))
        return views, _depth(frame, *apply(view, line, line[:, None])) / step[:, None, None]

    def _labels(self, index: Tensor, inverse: Tensor, mirrored: Tensor, frame: Tensor) -> tuple[Tensor, ...]:
        """All of `Views` but the crops. `inverse` maps a photo to its view, which shows no more than `frame`."""
        objects, line = self.objects_in(index, NEAREST + 1), ticks(SIDE, index.device) * SIDE
        centres = transform(inverse, objects[..., :2])
        distance, nearest = centres.norm(dim=2).topk(NEAREST + 1, largest=False)
        ignore = objects[..., 5:] + (_depth(frame, *objects[..., :2].split(1, 2)) < 0)
        objects = torch.cat([centres, objects[..., 2:5], ignore], 2).gather(1, nearest[:, :-1, None].expand(-1, -1, 6))
        linear = inverse * (torch.arange(3, device=index.device) < 2)
        # A box bounds an ellipse, so a turned face gets the box of the turned ellipse.
        sizes = transform(linear.square(), objects[..., 2:4].square()).sqrt().clamp_min(1)
        roll = objects[..., 4].nan_to_num()
        up = transform(linear, torch.stack([roll.cos(), roll.sin()], 2)) * torch.where(mirrored, -1, 1)[:, None, None]
        labelled = torch.hypot(line, line[:, None]) < (distance[:, -1] * self.photos[index, 4])[:, None, None]
        sure, ignore = objects[..., 4].isfinite(), objects[..., 5] > 0
        return labelled, objects[..., :2], sizes, up / up.norm(dim=2, keepdim=True), sure, ignore


def _depth(frame: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """How far places `(N, H, W)` are inside the xyxy boxes `frame` `(N, 4)`."""
    left, top, right, bottom = frame[..., None, None].unbind(1)
    return (x - left).minimum(right - x).minimum(y - top).minimum(bottom - y)


def _patch(centres: Tensor, sizes: Tensor) -> Patch:
    """On two objects in five. A large one stands to one side, as a sign or a shoulder does, and leaves about half."""
    random = Random(len(centres), centres.device)
    large, aside = random.chance(0.35, 1), F.normalize(random.normal(1, 2))
    radii = torch.where(large, random.uniform(0.55, 0.75, 2), random.log_uniform(0.12, 0.5, 2))
    away = torch.where(large, aside * random.uniform(0.65, 0.95, 1), random.normal(0.35, 2))
    return Patch.draw(centres + away * sizes + 1e4 * random.chance(0.6, 1), radii * sizes)
