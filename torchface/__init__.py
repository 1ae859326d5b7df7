"""Faces, landmarks and contours in PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchface import nn
from torchface.draw import draw_faces
from torchface.errors import InputError
from torchface.io.images import as_image, read_image, write_image
from torchface.models.alignment import align
from torchface.models.contours import ContourLocalizer, Contours
from torchface.models.detector import Detector
from torchface.models.landmarker import Landmarker
from torchface.models.loss import LandmarkLoss
from torchface.models.results import Detections, Faces, Tracks

if TYPE_CHECKING:
    from torchface.models.tracker import Tracker

SAMPLE = Path(__file__).parent / "assets" / "astronaut.jpg"
"""A public-domain portrait by NASA."""

__all__ = [
    "SAMPLE",
    "ContourLocalizer",
    "Contours",
    "Detections",
    "Detector",
    "Faces",
    "InputError",
    "LandmarkLoss",
    "Landmarker",
    "Tracker",
    "Tracks",
    "align",
    "as_image",
    "draw_faces",
    "nn",
    "read_image",
    "write_image",
]


def __getattr__(name: str) -> Any:
    """Import `Tracker` when it is first used: it needs torchvision, which takes nearly as long to import as torch."""
    if name != "Tracker":
        raise AttributeError(f"module 'torchface' has no attribute {name!r}")
    from torchface.models.tracker import Tracker

    return Tracker
