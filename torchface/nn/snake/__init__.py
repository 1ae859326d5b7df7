"""Kass, Witkin and Terzopoulos's active contours, as batched, differentiable updates of a tensor of points."""

from torchface.nn.snake.layer import Snake, image_energy
from torchface.nn.snake.steps import evolve, stiffness

__all__ = ["Snake", "evolve", "image_energy", "stiffness"]
