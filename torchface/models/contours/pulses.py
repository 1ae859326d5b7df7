"""From a grey image to the number of the pulse in which each pixel fires, and back to single pulses."""

import torch
from torch import Tensor

from torchface.nn.parts import in_chunks
from torchface.nn.pcnn import PCNN

PULSES = 12
DECAY = 0.82


def pulse_network() -> PCNN:
    """A network whose neurons fire once at most in `PULSES` steps, and mostly by their own brightness."""
    return PCNN(threshold_decay=DECAY, beta=0.1, threshold_gain=100.0)


def histogram(bins: Tensor, weights: Tensor, size: int) -> Tensor:
    """(B, size) sums of `weights`, which broadcast to the (B, 1, H, W) whole numbers in `bins`."""
    weights = weights.expand_as(bins).flatten(1)
    return weights.new_zeros(bins.shape[0], size).scatter_add(1, bins.flatten(1).long(), weights)


def equalise(grey: Tensor, weights: Tensor, stride: int = 1) -> Tensor:
    """Flatten the histogram of each (B, 1, H, W) image in 0..1, in which every `stride`th pixel counts by `weights`.

    >>> equalise(torch.tensor([[[[0.1, 0.2, 0.2, 0.9]]]]), torch.ones(1))
    tensor([[[[0.1250, 0.5000, 0.5000, 0.8750]]]])
    """
    bins = (grey.detach() * 255).round_().clamp_(0, 255).long()
    counts = histogram(bins[..., ::stride, ::stride], weights.detach(), 256)
    ranks = (counts.cumsum(1) - counts / 2) / counts.sum(1, keepdim=True).clamp_min(1e-9)
    return ranks.gather(1, bins.flatten(1)).view_as(grey)


def firing_times(network: PCNN, stimulus: Tensor) -> Tensor:
    """(B, 1, H, W): the pulse, counted from 1, in which each pixel fires; `PULSES + 1` if it never does.

    >>> firing_times(pulse_network(), torch.tensor([[[[1.0, 0.0, 0.7]]]]))
    tensor([[[[ 2., 13.,  3.]]]])
    """

    def run(chunk: Tensor) -> Tensor:
        times = torch.full_like(chunk, PULSES + 1)
        for number, pulse in enumerate(network.pulses(chunk, PULSES), 1):
            times.add_(pulse, alpha=number - PULSES - 1)
        return times

    return in_chunks(run, stimulus)


def tones(times: Tensor) -> Tensor:
    """The brightness that firing times stand for: the threshold that each pixel passed."""
    return DECAY ** (times - 1)


def lit(times: Tensor, number: Tensor) -> Tensor:
    """1 where a pixel has fired by pulse `number` (B,), else 0. Times averaged over a cell give its lit share."""
    return (number[:, None, None, None] + 1 - times).clamp(0, 1)


def best_pulse(times: Tensor, bright: Tensor, dark: Tensor, fixed: int | None = None) -> Tensor:
    """(B,) the pulse that has lit the largest share of region `bright` less its share of region `dark`; or `fixed`.

    >>> best_pulse(torch.tensor([[[[2.0, 4, 7]]]]), torch.tensor([1.0, 1, 0]), torch.tensor([0.0, 0, 1]))
    tensor([4])
    """
    if fixed is not None:
        return torch.full(times.shape[:1], fixed, device=times.device)
    bright, dark = (region.to(times.dtype).expand_as(times) for region in (bright, dark))
    bright, dark = (region / region.sum((2, 3), keepdim=True).clamp_min(1e-9) for region in (bright, dark))
    return histogram(times.detach().round(), bright - dark, PULSES + 2).cumsum(1)[:, 2:-1].argmax(1) + 2
