"""Blur and slopes."""

import math

import torch.nn.functional as F
from torch import Tensor


def gaussian(sigma: float, radius: int) -> list[float]:
    """The `2 * radius + 1` taps of a Gaussian, which sum to 1."""
    taps = [math.exp(-0.5 * offset**2 / (sigma * sigma)) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


def blur(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of (B, C, H, W), its border repeated. Shifted sums beat a one-channel `conv2d` several times."""
    if sigma == 0:
        return image
    radius = math.ceil(3 * sigma)
    first, *rest = gaussian(sigma, radius)
    out = F.pad(image, (radius,) * 4, mode="replicate")
    for dim in (2, 3):
        source, size = out, image.shape[dim]
        out = source.narrow(dim, 0, size) * first
        for offset, tap in enumerate(rest, 1):
            out.add_(source.narrow(dim, offset, size), alpha=tap)
    return out


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences of (B, C, H, W) along x and along y."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate").mul_(0.5)
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
