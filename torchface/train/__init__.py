"""Train landmarkers and detectors on your own labels."""

from torchface.models.settings import PAPER, DetectorSettings, LandmarkerSettings
from torchface.train.detection import train_detector
from torchface.train.landmarks import train_landmarker
from torchface.train.options import LabelledSet, Options
from torchface.train.prototypes import draw_prototypes
from torchface.train.vectors import fit_glvq

__all__ = [
    "PAPER",
    "DetectorSettings",
    "LabelledSet",
    "LandmarkerSettings",
    "Options",
    "draw_prototypes",
    "fit_glvq",
    "train_detector",
    "train_landmarker",
]
