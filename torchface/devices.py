"""Choose where a job runs."""

import os

import torch

from torchface.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The named device, if it works. None and "auto" take a CUDA card if there is one, and else the CPU.

    Under `torchrun`, each process gets a card of its own unless the name has a number.

    >>> choose_device("cpu")
    device(type='cpu')
    """
    if name in (None, "auto", "cuda") and torch.cuda.is_available():
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    try:
        probe = torch.zeros(1, device="cpu" if name in (None, "auto") else name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name} cannot be used: {str(error).splitlines()[0]}") from None
    return probe.device


def selected(device: torch.device) -> torch.cuda.device:
    """Make `device` the calling thread's current card for a block, if it is a card."""
    return torch.cuda.device(device if device.type == "cuda" else -1)  # -1 selects nothing
