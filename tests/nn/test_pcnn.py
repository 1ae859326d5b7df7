import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from torchface.errors import InputError
from torchface.nn.pcnn import PCNN, add_conv2d_, fire

CONSTANTS = {
    "feed_decay": 0.25,
    "link_decay": 0.5,
    "threshold_decay": 0.625,
    "feed_gain": 0.125,
    "link_gain": 0.75,
    "threshold_gain": 3.0,
    "beta": 0.375,
}


def per_pixel(stimulus, steps, radius, sigma):
    """Equations 1 to 5, one neuron at a time."""
    c, reach = CONSTANTS, range(-radius, radius + 1)
    weights = {(k, m): math.exp(-(k * k + m * m) / (2 * sigma**2)) for k in reach for m in reach if k or m}
    s = {(i, j): value for i, row in enumerate(stimulus) for j, value in enumerate(row)}
    feed, link, pulse = (dict.fromkeys(s, 0.0) for _ in range(3))
    threshold, out = dict.fromkeys(s, max(s.values()) + 1e-3), []
    for _ in range(steps):
        before = dict(pulse)
        for at in s:
            near = sum(w * before.get((at[0] + k, at[1] + m), 0) for (k, m), w in weights.items())
            near /= sum(weights.values())
            feed[at] = c["feed_decay"] * feed[at] + s[at] + c["feed_gain"] * near
            link[at] = c["link_decay"] * link[at] + c["link_gain"] * near
            pulse[at] = float(feed[at] * (1 + c["beta"] * link[at]) > threshold[at])
            threshold[at] = c["threshold_decay"] * threshold[at] + c["threshold_gain"] * pulse[at]
        out.append(list(pulse.values()))
    return out


@pytest.mark.parametrize(("radius", "sigma"), [(1, 1.0), (2, 1.5)])
def test_matches_a_per_pixel_loop(radius, sigma, device):
    stimulus = torch.rand(2, 1, 7, 9, dtype=torch.float64)
    pulses = PCNN(**CONSTANTS, kernel_size=2 * radius + 1, sigma=sigma).to(device)(stimulus.to(device), steps=12)
    assert pulses.sum(1).max() > 1, "neurons should fire again within the test"
    assert pulses.flatten(2).tolist() == [per_pixel(image[0].tolist(), 12, radius, sigma) for image in stimulus]


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([3, 5, 7]))
def test_shifted_sums_are_conv2d(height, width, size):
    image, kernel = torch.rand(2, 1, height + size - 1, width + size - 1), torch.randn(size, size)
    found = add_conv2d_(torch.ones(2, 1, height, width), image, kernel)
    torch.testing.assert_close(found, 1 + F.conv2d(image, kernel[None, None]))


def test_steps_with_explicit_state_give_the_sequence(device):
    network, stimulus, state = PCNN().to(device), torch.rand(2, 1, 8, 8, device=device), None
    for expected in network(stimulus, 6).split(1, 1):
        state = network.step(stimulus, state)
        assert torch.equal(state.pulse, expected)


def test_an_image_does_not_depend_on_its_batch():
    stimulus = torch.rand(5, 1, 200, 300) * torch.rand(5, 1, 1, 1)
    assert torch.equal(PCNN()(stimulus, 4), torch.cat([PCNN()(image[None], 4) for image in stimulus]))


def test_linking_carries_a_dimmer_neighbour():
    stimulus = torch.ones(1, 1, 5, 5)
    stimulus[..., 2, 2] = 0.45
    linked, alone = (PCNN(beta=beta, feed_gain=0)(stimulus)[0, :, 2, 2].argmax() for beta in (0.2, 0))
    assert linked < alone


def test_the_surrogate_gradient_is_a_sigmoid_s():
    excess = torch.linspace(-1, 1, 9, requires_grad=True)
    assert torch.equal(fire(excess, 4), (excess > 0).float())
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), excess) for y in (fire(excess, 4), (4 * excess).sigmoid()))
    )


def test_training_lowers_a_segmentation_loss():
    target = F.interpolate((torch.rand(4, 1, 4, 4) < 0.5).float(), scale_factor=6)
    stimulus = 0.5 + 0.3 * target + 0.06 * torch.randn_like(target)
    network = PCNN(learnable=True)
    optimiser, losses = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(40):
        losses.append(F.mse_loss(network(stimulus, 3).sum(1, keepdim=True), target))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 3
    assert network.link_kernel.grad.any()
    assert not list(PCNN().parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("level", [0.0, 0.5])
def test_half_precision_and_constant_images(dtype, level, device):
    stimulus = torch.full((1, 1, 6, 6), level, device=device)
    pulses = PCNN().to(device, dtype)(stimulus.to(dtype), 4)
    assert pulses.dtype == dtype
    assert pulses.mean((0, 2, 3)).tolist() == [0, level > 0, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PCNN()(torch.rand(1, 3, 4, 4)), "stimulus must have shape"),
        (lambda: PCNN()(torch.ones(1, 1, 4, 4).byte()), "stimulus must be floating"),
        (lambda: PCNN()(torch.full((1, 1, 4, 4), torch.nan)), "stimulus holds NaN"),
        (lambda: PCNN()(torch.rand(1, 1, 0, 4)), "stimulus has no pixels"),
        (lambda: PCNN()(torch.rand(1, 1, 4, 4), 0), "steps"),
        (lambda: PCNN().step(torch.rand(1, 1, 4, 4), PCNN().step(torch.rand(1, 1, 4, 5))), "state.feed"),
        (lambda: PCNN(threshold_decay=1.2), "threshold_decay"),
        (lambda: PCNN(kernel_size=4), "kernel_size"),
        (lambda: PCNN(beta=math.nan), "beta"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
