"""The constants of a layer, which may be learned."""

import math

import torch
from torch import Tensor, nn

from torchface.errors import InputError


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
