"""The settings that a checkpoint stores beside its weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from torchface.errors import InputError
from torchface.io.checkpoint import Checkpoint


@dataclass(frozen=True)
class DetectorSettings:
    widths: Sequence[int] = (32, 32, 64, 96)
    depths: Sequence[int] = (0, 2, 3, 3)
    merges: Sequence[int] = (2, 1)
    prototypes: int = 4
    verifier: bool = True
    """Whether the most doubtful candidates get a second look."""
    threshold: float = 0.85
    """The default least score."""


@dataclass(frozen=True)
class LandmarkerSettings:
    """A frame is the upright square round an object's points. Lengths without a unit are shares of its side."""

    features: Literal["embedding", "gradients"] = "embedding"
    framer: bool = True
    """Whether a small network finds the frame from the box. Without one, the box is the frame."""
    crop: int = 96
    """The crop's side in pixels."""
    margin: float = 1.25
    """The crop's side in frames."""
    widths: Sequence[int] = (32, 64, 96, 112)
    depths: Sequence[int] = (1, 1, 2, 1)
    merges: Sequence[int] = (2, 1)
    prototypes: int = 2
    """For each of a point's two classes."""
    kernel: int = 1
    """A prototype's side in cells."""
    candidates: int = 2
    """M: the local maxima kept for each point."""
    modes: int = 24
    tolerance: float = 0.1
    reach: float = 0.4
    weight: float = 2.0
    min_confidence: float = 0.5
    rounds: int = 1
    """These five and `modes` are arguments of `ShapeModel`."""


PAPER = LandmarkerSettings(
    features="gradients",
    framer=False,
    crop=150,
    margin=1.25,
    prototypes=10,
    kernel=8,
    candidates=10,
    modes=0,
    tolerance=0.2,
    reach=0.1,
    weight=1.0,
    min_confidence=0.15,
    rounds=3,
)


@contextmanager
def reading_settings(checkpoint: Checkpoint) -> Iterator[None]:
    """Turn a missing or unknown entry in the checkpoint's description into an error that names the file."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise InputError(f"{checkpoint.path}: this release cannot use its settings: {error!r}") from error
