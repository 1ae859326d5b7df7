"""What the labels imply: an object's frame, its shape, which points mirror each other, and how much to crop."""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.models.landmarker import Landmarker
from torchface.nn.affine import invert, transform
from torchface.nn.helmert import fit_helmert
from torchface.points import indices

_OTHER = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
_OTHER |= {right: left for left, right in _OTHER.items()}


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


def learn_shape(model: Landmarker, points: Tensor, mirror: Sequence[tuple[str, str]] | None) -> list[int] | None:
    """Fit the shape model, to the mirror images too where the points' partners are known, and return the partners."""
    shape = model.shape
    shape.fit(points)
    partners = mirror_partners(model.names, shape.mean, mirror)
    if partners is not None:
        shape.fit(torch.cat([points, points[:, partners] * torch.tensor([-1, 1])]))
    if len(shape.modes):  # a shape that bends must be able to reach what the labels do
        filled, mean = shape.complete(points), shape.mean.expand_as(points)
        furthest = (transform(invert(fit_helmert(mean, filled)), filled) - mean).norm(dim=2).amax(1)
        model.settings = replace(
            model.settings, reach=max(shape.reach, round(1.35 * float(furthest.quantile(0.99)), 2))
        )
        shape.reach, shape.lmeds.min_scale = model.settings.reach, model.settings.reach / shape.lmeds.cutoff
    return partners


@torch.no_grad()
def cover_points(model: Landmarker, frames: Tensor, points: Tensor) -> None:
    """See that the maps reach the points. Where the box is the frame, widen the crop until they do."""
    finder, settings = model.finder, model.settings
    blank = finder(frames.new_zeros(2, 1, settings.crop, settings.crop))
    edge = float(finder.ticks(blank.confidence)[-1])
    outermost = transform(invert(frames), points).abs().amax(2)
    if not settings.framer:
        wider = max((float(outermost.amax(1).quantile(0.9)) + 0.1) / edge, 1)
        model.settings, finder.pitch = replace(settings, margin=settings.margin * wider), finder.pitch * wider
    elif (beyond := outermost.median(0).values > edge + finder.pitch / 2).any():
        raise InputError(
            f"the point {model.names[int(beyond.long().argmax())]} lies outside the crop that the embedding takes "
            "from these boxes: give boxes round the whole face, or train without the embedding"
        )
