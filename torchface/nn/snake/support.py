"""Checks and plumbing for the layers that work on grey images."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_shape, on_host
from torchface.nn.parts import in_parts, join


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any tensor has it, else float32: half precision cannot hold a coordinate or a decaying threshold."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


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


def add_constants(module: nn.Module, learnable: bool, **values: float | Tensor) -> None:
    """Give `module` each value as a parameter or as a buffer."""
    for name, value in values.items():
        if not isinstance(value, Tensor) and not math.isfinite(value):
            raise InputError(f"{name} must be finite, not {value}")
        tensor = value.clone() if isinstance(value, Tensor) else torch.tensor(float(value))
        if learnable:
            module.register_parameter(name, nn.Parameter(tensor))
        else:
            module.register_buffer(name, tensor)


def in_chunks(function: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """`function(*images)`, on a CPU a few images at a time, so that its temporaries stay in the cache."""
    size = max(1, (1 << 17) // math.prod(images[0].shape[1:]))
    return join((function(*chunk) for chunk in in_parts(size, *images)), images[0].shape[0])
