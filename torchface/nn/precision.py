"""Keep coordinates and distance ratios in full precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """`tensor` as float32, unless it is float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def no_autocast(like: Tensor) -> AbstractContextManager[Any]:
    """Suspend autocast on the device of `like`."""
    kind = like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any tensor has it, else float32: half precision cannot hold a coordinate or a decaying threshold."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
