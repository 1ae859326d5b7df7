"""Layers that know nothing of faces."""

from torchface.nn.glvq import GLVQ, glvq_confidence
from torchface.nn.gradients import GradientFeatures
from torchface.nn.helmert import HelmertFit, HelmertLMedS, fit_helmert
from torchface.nn.mce import MCELoss, misclassification
from torchface.nn.pcnn import PCNN
from torchface.nn.shape import ShapeFit, ShapeModel
from torchface.nn.snake import Snake

__all__ = [
    "GLVQ",
    "PCNN",
    "GradientFeatures",
    "HelmertFit",
    "HelmertLMedS",
    "MCELoss",
    "ShapeFit",
    "ShapeModel",
    "Snake",
    "fit_helmert",
    "glvq_confidence",
    "misclassification",
]
