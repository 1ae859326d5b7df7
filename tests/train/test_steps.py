"""The pieces of a training step."""

import torch

from torchface.models.glance import Framer
from torchface.nn.embedding import add_norms
from torchface.train.augment import glare, ticks
from torchface.train.optim import optimisers


def test_most_hidden_units_keep_firing():
    framer, patterns = Framer(), 3 * torch.randn(5, 48 * 48)
    add_norms(framer)
    stepping = optimisers(framer, torch.tensor(4e-3), 0.05, mixed_precision=False)
    for _ in range(30):
        targets = torch.randn(16, 5) / 5
        features, guesses = framer.look((targets @ patterns).view(16, 1, 48, 48) + torch.randn(16, 1, 48, 48))
        framer.zero_grad()
        (guesses - targets).abs().mean().backward()
        for optimiser in stepping:
            optimiser.step()
    assert (features > 0).any(0).float().mean() > 0.55  # Adam leaves a third


def test_glare_lights_the_places_given_in_a_quarter_of_the_crops():
    crops = torch.full((400, 1, 40, 40), 0.3)
    lit = glare(crops, ticks(40, crops.device), torch.tensor([0.25, -0.25]).expand(400, 1, 2), 0.025)
    changed = (lit != crops).flatten(1).any(1)
    assert 70 < changed.sum() < 130 and lit.min() >= 0 and lit.max() <= 1
    spots = lit[changed, 0] - lit[changed, 0, -1:, :1]
    assert spots[:, :20, 20:].sum() > 0.99 * spots.sum() and spots.amax((1, 2)).median() > 0.4
