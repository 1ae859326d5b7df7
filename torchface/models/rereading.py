"""A second reading of the faces that the first leaves in doubt: where to look, and how to merge the two."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchface.nn.affine import helmert_matrix, scale_of
from torchface.nn.parts import most

CLOSER = 0.95
"""The second frame is this share of the usual size. Another scale makes other mistakes, and a closer one fewer."""
LOST = 0.4
"""With a lower mean confidence, the first points tell nothing of where the face is."""


class Reading(NamedTuple):
    points: Tensor
    confidence: Tensor
    inliers: Tensor


def urgency(confidence: Tensor, reread: float) -> Tensor:
    """`(N,)` in 0..1: how much a second reading counts. It fades in below `reread`, so that no point jumps there."""
    return ((reread - confidence.mean(1)) / most((1 - reread) / 3, 1e-6)).clamp(0, 1)


def stood_upright(frames: Tensor) -> Tensor:
    size = scale_of(frames)
    return helmert_matrix(size, torch.zeros_like(size), *frames[..., 2].unbind(1))


def merged(first: Reading, second: Reading, size: Tensor, reread: float, least: float) -> Reading:
    """Each point's surer answer counts for more. Where the two faces lie far apart, the surer face counts alone.

    `size` `(N,)` is the faces' own, and an inlier needs the confidence `least`.
    """
    apart = torch.linalg.vector_norm(second.points - first.points, dim=2).mean(1) / size
    lead = (100 * apart * (second.confidence - first.confidence).mean(1))[:, None]
    weight = urgency(first.confidence, reread)[:, None]
    share = weight * (((second.confidence + 0.01) / (first.confidence + 0.01)).log() + lead + 0.4).sigmoid()
    confidence = first.confidence.lerp(second.confidence, weight * lead.sigmoid())
    inliers = (first.inliers | second.inliers) & (confidence >= least)
    return Reading(first.points.lerp(second.points, share[..., None]), confidence, inliers)
