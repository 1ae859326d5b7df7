"""Confidence in a turned face, whose eye distance is short and leaves its points less room to be right."""

from collections.abc import Sequence

from torch import Tensor

from torchface.points import eye_axis, has_eyes


def foreshortened(confidence: Tensor, points: Tensor, mean: Tensor, names: Sequence[str], power: int = 1) -> Tensor:
    """`confidence` `(N, K)` for a usual eye distance, as that for the faces' own. A `power` of -1 undoes it.

    A point is right in a disc round the truth, and its odds fall with the disc's area: the squared eye distance, for
    the spread of `points` `(N, K, 2)`, over that of the `mean` shape. They never rise.
    """
    if not has_eyes(names):
        return confidence
    own, usual = (_eye_area(shapes, names) for shapes in (points, mean[None].to(points)))
    right = confidence * (own / usual.clamp_min(1e-9)).clamp(0.01, 1.0) ** power
    return right / (right + (1 - confidence))


def _eye_area(points: Tensor, names: Sequence[str]) -> Tensor:
    spread = (points - points.mean(1, keepdim=True)).square().sum((1, 2))
    return (eye_axis(points, names).square().sum(1) / spread.clamp_min(1e-9))[:, None]
