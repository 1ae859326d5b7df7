"""A small convolutional feature pyramid."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.nn.precision import no_autocast


class Block(nn.Conv2d):
    """A convolution and a ReLU. While it is trained from nothing, it also has batch norm and a skip connection."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2)
        self.to(memory_format=torch.channels_last)
        self.norm: nn.BatchNorm2d | None = None
        self.skip = inputs == outputs and stride == 1

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and self.in_channels == 1 and self.kernel_size[0] == 2 * self.stride[0]:
            y = F.conv2d(*as_cells(x, self.weight, self.stride[0], int(self.padding[0])), self.bias)
        else:
            y = super().forward(x)
        if self.norm is not None:
            y = self.norm(y) + x if self.skip else self.norm(y)
        return y.relu_()


def as_cells(grey: Tensor, weight: Tensor, stride: int, padding: int) -> tuple[Tensor, Tensor]:
    """The input and weight of an equal convolution with stride 1 and no padding, for a kernel of whole strides.

    Each square of pixels becomes the channels of a cell, because tensor cores need many channels.
    """

    def cells(plane: Tensor) -> Tensor:
        squares = plane[:, 0].unflatten(2, (-1, stride)).unflatten(1, (-1, stride))
        return squares.transpose(2, 3).flatten(3).contiguous().permute(0, 3, 1, 2)

    below, right = (padding - (side + 2 * padding) % stride for side in grey.shape[2:])
    return cells(F.pad(grey, (padding, right, padding, below))), cells(weight)


def add_norms(net: nn.Module) -> None:
    """Prepare the blocks of `net` to be trained from nothing."""
    for block in [module for module in net.modules() if isinstance(module, Block)]:
        block.bias = None
        block.norm = nn.BatchNorm2d(block.out_channels, momentum=0.03, device=block.weight.device)
        nn.init.constant_(block.norm.weight, 0.5 if block.skip else 1.0)


@torch.no_grad()
def fold_norms[Net: nn.Module](net: Net) -> Net:
    """A copy of `net` in eval mode, with each norm and skip connection folded into its convolution."""
    net = copy.deepcopy(net).eval()
    for block in [module for module in net.modules() if isinstance(module, Block)]:
        if (norm := block.norm) is not None:
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            block.weight.mul_(gain[:, None, None, None])
            block.bias, block.norm = nn.Parameter(norm.bias - gain * norm.running_mean), None
            if block.skip:
                middle = block.kernel_size[0] // 2
                block.weight[:, :, middle, middle].diagonal().add_(1)
    return net


def stages(widths: Sequence[int], depths: Sequence[int]) -> list[nn.Sequential]:
    """Stages at strides 4, 8, 16... of a grey image, with `depths` more blocks after each one's strided block."""
    entries = [Block(1, widths[0], 8, 4), *(Block(a, b, 3, 2) for a, b in pairwise(widths))]
    return [
        nn.Sequential(entry, *(Block(width, width) for _ in range(depth)))
        for entry, width, depth in zip(entries, widths, depths, strict=True)
    ]


class Embedding(nn.Module):
    """Learned features at stride 8: `(B, 1, H, W)` to `(B, widths[1], H / 8, W / 8)`.

    Args:
        widths: the channels at strides 4, 8, 16...
        depths: the extra blocks at each of those strides on the way down.
        merges: the blocks at strides 8, 16... on the way back up.

    >>> Embedding((8, 16, 24), (0, 1, 1), (1,))(torch.zeros(2, 1, 96, 96)).shape
    torch.Size([2, 16, 12, 12])
    """

    stride = 8

    def __init__(self, widths: Sequence[int], depths: Sequence[int], merges: Sequence[int]) -> None:
        super().__init__()
        self.channels = widths[1]
        self.down = nn.ModuleList(stages(widths, depths))
        self.lateral = nn.ModuleList(Block(a, b, 1) for a, b in zip(widths[2:], widths[1:], strict=False))
        self.up = nn.ModuleList(
            nn.Sequential(*(Block(width, width) for _ in range(depth)))
            for width, depth in zip(widths[1:-1], merges, strict=True)
        )

    def forward(self, grey: Tensor) -> Tensor:
        x, skips = grey.to(next(self.parameters()).dtype), []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            skip = skips[level + 1]
            coarse = self.lateral[level](x)
            with no_autocast(coarse):  # which would copy in float32
                coarse = F.interpolate(coarse, scale_factor=2.0)
            x = self.up[level](skip + coarse[:, :, : skip.shape[2], : skip.shape[3]])
        return x
