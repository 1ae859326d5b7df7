"""What the labels imply: the frame round an object's points, and which points mirror each other."""

import re
from collections.abc import Sequence

from torch import Tensor

from torchface.errors import InputError
from torchface.nn.affine import compose, fit_box, invert, transform, zoom
from torchface.nn.helmert import fit_helmert
from torchface.points import indices

_OTHER = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
_OTHER |= {right: left for left, right in _OTHER.items()}


def point_frames(mean: Tensor, points: Tensor, scale: float) -> Tensor:
    """The squares round `points` `(N, K, 2)` that stand as the mean shape does, enlarged by `scale`."""
    upright = fit_helmert(mean.expand_as(points), points)
    return zoom(compose(upright, fit_box(transform(invert(upright), points))), scale)


def mirror_partners(names: Sequence[str], mean: Tensor, pairs: Sequence[tuple[str, str]] | None) -> list[int] | None:
    """Each point's partner in a mirror, from `pairs` or else from "left" and "right" in the names; None if unknown.

    A point in no pair is its own partner. Names alone count only if they also make the mean shape symmetric.

    >>> mirror_partners(["left_eye", "right_eye", "nose"], torch.tensor([[0.5, 0], [-0.5, 0], [0, 1]]), None)
    [1, 0, 2]
    """
    if pairs is not None:
        partners = list(range(len(names)))
        if len({name for pair in pairs for name in pair}) != 2 * len(pairs):
            raise InputError(f"mirror names a point twice: {pairs}")
        for pair in pairs:
            first, second = indices(names, pair)
            partners[first], partners[second] = second, first
        return partners if pairs else None
    swapped = [re.sub("|".join(_OTHER), lambda side: _OTHER[side[0]], name) for name in names]
    if swapped == list(names) or set(swapped) != set(names):
        return None
    partners = indices(names, swapped)
    mirrored = (mean[partners] * mean.new_tensor([-1, 1]))[None]
    gap = (transform(fit_helmert(mirrored, mean[None]), mirrored) - mean).norm(dim=2).max()
    return partners if gap < 0.08 else None
