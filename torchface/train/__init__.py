"""Train landmarkers and detectors on your own labels."""

from torchface.models.settings import PAPER, DetectorSettings, LandmarkerSettings, Part
from torchface.train.detection import train_detector
from torchface.train.distillation import distil
from torchface.train.landmarks import train_landmarker
from torchface.train.options import LabelledSet, Options
from torchface.train.prototypes import draw_prototypes
from torchface.train.refinement import train_refiner
from torchface.train.vectors import fit_glvq

__all__ = [
    "PAPER",
    "DetectorSettings",
    "LabelledSet",
    "LandmarkerSettings",
    "Options",
    "Part",
    "distil",
    "draw_prototypes",
    "fit_glvq",
    "train_detector",
    "train_landmarker",
    "train_refiner",
]
