"""From labelled photos to `Objects`: pack the pixels, fill in missing points, and place each object's frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.io.labels import Photo
from torchface.models.glance import box_frames, point_frames
from torchface.models.landmarker import Landmarker
from torchface.nn.affine import angle_of, bounds, scale_of
from torchface.nn.pyramid import Pyramid
from torchface.nn.shape import ShapeModel
from torchface.points import indices
from torchface.train.faces import Objects
from torchface.train.frames import mirror_partners
from torchface.train.options import LabelledSet, Options
from torchface.train.run import Run
from torchface.train.store import pack, reduce


@dataclass(frozen=True)
class Split:
    """The usable photos of some sets: each set's for training, and then each set's for validation."""

    sets: Sequence[LabelledSet]
    names: tuple[str, ...]
    groups: list[list[Photo]]

    @classmethod
    def of(cls, sets: Sequence[LabelledSet], options: Options, names: Sequence[str] | None = None) -> Self:
        """With the points `names`; by default, those that are labelled somewhere."""
        given = sets[0].labels.names
        for labelled in sets:
            if len(labelled.labels.names) < 2 or labelled.labels.names != given:
                source = labelled.labels.source
                raise InputError(f"{source}: a landmarker needs two or more points, the same in every set")
        splits = [labelled.split(options, _usable) for labelled in sets]
        groups = [split[part] for part in (0, 1) for split in splits]
        if not any(groups[: len(sets)]) or not any(groups[len(sets) :]):
            raise InputError(f"{sets[0].labels.source}: too few photos have two or more labelled points")
        points = torch.cat([photo.points for group in groups for photo in group])
        labelled_somewhere = tuple(compress(given, points.isfinite().all(2).any(0)))
        if names is not None and (absent := [name for name in names if name not in labelled_somewhere]):
            raise InputError(f"{sets[0].labels.source}: it does not label the model's point {absent[0]}")
        names = labelled_somewhere if names is None else tuple(names)
        order = indices(given, names)
        return cls(sets, names, [[replace(p, points=p.points[:, order]) for p in group] for group in groups])

    def pack(self, run: Run, pixels: float, rebox: Callable[[Photo, Tensor], Photo] | None = None) -> "Packed":
        """Decode the photos, and shrink each until its smallest box is `pixels` wide. `rebox` may change its labels."""

        def prepare(photo: Photo, image: Tensor) -> tuple[Photo, Tensor]:
            photo = rebox(photo, image) if rebox else photo
            return reduce(photo, image, pixels / float((photo.boxes[:, 2:] - photo.boxes[:, :2]).amax(1).min()))

        every = [photo for group in self.groups for photo in group]
        pyramid, photos, sizes = pack(every, prepare, run.best.parent, run.device, run.options.progress)
        index = torch.cat([torch.full((len(photo.boxes),), number) for number, photo in enumerate(photos)])
        group = torch.arange(len(self.groups)).repeat_interleave(torch.tensor([*map(len, self.groups)]))[index]
        shares = torch.tensor([labelled.weight for labelled in self.sets] * 2)
        weights = (shares / group.bincount(minlength=len(self.groups)))[group]
        points, boxes = torch.cat([photo.points for photo in photos]), torch.cat([photo.boxes for photo in photos])
        training = group < len(self.sets)
        if not (learnable := points[training].isfinite().all(2).any(0)).all():
            source, name = self.sets[0].labels.source, self.names[int(learnable.long().argmin())]
            raise InputError(f"{source}: only the photos held out for validation have the point {name}")
        return Packed(pyramid, sizes[index], index, points, boxes, weights, training)


@dataclass(frozen=True)
class Packed:
    """A row for each labelled object."""

    pyramid: Pyramid
    sizes: Tensor
    index: Tensor
    points: Tensor
    boxes: Tensor
    weights: Tensor
    training: Tensor

    def frame_scale(self, shape: ShapeModel) -> float:
        """A few close points make a poor frame, so one is about as large as its box."""
        frames = point_frames(shape.mean, shape.complete(self.points), 1.0)
        return max(1.0, 0.8 * float((scale_of(box_frames(self.boxes, angle_of(frames))) / scale_of(frames)).median()))

    @torch.no_grad()
    def place(self, model: Landmarker, partners: list[int] | None, framed: bool) -> Objects:
        """If `framed`, the model's framer places the frames. `model` moves to the pyramid's device."""
        points = model.shape.complete(self.points)
        frames = point_frames(model.shape.mean, points, model.settings.frame_scale)
        rough = box_frames(self.boxes, angle_of(frames))
        frames = frames if model.settings.framer else rough
        device = self.pyramid.table.device
        columns = self.index, self.sizes, points, self.points.isfinite().all(2), rough, frames, self.weights
        swap = None if partners is None else torch.tensor(partners, device=device)
        objects = Objects(self.pyramid, swap, *(column.to(device) for column in columns))
        if (framer := model.to(device).framer) is not None and framed:
            pieces = zip(objects.index.split(256), objects.box_frames.split(256), strict=True)
            objects = replace(objects, frames=torch.cat([framer(self.pyramid, *piece) for piece in pieces]))
        return objects


def objects_for(
    model: Landmarker, sets: Sequence[LabelledSet], run: Run, pixels: float, framed: bool
) -> tuple[Objects, Objects]:
    """The training and validation objects, for a trained model that keeps its shape."""
    packed = Split.of(sets, run.options, model.names).pack(run, pixels)
    objects = packed.place(model, mirror_partners(model.names, model.shape.mean, None), framed)
    return objects[packed.training], objects[~packed.training]


def _usable(photos: list[Photo]) -> list[Photo]:
    """Without the objects that are to be ignored or whose points fix no size, nor the photos that then have none."""
    kept = []
    for photo in photos:
        low, high = bounds(photo.points).split(2, 1)
        if (keep := ~photo.ignore & ((high - low).amax(1) > 0)).any():
            kept.append(replace(photo, boxes=photo.boxes[keep], points=photo.points[keep], ignore=photo.ignore[keep]))
    return kept
