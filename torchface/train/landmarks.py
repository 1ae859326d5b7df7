"""Train a landmarker on labelled points."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.io.images import read_image
from torchface.io.labels import Photo
from torchface.models.detector import Detector
from torchface.models.glance import box_frames
from torchface.models.landmarker import Landmarker
from torchface.models.settings import LandmarkerSettings
from torchface.nn.affine import angle_of, bounds, scale_of, zoom
from torchface.nn.embedding import add_norms
from torchface.train.distillation import Distillation
from torchface.train.faces import Objects
from torchface.train.frames import cover_points, learn_shape, point_frames
from torchface.train.landmark_task import LandmarkTask
from torchface.train.loop import fit, seeded
from torchface.train.options import Data, Options, describe, labelled_sets
from torchface.train.run import Run
from torchface.train.store import pack, reduce


def train_landmarker(
    labels: Data,
    output: Source,
    options: Options | None = None,
    *,
    settings: LandmarkerSettings | None = None,
    embedding: Source | None = None,
    teacher: Source | None = None,
    detector: Source | None = "auto",
    mirror: Sequence[tuple[str, str]] | None = None,
) -> Landmarker:
    """Train, or resume, and return the model that did best on validation, which is saved at `output`.

    Args:
        labels: a label file or folder, `Labels`, or `LabelledSet`s with the same point names. A point that is
            never labelled is left out of the model.
        settings: the model; `PAPER` gives gradient features.
        embedding: a landmarker whose networks are kept, so that only the points' prototypes and offsets are learned.
        teacher: a better landmarker with the same points. `embedding` then goes on learning, features and all,
            from the teacher's answers.
        detector: the detector that the checkpoint names, and whose boxes it learns beside the labelled ones.
            "auto" is the shipped one if that finds most of the objects, else none.
        mirror: pairs of names that swap in a mirror. By default they come from "left" and "right"; `[]` never mirrors.
    """
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, (settings, str(embedding), str(teacher), str(detector), mirror))
    names = sets[0].labels.names
    for labelled in sets:
        if len(labelled.labels.names) < 2 or labelled.labels.names != names:
            raise InputError(f"{labelled.labels.source}: a landmarker needs two or more points, the same in every set")
    base = None if embedding is None else Landmarker.pretrained(embedding, detector=None)
    if base is not None and (settings is not None or base.settings.features != "embedding"):
        raise InputError(f"embedding must be a model with learned features, and it fixes the settings: {embedding}")
    settings = base.settings if base else settings or LandmarkerSettings()

    splits = [labelled.split(options, _usable) for labelled in sets]
    groups = [split[part] for part in (0, 1) for split in splits]
    photos = [photo for group in groups for photo in group]
    if not any(groups[: len(sets)]) or not any(groups[len(sets) :]):
        raise InputError(f"{sets[0].labels.source}: too few photos have two or more labelled points")
    labelled_somewhere = torch.cat([photo.points for photo in photos]).isfinite().all(2).any(0)
    names = tuple(compress(names, labelled_somewhere))
    photos = [replace(photo, points=photo.points[:, labelled_somewhere]) for photo in photos]
    if detector == "auto":
        detector = "detector" if _finds_most(Detector.pretrained(), photos) else None
    finder = None if detector is None else Detector.pretrained(detector)

    def prepare(photo: Photo, image: Tensor) -> tuple[Photo, Tensor]:
        if finder is not None:
            boxes, found = _detected(finder, photo, image)
            if base is not None:  # its framer knows the detector's boxes, and may not know the labelled kind
                photo = replace(photo, boxes=torch.where(found[:, None], boxes, photo.boxes))
            else:
                points = torch.cat([photo.points, photo.points[found]])
                photo = replace(photo, boxes=torch.cat([photo.boxes, boxes[found]]), points=points)
        smallest = float((photo.boxes[:, 2:] - photo.boxes[:, :2]).amax(1).min())
        return reduce(photo, image, 2 * settings.crop / smallest)

    pyramid, photos, sizes = pack(photos, prepare, run.best.parent, run.device, options.progress)
    index = torch.cat([torch.full((len(photo.boxes),), number) for number, photo in enumerate(photos)])
    group = torch.arange(len(groups)).repeat_interleave(torch.tensor([len(group) for group in groups]))[index]
    weights = (torch.tensor([labelled.weight for labelled in sets] * 2) / group.bincount(minlength=len(groups)))[group]
    points, boxes = torch.cat([photo.points for photo in photos]), torch.cat([photo.boxes for photo in photos])
    training, known = group < len(sets), points.isfinite().all(2)
    if not (learnable := known[training].any(0)).all():
        name = names[int(learnable.long().argmin())]
        raise InputError(f"{sets[0].labels.source}: only the photos held out for validation have the point {name}")

    with seeded(options.seed, run.device):
        model = _start(names, settings, base, detector)
        model.info = describe(sets, base.info if base else {})
        partners = learn_shape(model, points[training], mirror)
        points = model.shape.complete(points)
        frames = point_frames(model.shape.mean, points, 1.0)
        rough = box_frames(boxes, angle_of(frames))
        # A few close points make a poor frame, so one is about as large as its box.
        scale = max(1.0, 0.8 * float((scale_of(rough) / scale_of(frames)).median()))
        frames = zoom(frames, scale) if settings.framer else rough
        model.to(run.device)
        index, points, known, rough, frames, weights = (
            column.to(run.device) for column in (index, points, known, rough, frames, weights)
        )
        if base is not None and model.framer is not None:
            pieces = zip(index.split(256), rough.split(256), strict=True)
            frames = torch.cat([model.framer(pyramid, *piece) for piece in pieces])
        cover_points(model, frames, points)
        swap = None if partners is None else torch.tensor(partners, device=run.device)
        objects = Objects(pyramid, swap, index, sizes[index], points, known, rough, frames, weights)
        task = LandmarkTask(model, objects[training], objects[~training], scale)
        if teacher is None:
            task.start_prototypes()
        else:
            task = Distillation(task, base, teacher)
    fit(task, run)
    return Landmarker.pretrained(run.best)


def _start(
    names: Sequence[str], settings: LandmarkerSettings, base: Landmarker | None, detector: Source | None
) -> Landmarker:
    model = Landmarker(names, settings, detector=detector)
    model.detector = None  # the checkpoint names it; training has no use for it
    if base is None:
        add_norms(model)
    else:
        model.framer, model.finder.features = base.framer, base.finder.features
    return model


def _usable(photos: list[Photo]) -> list[Photo]:
    """Without the objects that are to be ignored or whose points fix no size, nor the photos that then have none."""
    kept = []
    for photo in photos:
        low, high = bounds(photo.points).split(2, 1)
        if (keep := ~photo.ignore & ((high - low).amax(1) > 0)).any():
            kept.append(replace(photo, boxes=photo.boxes[keep], points=photo.points[keep], ignore=photo.ignore[keep]))
    return kept


def _detected(detector: Detector, photo: Photo, image: Tensor) -> tuple[Tensor, Tensor]:
    """For each object, the box of the detection that holds its points, and whether there is one."""
    boxes = detector(image).boxes
    if not len(boxes):
        return photo.boxes, torch.zeros(len(photo.boxes), dtype=torch.bool)
    size = (boxes[:, 2:] - boxes[:, :2]).amax(1)
    gaps = torch.cdist(photo.points.nanmean(1), (boxes[:, :2] + boxes[:, 2:]) / 2) / size
    low, high = bounds(photo.points).split(2, 1)
    ratio = (high - low).amax(1, keepdim=True) / size
    gap, nearest = gaps.masked_fill((ratio < 0.1) | (ratio > 1.5), 1).min(1)
    return boxes[nearest], gap < 0.4


def _finds_most(detector: Detector, photos: list[Photo]) -> bool:
    sample = photos[:: max(len(photos) // 50, 1)]
    found = [_detected(detector, photo, read_image(photo.path, grey=True))[1] for photo in sample]
    return float(torch.cat(found).float().mean()) > 0.6
