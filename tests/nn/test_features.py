import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface.nn import GradientFeatures
from torchface.nn.embedding import Embedding, add_norms, fold_norms
from torchface.nn.peaks import local_maxima, window


@pytest.mark.parametrize("direction", range(8))
def test_a_ramp_fills_its_own_orientation(device, direction):
    angle, line = direction * math.tau / 8, torch.arange(38.0, device=device) / 100
    ramp = math.cos(angle) * line + math.sin(angle) * line[:, None]
    energy = GradientFeatures().to(device)(ramp[None, None]).square().mean((0, 2, 3))
    assert energy[direction] > 0.97 * energy.sum()


def test_gradient_features_ignore_lighting():
    grey, features = torch.rand(1, 1, 70, 70), GradientFeatures()
    torch.testing.assert_close(features(0.2 * grey + 0.5), features(grey), atol=1e-3, rtol=0)
    shaded = features(grey * torch.linspace(0.3, 1, 70))
    assert (shaded - features(grey)).abs().mean() < 0.015


def test_gradient_features_gradcheck():
    grey = torch.rand(1, 1, 10, 14, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(GradientFeatures().double(), grey)


def test_folding_norms_changes_nothing():
    net = Embedding((8, 8, 16), (1, 1, 1), (1,))
    add_norms(net)
    for _ in range(5):
        net(torch.randn(4, 1, 37, 50) + 1)
    grey = torch.randn(2, 1, 37, 50)
    folded = fold_norms(net)
    torch.testing.assert_close(folded(grey), net.eval()(grey), atol=1e-5, rtol=1e-4)
    Embedding((8, 8, 16), (1, 1, 1), (1,)).load_state_dict(folded.state_dict())


@given(st.integers(3, 7), st.integers(4, 7), st.sampled_from([1, 3, 12]))
def test_local_maxima_match_a_plain_loop(height, width, count):
    maps = torch.randn(2, 3, height, width)
    values, cells = local_maxima(maps, count)
    for b, k in itertools.product(range(2), range(3)):
        peaks = [
            (float(maps[b, k, y, x]), y * width + x)
            for y, x in itertools.product(range(height), range(width))
            if maps[b, k, y, x] == maps[b, k, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max()
        ]
        found = [pair for pair in zip(values[b, :, k].tolist(), cells[b, :, k].tolist(), strict=True) if pair[0] > -99]
        assert found == sorted(peaks, reverse=True)[:count]


@pytest.mark.parametrize(("x", "y"), [(0, 0), (2, 1), (4, 3)])
def test_a_window_is_a_softmax_over_the_cells_that_exist(x, y):
    logits = torch.randn(1, 1, 4, 5)
    around = window(logits, torch.tensor([[[y * 5 + x]]]))
    near = ..., slice(max(y - 1, 0), y + 2), slice(max(x - 1, 0), x + 2)
    across = torch.arange(5.0).expand_as(logits)
    torch.testing.assert_close(around.logit.squeeze(), logits[near].flatten().logsumexp(0))
    torch.testing.assert_close(
        around.mean(across).squeeze(), logits[near].flatten().softmax(0) @ across[near].flatten()
    )
    places = torch.stack([across, torch.arange(4.0)[:, None].expand_as(logits)], 1)[:, :, 0]
    expected = places[near].flatten(2)[0] @ logits[near].flatten().softmax(0)
    torch.testing.assert_close(around.centre.squeeze(), expected)
    torch.testing.assert_close(around.mean(places).squeeze(), expected)
