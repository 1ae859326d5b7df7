"""The pieces of a training step."""

import torch

from torchface.models.glance import Framer
from torchface.nn.embedding import add_norms
from torchface.nn.pyramid import Pyramid
from torchface.train.augment import Random, glare, ticks
from torchface.train.disguise import disguise
from torchface.train.optim import optimisers
from torchface.train.scenes import NOWHERE, SIDE, Scenes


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


def test_a_disguise_stays_near_the_face_and_spares_a_small_one():
    crops = torch.full((300, 1, 40, 40), 0.5)
    to_face = torch.tensor([[4.0, 0, -1], [0, 4, 1]]).expand(300, 2, 3)  # the face is in the upper right quarter
    changed = disguise(crops, to_face, torch.tensor([80.0, 12.0]).repeat_interleave(150)) != crops
    assert 35 < changed[:150].flatten(1).any(1).sum() <= 50
    assert not changed[150:].any() and not changed[..., 20:, :].any() and not changed[..., :20].any()


def test_a_view_may_end_inside_an_object_and_then_ignores_those_past_its_end():
    objects = torch.tensor([[x, 500, 30, 30, 0, 0] for x in (488.0, 512.0, NOWHERE)])
    photos, anchors = torch.tensor([[0, 2, 1000, 1000, 1]]), torch.tensor([[0, 0], [0, 1]])
    scenes = Scenes(Pyramid.build([torch.zeros(1, 1, 1000, 1000)]), photos, objects, 2, anchors, torch.ones(2))
    views, depth = scenes._view(Random(500, objects.device))
    pixel = (views.centres[:, :2] + SIDE / 2).long()
    shown = ((pixel > 0) & (pixel < SIDE)).all(2)
    inside = depth.flatten(1).gather(1, (pixel[..., 1] * SIDE + pixel[..., 0]) * shown) > 0
    assert (shown & ~inside).sum() > 2 and torch.equal(views.ignore[:, :2][shown], ~inside[shown])
