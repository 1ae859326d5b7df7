"""The settings that a checkpoint stores beside its weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchface.errors import InputError
from torchface.io.checkpoint import Checkpoint
from torchface.points import IBUG_68


@dataclass(frozen=True)
class DetectorSettings:
    widths: Sequence[int] = (32, 32, 64, 96)
    depths: Sequence[int] = (0, 2, 2, 2)
    merges: Sequence[int] = (1, 1)
    prototypes: int = 4
    verifier: bool = True
    """Whether the most doubtful candidates get a second look."""
    threshold: float = 0.8
    """The default least score."""


class Part(NamedTuple):
    """Points that share a patch of the refiner."""

    side: float
    """The patch's, in frames."""
    points: Sequence[str]
    twins: Sequence[str] = ()
    """The same points on the other side, if they are apart enough to need a patch of their own."""


def _part(side: float, *points: str) -> Part:
    one_sided = all("right" in name for name in points)
    return Part(side, points, tuple(name.replace("right", "left") for name in points) if one_sided else ())


FACE_PARTS = (
    _part(0.25, *IBUG_68[36:42], "right_pupil"),
    _part(0.24, *(IBUG_68[n] for n in (48, 49, 59, 60))),
    _part(0.25, *IBUG_68[50:53], *IBUG_68[61:64]),
    _part(0.27, *IBUG_68[56:59], *IBUG_68[65:68]),
    _part(0.3, *IBUG_68[30:36]),
)
"""The eyes, the corners of the mouth, the middle of each lip, and the base of the nose."""


@dataclass(frozen=True)
class LandmarkerSettings:
    """A frame is the upright square round an object's points. Lengths without a unit are shares of its side."""

    features: Literal["embedding", "gradients"] = "embedding"
    framer: bool = True
    """Whether a small network finds the frame from the box. Without one, the box is the frame."""
    frame_scale: float = 1.0
    """The frame's side over that of the square round the points. Training sets it: a few close points need more."""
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
    parts: Sequence[Part] = ()
    """What the refiner looks at. Without any, there is no refiner."""
    partners: Sequence[int] = ()
    """Each point's number in a mirror. Training sets them where it can. Without them, no face is read twice."""
    reread: float = 0.9
    """A face whose mean confidence is lower is read again in a mirror, and the answers are merged."""

    def __post_init__(self) -> None:  # a checkpoint holds lists
        parts = tuple(Part(side, tuple(points), tuple(twins)) for side, points, twins in self.parts)
        object.__setattr__(self, "parts", parts)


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
    reread=0.0,
)


@contextmanager
def reading_settings(checkpoint: Checkpoint) -> Iterator[None]:
    """Turn a missing or unknown entry in the checkpoint's description into an error that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{checkpoint.path}: this release cannot use its settings: {error!r}") from error
