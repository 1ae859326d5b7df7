"""The measures of landmarks and of detectors, as pure functions.

`truth` is (N, K, 2) with NaN where a point is not labelled, and `points` is the same with NaN for a face that was not
found. Errors are in percent. An error of NaN means "left out", and one of infinity means "not found".
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torchface.errors import check_shape
from torchface.points import CORE_13, IBUG_68, PUPILS, eye_axis, indices

CAP = 25.0
SUCCESS = 10.0
PUPIL_SUCCESS = 5.0
IOU = 0.4


def point_errors(points: Tensor, truth: Tensor, scale: Tensor) -> Tensor:
    """(N, K) distances in percent of each face's (N,) `scale`. A face whose scale is NaN or 0 is left out.

    >>> point_errors(torch.tensor([[[3.0, 4.0]], [[torch.nan] * 2]]), torch.zeros(2, 1, 2), torch.tensor([50.0, 50.0]))
    tensor([[10.],
            [inf]])
    """
    check_shape("truth", truth, "N", "K", 2)
    check_shape("points", points, *truth.shape)
    check_shape("scale", scale, len(truth))
    errors = 100 * (points - truth).norm(dim=-1) / scale[:, None]
    counts = truth.isfinite().all(-1) & (scale > 0)[:, None]
    return errors.nan_to_num(torch.inf, torch.inf).where(counts, torch.nan)


def core_errors(points: Tensor, truth: Tensor, names: Sequence[str]) -> Tensor:
    """(N,) mean error over each face's labelled core points, in percent of its eye distance."""
    core = [index for index, name in enumerate(names) if name in CORE_13]
    return point_errors(points, truth, eye_axis(truth, names).norm(dim=-1))[:, core].nanmean(1)


def nme_68(points: Tensor, truth: Tensor, names: Sequence[str]) -> Tensor:
    """(N,) mean error of the 68 points in percent of the outer eye corners' distance. NaN unless all are labelled."""
    right, left = truth[:, indices(names, ("right_eye_outer", "left_eye_outer"))].unbind(1)
    return point_errors(points, truth, (left - right).norm(dim=-1))[:, indices(names, IBUG_68)].mean(1)


def pupil_errors(points: Tensor, truth: Tensor, names: Sequence[str]) -> Tensor:
    """(N,) error of the worse pupil, in percent of the pupils' distance. The pupil rate is its `success` at 5."""
    pupils = indices(names, PUPILS)
    right, left = truth[:, pupils].unbind(1)
    return point_errors(points, truth, (left - right).norm(dim=-1))[:, pupils].amax(1)


def capped_mean(errors: Tensor, cap: float = CAP) -> Tensor:
    """A set's figure from its (N, ...) errors: the mean over N, with each capped.

    >>> capped_mean(torch.tensor([5.0, torch.inf, torch.nan]))
    tensor(15.)
    """
    return errors.clamp(max=cap).nanmean(0)


def success(errors: Tensor, threshold: float | Tensor = SUCCESS) -> Tensor:
    """The percentage of (N, ...) errors under `threshold`, over N.

    >>> success(torch.tensor([5.0, torch.inf, torch.nan]))
    tensor(50.)
    """
    return 100 * (errors < threshold).sum(0) / (~errors.isnan()).sum(0)


def remove_offsets(points: Tensor, truth: Tensor, axis: Tensor) -> Tensor:
    """(N, K, 2) `points` less each point's median miss on the set, in the frame of the (N, 2) `axis` from `eye_axis`.

    This takes out the habits of a set's labellers. It uses the labels, so it is for comparing models alone.
    """
    check_shape("points", points, *truth.shape)
    frame = torch.stack([axis, torch.stack([-axis[:, 1], axis[:, 0]], -1)], 1)
    misses = (points - truth) @ frame.mT / axis.square().sum(-1)[:, None, None]
    return points - misses.nanquantile(0.5, dim=0).nan_to_num() @ frame


def match_boxes(boxes: Tensor, scores: Tensor, truth: Tensor, ignore: Tensor, iou: float = IOU) -> Tensor:
    """(N,) for one photo's (N, 4) boxes: 1 for a hit, 0 for a false alarm, NaN on a face to `ignore`.

    As in PASCAL VOC and WIDER FACE, a box belongs to the (n, 4) `truth` box that it overlaps most, and only the best
    score on a face is a hit.

    >>> face = torch.tensor([[0.0, 0, 10, 10]])
    >>> match_boxes(face.repeat(2, 1), torch.tensor([0.2, 0.9]), face, torch.tensor([False]))
    tensor([0., 1.])
    """
    if not len(boxes) or not len(truth):
        return scores.new_zeros(len(boxes))
    overlap, face = box_iou(boxes, truth).max(1)
    close = overlap >= iou
    rank = scores.argsort(descending=True, stable=True).argsort()
    first = rank.new_full((len(truth),), len(boxes)).scatter_reduce(0, face[close], rank[close], "amin")
    return (close & (rank == first[face])).to(scores.dtype).masked_fill(close & ignore[face], torch.nan)


def average_precision(scores: Tensor, hits: Tensor, faces: int) -> Tensor:
    """Area in percent under the interpolated precision-recall curve, for `hits` from `match_boxes` among `faces`.

    >>> average_precision(torch.tensor([0.9, 0.8, 0.7]), torch.tensor([0.0, 1.0, 1.0]), faces=4)
    tensor(33.3333)
    """
    counts = ~hits.isnan()
    hits = hits[counts][scores[counts].argsort(descending=True, stable=True)]
    precision = hits.cumsum(0) / torch.arange(1, len(hits) + 1, device=hits.device)
    return 100 * (precision.flip(0).cummax(0).values.flip(0) * hits).sum() / faces


def false_alarms(scores: Tensor, hits: Tensor, threshold: float) -> Tensor:
    """How many boxes reach `threshold` and hit no face."""
    return ((hits == 0) & (scores >= threshold)).sum()


def auroc(scores: Tensor, positive: Tensor) -> Tensor:
    """The chance that a positive outscores a negative, with ties as a half. NaN unless there are both.

    >>> auroc(torch.tensor([0.1, 0.5, 0.5, 0.9]), torch.tensor([False, False, True, True]))
    tensor(0.8750)
    """
    check_shape("positive", positive, *scores.shape)
    negatives, positives = scores[~positive].sort().values, scores[positive]
    beaten = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return beaten.sum() / (2 * len(negatives) * len(positives))
