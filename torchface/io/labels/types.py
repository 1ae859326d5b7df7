"""Labels in memory, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Photo:
    """One image and its n labelled objects; n may be 0. Coordinates refer to the upright image."""

    path: Path
    boxes: Tensor
    """(n, 4) float32, xyxy."""
    points: Tensor
    """(n, K, 2) float32, NaN where a point is not labelled."""
    ignore: Tensor
    """(n,) bool: too small or unclear to count, as a hit or as a miss."""
    tags: tuple[tuple[str, ...], ...]
    """Each object's attributes, such as "frontal"."""
    roll: Tensor | None = None
    """(n,) float32 degrees, if the file states it for every object, as `detect` does."""


@dataclass(frozen=True)
class Labels:
    """A labelled set. `names` is empty when it has boxes alone."""

    source: Path
    names: tuple[str, ...]
    photos: list[Photo]


def box_arguments(photos: Sequence[Photo], device: torch.device) -> dict[str, Any]:
    """The `boxes` and `roll` that hand a landmarker the objects of `photos` that count."""
    roll = [(torch.zeros(len(photo.boxes)) if photo.roll is None else photo.roll)[~photo.ignore] for photo in photos]
    return {"boxes": [photo.boxes[~photo.ignore].to(device) for photo in photos], "roll": torch.cat(roll).to(device)}
