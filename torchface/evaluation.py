"""Run a model over a labelled set and measure it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from torchface import metrics
from torchface.batching import bounded
from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.io.images import read_image
from torchface.io.labels import Labels, Photo, box_arguments, read_boxes, read_labels
from torchface.scoring import Matches, box_measures, labelled_rows, match_faces

AP_THRESHOLD = 0.02
_BATCH_PHOTOS = 32
_BATCH_PIXELS = 20_000_000


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found."""

    labels: Labels
    measures: dict[str, float]
    """By name, those that the labels allow. Errors and rates are in percent."""
    matches: Matches | None = None
    """Each labelled face beside its result, when points were measured."""
    threshold: float = metrics.SUCCESS

    def as_dict(self) -> dict[str, Any]:
        """The measures, and those of each point, tag and face, ready for `json.dump`."""
        report: dict[str, Any] = {"labels": str(self.labels.source), "photos": len(self.labels.photos)}
        report["measures"] = self.measures
        if (matches := self.matches) is None:
            return report
        errors = matches.point_errors
        means, rates = _plain(metrics.capped_mean(errors)), _plain(metrics.success(errors, self.threshold))
        photos = self.labels.photos
        tags = [own for photo in photos for own, used in zip(photo.tags, labelled_rows(photo), strict=True) if used]
        faces = zip(matches.photo.tolist(), matches.boxes.tolist(), _plain(matches.errors), strict=True)
        return report | {
            "unit": matches.unit,
            "threshold": self.threshold,
            "points": {name: {"error": means[i], "success": rates[i]} for i, name in enumerate(matches.names)},
            "tags": {
                tag: matches[torch.tensor([tag in own for own in tags])].measures(self.threshold)
                for tag in sorted(set(chain(*tags)))
            },
            "faces": [{"image": str(photos[i].path), "box": box, "error": error} for i, box, error in faces],
        }


def _plain(values: Tensor) -> list[float | None]:
    return [value if finite else None for value, finite in zip(values.tolist(), values.isfinite(), strict=True)]


def predict(model: nn.Module, images: Iterable[Tensor], given: Sequence[Photo] | None = None) -> Iterator[Any]:
    """The model's result for each of a stream of images, on the CPU. `given` has each image's boxes and their roll."""
    device = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
    done = 0
    for batch in bounded(images, lambda image: image[0].numel(), _BATCH_PHOTOS, _BATCH_PIXELS):
        options = {} if given is None else box_arguments(given[done : done + len(batch)], device)
        with torch.no_grad():
            found = model([image.to(device) for image in batch], **options).to("cpu")
        yield from found.per_image(len(batch))
        done += len(batch)


def _listed(labels: Labels, source: Source) -> list[Photo]:
    listed = read_boxes(source)
    if missing := [photo.path for photo in labels.photos if photo.path.resolve() not in listed]:
        raise InputError(f"{source} does not list {missing[0]}")
    return [listed[photo.path.resolve()] for photo in labels.photos]


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode for a block, then give each of its parts its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _measure_detector(detector: Any, labels: Labels, images: Iterable[Tensor]) -> dict[str, float]:
    threshold = float(detector.threshold)
    try:
        if any(len(photo.boxes) for photo in labels.photos):
            detector.threshold = min(threshold, AP_THRESHOLD)
        return box_measures(labels, predict(detector, images), threshold)
    finally:
        detector.threshold = threshold


def evaluate(
    model: nn.Module,
    labels: Labels | Source,
    *,
    box_given: bool = False,
    boxes: Source | None = None,
    offsets_removed: bool = False,
    threshold: float = metrics.SUCCESS,
    progress: bool = False,
) -> Evaluation:
    """Measure a `Landmarker` or a `Detector` on `labels`: a set, or a path that `read_labels` takes.

    A landmarker finds the faces itself, and the nearest result is scored, unless `box_given` hands it the labels'
    boxes, or `boxes` names a label file with another detector's. Errors are in percent of the eye distance, or of the
    box's size if the labels have no eye corners. A face succeeds under `threshold`. `offsets_removed` first takes out
    each point's median miss, to compare models.

    A detector, or a set with boxes alone, gives AP, recall and false alarms; a set with no faces gives false alarms.
    """
    if not isinstance(labels, Labels):
        labels = read_labels(labels)
    if not labels.photos:
        raise InputError(f"{labels.source}: there are no photos to evaluate on")
    if not 0 < threshold < torch.inf:
        raise InputError(f"threshold must be a positive percentage, not {threshold}")
    if box_given and boxes:
        raise InputError("the boxes come either from the labels or from another file, not from both")
    names = getattr(model, "names", ())
    detector = getattr(model, "detector", None) if names else model
    photos = tqdm(labels.photos, unit="photo", leave=False, disable=None if progress else True)
    images = (read_image(photo.path) for photo in photos)
    with _in_eval_mode(model), photos:
        if not names or not any(labelled_rows(photo).any() for photo in labels.photos):
            if box_given or boxes or offsets_removed:
                raise InputError(f"{labels.source}: given boxes and removed offsets need a landmarker and points")
            if detector is None:
                raise InputError(f"{labels.source} has no labelled points, and the model has no detector")
            return Evaluation(labels, _measure_detector(detector, labels, images))
        given = _listed(labels, boxes) if boxes else None
        if box_given:
            given = [replace(photo, ignore=~labelled_rows(photo)) for photo in labels.photos]
        matches = match_faces(labels, predict(model, images, given), names, in_order=box_given)
    if offsets_removed:
        matches = matches.without_offsets()
    return Evaluation(labels, matches.measures(threshold), matches, threshold)
