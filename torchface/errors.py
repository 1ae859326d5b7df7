"""The error that bad input raises, and what the checks of most layers need."""

import torch
from torch import Tensor


class InputError(ValueError):
    """A file or an argument cannot be used. The message names it and the cause."""


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Raise unless `tensor` has this shape. A string stands for any size.

    >>> check_shape("points", torch.zeros(4, 3), "N", 2)
    Traceback (most recent call last):
    torchface.errors.InputError: points must have shape (N, 2), not (4, 3)
    """
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.ndim != len(shape) or any(
        not isinstance(want, str) and want != size for want, size in zip(shape, tensor.shape, strict=True)
    ):
        raise InputError(f"{name} must have shape ({', '.join(map(str, shape))}), not {tuple(tensor.shape)}")


def on_host(tensor: Tensor) -> bool:
    """Whether values can be read with no GPU synchronisation and no graph break."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def check_finite(name: str, tensor: Tensor) -> None:
    """Raise on NaN or infinity, where looking costs no synchronisation and no graph break."""
    if on_host(tensor) and not tensor.detach().sum(dtype=torch.float32).isfinite():
        raise InputError(f"{name} holds NaN or infinity")


def check_grey(name: str, image: Tensor) -> None:
    """Raise unless `image` is a floating-point (B, 1, H, W) with pixels in it."""
    check_shape(name, image, "B", 1, "H", "W")
    if not image.is_floating_point():
        raise InputError(f"{name} must be floating point, not {image.dtype}; divide uint8 by 255")
    if 0 in image.shape[2:]:
        raise InputError(f"{name} has no pixels: its shape is {tuple(image.shape)}")
