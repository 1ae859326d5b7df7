"""Gradient features in eight orientations."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_shape


class GradientFeatures(nn.Module):
    """Edge strength by direction, pooled into cells: `(B, 1, H, W)` to `(B, orientations, h, w)`.

    Channel i holds edges that brighten towards `i / orientations` of a turn, clockwise from the right. A cell sees
    `2 * stride + 2` pixels each way, and there is no padding. Each cell is divided by the edge strength of the cells
    round it, so brightness and contrast, and slow changes in either, hardly matter.

    >>> GradientFeatures()(torch.rand(1, 1, 38, 38)).shape
    torch.Size([1, 8, 8, 8])
    """

    sobel: Tensor
    window: Tensor

    def __init__(self, orientations: int = 8, stride: int = 4, *, floor: float = 0.02) -> None:
        """`floor` is the edge strength, as a share of the image's mean, below which cells fade out."""
        super().__init__()
        if orientations < 4 or orientations % 4 or stride < 1:
            raise InputError(f"need orientations a multiple of 4 and stride >= 1, not {orientations} and {stride}")
        self.channels, self.stride, self.floor = orientations, stride, floor
        across = torch.outer(torch.tensor([1.0, 2.0, 1.0]), torch.tensor([-1.0, 0.0, 1.0])) / 8
        angles = (torch.arange(orientations) * math.tau / orientations)[:, None, None, None]
        self.register_buffer("sobel", angles.cos() * across + angles.sin() * across.T)
        tent = stride - (torch.arange(2 * stride) - stride + 0.5).abs()
        self.register_buffer("window", (torch.outer(tent, tent) / stride**4).repeat(orientations, 1, 1, 1))

    def forward(self, grey: Tensor) -> Tensor:
        check_shape("grey", grey, "B", 1, "H", "W")
        if not grey.is_floating_point():
            raise InputError(f"grey must be float, not {grey.dtype}")
        slopes = F.conv2d(grey.to(self.sobel.dtype), self.sobel).contiguous(memory_format=torch.channels_last)
        quarter = self.channels // 4
        strength = (slopes[:, :1].square() + slopes[:, quarter : quarter + 1].square() + 1e-12).sqrt()
        # An edge is shared between the two directions on either side of it.
        limit = math.cos(math.tau / self.channels)
        binned = (slopes - limit * strength).relu() / (1 - limit)
        cells = F.conv2d(binned, self.window, stride=self.stride, groups=self.channels).to(self.sobel.dtype)
        total = cells.sum(1, keepdim=True)
        around = F.avg_pool2d(total, 5, 1, 2, count_include_pad=False)
        return (cells / (around + self.floor * total.mean((2, 3), keepdim=True) + 1e-6) + 1e-3).sqrt()
