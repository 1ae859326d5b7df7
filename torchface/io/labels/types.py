"""Labels in memory, whatever file they came from."""

from dataclasses import dataclass
from pathlib import Path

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
