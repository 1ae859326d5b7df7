"""Run torchface, dlib and MediaPipe on the same pixels, and score them with the same code."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee
from pathlib import Path

import torch
from peer_client import NAMES, ask
from report import figure
from scenes import Scene
from torch import Tensor

from torchface import metrics
from torchface.evaluation import predict
from torchface.io.images import read_image
from torchface.io.labels import read_labels
from torchface.io.labels.types import Labels
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces
from torchface.points import ALL_70, indices
from torchface.scoring import Matches, match_faces

OURS = "torchface"
PEERS: dict[str, tuple[str, dict[str, int]]] = {"dlib": ("dlib", {}), "MediaPipe": ("facemesh", {"faces": 4})}
EVERYONE = (OURS, *PEERS)


def labels_of(name: str) -> Labels:
    """One of the sets in TORCHFACE_DATA."""
    if "TORCHFACE_DATA" not in os.environ:
        raise SystemExit("Set TORCHFACE_DATA to the folder of labelled sets; see docs/accuracy.md.")
    return read_labels(Path(os.environ["TORCHFACE_DATA"]) / name / "labels.json")


def scenes_of(name: str, stride: int = 1, start: int = 0) -> Iterator[Scene]:
    """Every `stride`-th photo of a set."""
    return (Scene(read_image(photo.path), photo) for photo in labels_of(name).photos[start::stride])


def summary(errors: Tensor) -> str:
    """The faces' (N,) errors as "error / success"."""
    return f"{figure(metrics.capped_mean(errors))} / {figure(metrics.success(errors), '.1f', '%')}"


def by_name(matches: Matches, values: Tensor) -> Tensor:
    """The columns of (N, 70, ...) `values` that `matches` has."""
    return values[:, indices(ALL_70, matches.names)]


def matches_of(model: Landmarker, scenes: list[Scene]) -> Matches:
    """The labelled faces beside those that `model` finds itself."""
    labels = Labels(Path(), ALL_70, [scene.photo for scene in scenes])
    return match_faces(labels, predict(model, (scene.image for scene in scenes)), model.names)


class Contest:
    """A model beside its peers. `sample` is every `stride`-th photo of 300w-common, for the tests of robustness."""

    def __init__(self, model: Landmarker, stride: int) -> None:
        self.model, self.stride = model, stride
        self.sample = list(scenes_of("300w-common", stride))
        self._sets: dict[str, dict[str, Matches]] = {}

    def from_photo(self, scenes: Iterable[Scene]) -> dict[str, Matches]:
        """Everyone's matches, each finding the faces itself."""
        scenes, again = tee(scenes)
        photos = []
        results: dict[str, list[Faces]] = {name: [] for name in EVERYONE}
        for faces, scene in zip(predict(self.model, (scene.image for scene in again)), scenes, strict=True):
            photos.append(scene.photo)
            results[OURS].append(faces)
            for name, (peer, options) in PEERS.items():
                results[name].append(ask(peer, scene.image, **options))
        labels = Labels(Path(), ALL_70, photos)
        return {name: match_faces(labels, found, found[0].names) for name, found in results.items()}

    def box_given(self, scenes: list[Scene], boxes: Tensor) -> dict[str, Matches]:
        """The matches of those who take a box, given one of (N, 4) `boxes` for each scene."""
        labels = Labels(Path(), ALL_70, [scene.photo for scene in scenes])
        given = [replace(scene.photo, boxes=box[None]) for scene, box in zip(scenes, boxes, strict=True)]
        ours = predict(self.model, (scene.image for scene in scenes), given)
        dlib = (ask("dlib", scene.image, boxes=[box]) for scene, box in zip(scenes, boxes.tolist(), strict=True))
        return {
            OURS: match_faces(labels, ours, self.model.names, in_order=True),
            "dlib": match_faces(labels, dlib, NAMES["dlib"], in_order=True),
        }

    def on_set(self, name: str) -> dict[str, Matches]:
        """`from_photo` on a whole set, run once."""
        if name not in self._sets:
            self._sets[name] = self.from_photo(scenes_of(name))
        return self._sets[name]

    def on_sample(self) -> dict[str, Matches]:
        """`from_photo` on the unchanged `sample`."""
        return {name: matches[:: self.stride] for name, matches in self.on_set("300w-common").items()}


def growth(errors: Tensor, before: Tensor) -> Tensor:
    """By how many percent the capped mean error grew, over what was found both times."""
    both = errors.isfinite() & before.isfinite()
    return 100 * (metrics.capped_mean(errors[both]) / metrics.capped_mean(before[both]) - 1)


def label_boxes(scenes: list[Scene]) -> Tensor:
    """(N, 4): each scene's first box."""
    return torch.stack([scene.photo.boxes[0] for scene in scenes])
