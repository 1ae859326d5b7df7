"""The public training sets in the folder `TORCHFACE_DATA`, each split by person or by source photo."""

import os
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from torchface.io.labels import Labels, Photo, read_labels
from torchface.nn.affine import bounds
from torchface.points import ALL_70, EYE_CORNERS, indices
from torchface.train import LabelledSet


def read(name: str) -> Labels:
    return read_labels(Path(os.environ["TORCHFACE_DATA"]) / name)


def split(labels: Labels, key: Callable[[str], str], percent: int, weight: float, complete: bool) -> LabelledSet:
    """Hold out about `percent` of the groups that `key` makes of the file names."""
    held = [zlib.crc32(key(photo.path.stem).encode()) % 100 < percent for photo in labels.photos]
    training, validation = (
        replace(labels, photos=[photo for photo, out in zip(labels.photos, held, strict=True) if out == wanted])
        for wanted in (False, True)
    )
    return LabelledSet(training, validation, weight, complete)


def wider_boxes(photo: Photo) -> Photo:
    """A landmark set's tight boxes, raised to take in the forehead as WIDER's do.

    The hairline is about as far above the eyes as the middle of the mouth is below them, at whatever roll.
    """
    eyes = photo.points[:, indices(ALL_70, EYE_CORNERS)].mean(1)
    mouth = photo.points[:, indices(ALL_70, ("right_mouth_corner", "left_mouth_corner"))].mean(1)
    hairline = eyes + 1.05 * (eyes - mouth)
    boxes = bounds(torch.cat([photo.boxes.view(-1, 2, 2), hairline[:, None]], 1))
    return replace(photo, boxes=boxes)


def landmark_set(name: str, key: Callable[[str], str], weight: float) -> LabelledSet:
    labels = read(name)
    return split(replace(labels, photos=[wider_boxes(photo) for photo in labels.photos]), key, 6, weight, False)


def w300(weight: float) -> LabelledSet:
    return landmark_set("300w-train", lambda stem: stem if "lfpw" in stem else re.sub(r"_\d+$", "", stem), weight)


def muct(weight: float) -> LabelledSet:
    return landmark_set("muct-train", lambda stem: stem[1:4], weight)


def wider(weight: float) -> LabelledSet:
    return split(read("wider-train"), str, 6, weight, True)


def clear_wider(weight: float) -> LabelledSet:
    """Without the faces under 17 pixels wide. Those are blobs, and a detector that took them would take every blob."""
    labels = read("wider-train")
    photos = [replace(p, ignore=p.ignore | (p.boxes[:, 2] - p.boxes[:, 0] < 17)) for p in labels.photos]
    return split(replace(labels, photos=photos), str, 6, weight, True)


def no_faces(weight: float) -> LabelledSet:
    """The photos with odd ids, which are the first, third... of the label file. The others are a test set."""
    labels = read("no-faces")
    return split(replace(labels, photos=labels.photos[::2]), str, 25, weight, True)


def weighted(data: list[LabelledSet], *weights: float) -> list[LabelledSet]:
    return [replace(labelled, weight=weight) for labelled, weight in zip(data, weights, strict=True)]
