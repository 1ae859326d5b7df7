"""Contours of the face, mouth and eyes, from pulses and snakes."""

from torchface.models.contours.localizer import ContourLocalizer
from torchface.models.contours.result import Contours

__all__ = ["ContourLocalizer", "Contours"]
