"""Kass, Witkin and Terzopoulos's active contours, as batched, differentiable updates of a tensor of points."""

from torchface.nn.snake.energy import blur, image_energy, slopes
from torchface.nn.snake.layer import Snake
from torchface.nn.snake.steps import evolve, stiffness

__all__ = ["Snake", "blur", "evolve", "image_energy", "slopes", "stiffness"]
