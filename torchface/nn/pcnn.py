"""Eckhorn's pulse-coupled neural network: grey levels in, a sequence of binary images out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_finite, check_grey, check_shape
from torchface.nn.constants import add_constants
from torchface.nn.filters import gaussian
from torchface.nn.parts import in_chunks
from torchface.nn.precision import working_dtype


class PCNNState(NamedTuple):
    """What the neurons carry from one step to the next, each (B, 1, H, W): the paper's F, L, Y and Q."""

    feed: Tensor
    link: Tensor
    pulse: Tensor
    threshold: Tensor


def fire(excess: Tensor, slope: float = 10.0) -> Tensor:
    """1 where `excess` is positive, else 0, with the gradient of `sigmoid(slope * excess)`.

    >>> fire(torch.tensor([-0.5, 0.0, 0.5]))
    tensor([0., 0., 1.])
    """
    pulse = excess.detach().relu().sign_()  # a quarter of the time of a comparison and a cast
    if not excess.requires_grad:
        return pulse
    soft = torch.sigmoid(slope * excess)
    return pulse + (soft - soft.detach())


def add_conv2d_(total: Tensor, padded: Tensor, kernel: Tensor) -> Tensor:
    """Add `conv2d` of a padded (B, 1, H + k - 1, W + k - 1) image and a (k, k) kernel to (B, 1, H, W) `total`.

    With one channel, summing shifted images is several times as fast on a CPU as `F.conv2d`, and ignores autocast.

    >>> add_conv2d_(torch.zeros(1, 1, 1, 2), torch.ones(1, 1, 3, 4), torch.ones(3, 3))
    tensor([[[[9., 9.]]]])
    """
    height, width = total.shape[2:]
    for top, taps in enumerate(kernel.unbind()):
        rows = padded.narrow(2, top, height)
        for left, tap in enumerate(taps.unbind()):
            total.addcmul_(rows.narrow(3, left, width), tap)
    return total


class PCNN(nn.Module):
    """One neuron a pixel. Neighbours of like brightness fire together, the brightest first.

    With stimulus S, and `*` a convolution::

        F = feed_decay * F + S + feed_gain * (feed_kernel * Y)
        L = link_decay * L + link_gain * (link_kernel * Y)
        Y = F (1 + beta L) > Q
        Q = threshold_decay * Q + threshold_gain * Y

    A decay is the paper's `exp(-α δ)`, in 0..1. Both kernels start as Gaussians of `kernel_size` and `sigma` that sum
    to 1 and leave out the neuron itself. With `learnable`, the constants and kernels are parameters; the firing step
    passes the gradient of a sigmoid of `slope`.

    Shape: (B, 1, H, W) -> (B, steps, H, W) of zeros and ones. The first pulse is dark.

    >>> PCNN()(torch.tensor([[[[1.0, 0.0, 0.6]]]]), steps=3)[0, :, 0]
    tensor([[0., 0., 0.],
            [1., 0., 0.],
            [0., 0., 1.]])
    """

    feed_decay: Tensor
    link_decay: Tensor
    threshold_decay: Tensor
    feed_gain: Tensor
    link_gain: Tensor
    threshold_gain: Tensor
    beta: Tensor
    feed_kernel: Tensor
    link_kernel: Tensor

    def __init__(
        self,
        *,
        feed_decay: float = 0.0,
        link_decay: float = 0.3,
        threshold_decay: float = 0.7,
        feed_gain: float = 0.02,
        link_gain: float = 1.0,
        threshold_gain: float = 20.0,
        beta: float = 0.2,
        kernel_size: int = 3,
        sigma: float = 1.0,
        slope: float = 10.0,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        decays = {"feed_decay": feed_decay, "link_decay": link_decay, "threshold_decay": threshold_decay}
        for name, decay in decays.items():
            if not 0 <= decay <= 1:
                raise InputError(f"{name} must be in 0..1, not {decay}")
        if kernel_size < 3 or kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd and at least 3, not {kernel_size}")
        for name, value in (("sigma", sigma), ("slope", slope)):
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be positive, not {value}")
        self.slope = slope
        taps = torch.tensor(gaussian(sigma, kernel_size // 2), dtype=torch.float64)
        kernel = taps.outer(taps)
        kernel[kernel_size // 2, kernel_size // 2] = 0
        kernel = (kernel / kernel.sum().clamp_min(1e-300)).to(torch.get_default_dtype())
        gains = {"feed_gain": feed_gain, "link_gain": link_gain, "threshold_gain": threshold_gain, "beta": beta}
        add_constants(self, learnable, **decays, **gains, feed_kernel=kernel, link_kernel=kernel)

    def initial_state(self, stimulus: Tensor) -> PCNNState:
        """Neurons at rest, with each image's threshold just above its brightest pixel."""
        check_grey("stimulus", stimulus)
        check_finite("stimulus", stimulus)
        stimulus = stimulus.to(working_dtype(stimulus))
        rest = torch.zeros_like(stimulus)
        return PCNNState(rest, rest, rest, rest + (stimulus.amax((2, 3), keepdim=True) + 1e-3))

    def step(self, stimulus: Tensor, state: PCNNState | None = None) -> PCNNState:
        """Equations 1 to 5, once. The stimulus may change between steps; the output is the new state's `pulse`."""
        check_grey("stimulus", stimulus)
        started = state is not None
        state = self.initial_state(stimulus) if state is None else state
        for name, value in zip(PCNNState._fields, state, strict=True):
            check_shape(f"state.{name}", value, *stimulus.shape)
        padded = F.pad(state.pulse, (self.feed_kernel.shape[0] // 2,) * 4)
        feed = torch.addcmul(stimulus, state.feed, self.feed_decay.clamp(0, 1))
        link = state.link * self.link_decay.clamp(0, 1)
        if started:  # no neuron has fired before the first step
            add_conv2d_(feed, padded, self.feed_gain * self.feed_kernel.to(feed.dtype))
            add_conv2d_(link, padded, self.link_gain * self.link_kernel.to(link.dtype))
        pulse = fire((feed - state.threshold).addcmul_(feed, self.beta * link), self.slope)
        # Through so large a jump the surrogate's gradient would swamp the true one, and training would diverge.
        threshold = (self.threshold_decay.clamp(0, 1) * state.threshold).addcmul_(pulse.detach(), self.threshold_gain)
        return PCNNState(feed, link, pulse, threshold)

    def pulses(self, stimulus: Tensor, steps: int) -> Iterator[Tensor]:
        """Each (B, 1, H, W) pulse in turn, without keeping the earlier ones."""
        if steps < 1:
            raise InputError(f"steps must be at least 1, not {steps}")
        state = None
        for _ in range(steps):
            state = self.step(stimulus, state)
            yield state.pulse

    def forward(self, stimulus: Tensor, steps: int = 10) -> Tensor:
        check_grey("stimulus", stimulus)
        return in_chunks(lambda chunk: torch.cat(list(self.pulses(chunk, steps)), 1), stimulus).to(stimulus.dtype)
