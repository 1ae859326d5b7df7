"""Pair results with a set's labels and sum them up. The results may come from any model, one for each photo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchface import metrics
from torchface.errors import InputError
from torchface.io.labels.types import Labels, Photo
from torchface.models.results import Detections, Faces, Rows
from torchface.points import CORE_13, IBUG_68, PUPILS, eye_axis, has_eyes, indices


@dataclass(frozen=True, eq=False)
class Matches(Rows):
    """The N labelled faces of a set, each beside its result, at the K points that both the labels and model name."""

    truth: Tensor
    """(N, K, 2), NaN where not labelled."""
    points: Tensor
    """(N, K, 2), NaN for a face that was not found."""
    confidence: Tensor
    inliers: Tensor
    axis: Tensor
    """(N, 2) whose length is the unit of error: from eye to eye, or level and as long as the box's mean side."""
    boxes: Tensor
    """(N, 4) as labelled."""
    photo: Tensor
    """(N,) the face's place in `labels.photos`."""
    names: tuple[str, ...]
    unit: str
    """Either "eye distance" or "box size"."""
    core: bool
    """Whether a face's error is its core error: the model has the 13 core points, and the labels the eye corners."""

    @property
    def point_errors(self) -> Tensor:
        """(N, K) in percent of `unit`: NaN where left out, infinite where not found."""
        return metrics.point_errors(self.points, self.truth, self.axis.norm(dim=-1))

    @property
    def errors(self) -> Tensor:
        """(N,) each face's core error, or else its mean error over all its labelled points."""
        return metrics.core_errors(self.points, self.truth, self.names) if self.core else self.point_errors.nanmean(1)

    def without_offsets(self) -> Self:
        """With each point's median miss taken out; see `metrics.remove_offsets`."""
        return replace(self, points=metrics.remove_offsets(self.points, self.truth, self.axis))

    def measures(self, threshold: float = metrics.SUCCESS) -> dict[str, float]:
        """Every measure that these names and labels allow."""
        errors = self.errors
        values = {"core_error": metrics.capped_mean(errors)} if self.core else {}
        values["error"] = metrics.capped_mean(self.point_errors.nanmean(1))
        values["success"] = metrics.success(errors, threshold)
        if set(IBUG_68) <= set(self.names):
            nme = metrics.nme_68(self.points, self.truth, self.names)
            values["nme_68"] = nme.masked_fill(nme.isinf(), metrics.CAP).nanmean()
        if set(PUPILS) <= set(self.names):
            worse = metrics.pupil_errors(self.points, self.truth, self.names)
            values["pupil_rate"] = metrics.success(worse, metrics.PUPIL_SUCCESS)
        counts = {"faces": int((~errors.isnan()).sum()), "not_found": int(errors.isinf().sum())}
        return counts | {name: float(value) for name, value in values.items() if not value.isnan()}


def labelled_rows(photo: Photo) -> Tensor:
    """(n,) bool: the photo's faces that count and have a labelled point."""
    return ~photo.ignore & photo.points.isfinite().all(-1).any(-1)


def box_size(boxes: Tensor) -> Tensor:
    """(N,) the side of a square with each (N, 4) box's area."""
    return (boxes[:, 2:] - boxes[:, :2]).prod(-1).sqrt()


def _nearest(truth: Tensor, boxes: Tensor, faces: Faces) -> tuple[Tensor, Tensor, Tensor]:
    """Each labelled face's nearest result. One that is half a box away is another face's, and so is none."""
    if not len(faces):
        return torch.full_like(truth, torch.nan), torch.zeros(truth.shape[:2]), torch.zeros(truth.shape[:2]).bool()
    distance, row = (truth[:, None] - faces.points).norm(dim=-1).nanmean(-1).nan_to_num(torch.inf).min(1)
    found = (distance <= box_size(boxes) / 2)[:, None]
    points = faces.points[row].where(found[..., None], torch.nan)
    return points, faces.confidence[row] * found, faces.inliers[row] & found


def match_faces(labels: Labels, results: Iterable[Faces], names: Sequence[str], *, in_order: bool = False) -> Matches:
    """Pair each labelled face with the nearest of its photo's `results`, whose points are `names`.

    With `in_order`, a result's rows already are the photo's `labelled_rows`, as when their boxes were given.
    """
    if not any(labelled_rows(photo).any() for photo in labels.photos):
        raise InputError(f"{labels.source}: no face has a labelled point")
    counted = [photo.points[labelled_rows(photo)] for photo in labels.photos]
    truth = torch.cat(counted)
    labelled = [name for name, used in zip(labels.names, truth.isfinite().all(-1).any(0), strict=True) if used]
    shared = tuple(name for name in labelled if name in names)
    if not shared:
        raise InputError(f"{labels.source} labels {', '.join(labelled)}, and the model has none: {', '.join(names)}")
    columns = indices(labels.names, shared)
    parts = []
    for number, (photo, wanted, result) in enumerate(zip(labels.photos, counted, results, strict=True)):
        faces, boxes = result.subset(shared).to("cpu", torch.float32), photo.boxes[labelled_rows(photo)]
        given = (faces.points, faces.confidence, faces.inliers)
        answer = given if in_order else _nearest(wanted[:, columns], boxes, faces)
        parts.append((*answer, boxes, torch.full((len(boxes),), number)))
    points, confidence, inliers, boxes, photos = map(torch.cat, zip(*parts, strict=True))
    eyes = has_eyes(labelled)
    axis = eye_axis(truth, labels.names) if eyes else box_size(boxes)[:, None] * torch.tensor([1.0, 0.0])
    unit, core = "eye distance" if eyes else "box size", eyes and set(CORE_13) <= set(names)
    return Matches(truth[:, columns], points, confidence, inliers, axis, boxes, photos, shared, unit, core)


def box_measures(labels: Labels, results: Iterable[Detections], threshold: float) -> dict[str, float]:
    """AP over all `results`, and the recall and false alarms of those that reach `threshold`."""
    parts = []
    for photo, result in zip(labels.photos, results, strict=True):
        found = result.to("cpu", torch.float32)
        parts.append((found.scores, metrics.match_boxes(found.boxes, found.scores, photo.boxes, photo.ignore)))
    scores, hits = map(torch.cat, zip(*parts, strict=True))
    faces = sum(int((~photo.ignore).sum()) for photo in labels.photos)
    values: dict[str, float] = {"faces": faces}
    if faces:
        values["ap"] = float(metrics.average_precision(scores, hits, faces))
        values["recall"] = 100 * float(hits[scores >= threshold].nansum()) / faces
    return values | {"false_alarms": int(metrics.false_alarms(scores, hits, threshold))}
