"""Train a landmarker on labelled points."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.io.images import read_image
from torchface.io.labels import Photo
from torchface.models.detector import Detector
from torchface.models.landmarker import Landmarker
from torchface.models.settings import LandmarkerSettings
from torchface.nn.affine import bounds
from torchface.nn.embedding import add_norms
from torchface.train.frames import cover_points, learn_shape
from torchface.train.landmark_task import LandmarkTask
from torchface.train.loop import fit, seeded
from torchface.train.options import Data, Options, describe, labelled_sets
from torchface.train.placing import Split
from torchface.train.run import Run


def train_landmarker(
    labels: Data,
    output: Source,
    options: Options | None = None,
    *,
    settings: LandmarkerSettings | None = None,
    embedding: Source | None = None,
    detector: Source | None = "auto",
    mirror: Sequence[tuple[str, str]] | None = None,
) -> Landmarker:
    """Train, or resume, and return the model that did best on validation, which is saved at `output`.

    Args:
        labels: a label file or folder, `Labels`, or `LabelledSet`s with the same point names. A point that is
            never labelled is left out of the model.
        settings: the model; `PAPER` gives gradient features.
        embedding: a landmarker whose networks are kept, so that only the points' prototypes and offsets are learned.
        detector: the detector that the checkpoint names, and whose boxes it learns beside the labelled ones.
            "auto" is the shipped one if that finds most of the objects, else none.
        mirror: pairs of names that swap in a mirror. By default they come from "left" and "right"; `[]` never mirrors.
    """
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, (settings, str(embedding), str(detector), mirror))
    split = Split.of(sets, options)
    base = None if embedding is None else Landmarker.pretrained(embedding, detector=None)
    if base is not None and (settings is not None or base.settings.features != "embedding"):
        raise InputError(f"embedding must be a model with learned features, and it fixes the settings: {embedding}")
    if settings is not None and settings.parts:
        raise InputError("settings must have no parts: train_refiner adds them to a trained model")
    settings = replace(base.settings, parts=(), partners=()) if base else settings or LandmarkerSettings()
    if detector == "auto":
        detector = "detector" if _finds_most(Detector.pretrained(), [*chain(*split.groups)]) else None
    finder = None if detector is None else Detector.pretrained(detector)

    def rebox(photo: Photo, image: Tensor) -> Photo:
        if finder is None:
            return photo
        boxes, found = _detected(finder, photo, image)
        if base is not None:  # its framer knows the detector's boxes, and may not know the labelled kind
            return replace(photo, boxes=torch.where(found[:, None], boxes, photo.boxes))
        points = torch.cat([photo.points, photo.points[found]])
        return replace(photo, boxes=torch.cat([photo.boxes, boxes[found]]), points=points)

    packed = split.pack(run, 2 * settings.crop, rebox)
    with seeded(options.seed, run.device):
        model = _start(split.names, settings, base, detector)
        model.info = describe(sets, base.info if base else {})
        partners = learn_shape(model, packed.points[packed.training], mirror)
        if base is None:
            scale = packed.frame_scale(model.shape)
            model.settings = replace(model.settings, frame_scale=scale, partners=partners or ())
            model.partners = torch.tensor(model.settings.partners, dtype=torch.long)
        objects = packed.place(model, partners, framed=base is not None)
        cover_points(model, objects.frames, objects.points)
        task = LandmarkTask(model, objects[packed.training], objects[~packed.training])
        task.start_prototypes()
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
