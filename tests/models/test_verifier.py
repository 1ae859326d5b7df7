import math

import pytest
import torch

import torchface
from torchface import Detector, read_image
from torchface.models import verifier as module
from torchface.models.proposals import EMPTY, roll_of
from torchface.nn import parts
from torchface.nn.pyramid import Pyramid

IMAGE = read_image(torchface.SAMPLE)


def row(logit, degrees=0.0, place=(224.0, 119.0, 95.0, 118.0)):
    return [logit, *place, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))]


def review(verifier, rows, image=IMAGE, count=2):
    return verifier.review(Pyramid.build([image[None]]), torch.tensor([0]), torch.tensor([rows]), count)[0]


@pytest.fixture
def verifier():
    return Detector.pretrained().verifier


def always_say(verifier, evidence, turn):
    verifier.register_forward_hook(
        lambda _, __, said: (torch.full_like(said[0], evidence), torch.tensor(turn).expand_as(said[1]))
    )


def test_only_the_most_doubtful_are_looked_at(verifier):
    always_say(verifier, 1.0 - module.PRIOR, [1.0, 0.0])
    logits = review(verifier, [row(4.0), row(4.0, 90), row(1.6), row(1.0), row(0.1), row(-1.0), row(EMPTY)])[:, 0]
    assert logits.tolist() == pytest.approx([4 + module.USUAL, 4, 2.6, 2, 0.1, -1, EMPTY])


def test_a_clear_upright_face_costs_no_look(verifier):
    verifier.register_forward_hook(lambda *_: pytest.fail("it looked"))
    assert review(verifier, [row(3.0), row(-0.5)])[:, 0].tolist() == [3 + module.USUAL, -0.5]


@pytest.mark.parametrize(("first", "degrees", "evidence"), [(0.0, 0, 1.5), (0.0, 90, 0.0), (-9.0, 0, -9.0)])
def test_an_upright_face_with_some_hope_is_also_seen_in_a_mirror(verifier, first, degrees, evidence):
    seen = []

    def say(_, inputs, said):
        seen.append(inputs[0])
        return torch.tensor([3.0 if torch.equal(inputs[0], seen[0].flip(3)) else first]), said[1]

    verifier.register_forward_hook(say)
    assert review(verifier, [row(1.0, degrees)], count=1)[0, 0].item() == pytest.approx(1 + module.PRIOR + evidence)


def test_an_upright_face_is_never_overturned(verifier):
    always_say(verifier, 5.0, [-1.0, 0.0])
    assert roll_of(review(verifier, [row(1.0, 10)], count=1)).item() == pytest.approx(10)


@pytest.mark.parametrize("given", [170, -140, 100])
def test_a_face_taken_the_wrong_way_up_is_righted(verifier, given):
    assert abs(roll_of(review(verifier, [row(2.0, given)], count=1))) < 30


@pytest.mark.parametrize(("darker_top", "expected"), [(20.0, 180), (0.0, 0), (-20.0, 0)])
def test_of_two_views_that_both_seem_upright_the_one_more_like_a_face_wins_or_else_the_photo_s(
    verifier, darker_top, expected
):
    def say(_, inputs, said):
        top, bottom = (half.mean((1, 2, 3)) for half in inputs[0].chunk(2, 2))
        return 9 + darker_top * (bottom - top), torch.tensor([1.0, 0.0]).expand_as(said[1])

    verifier.register_forward_hook(say)
    darker_below = torch.linspace(1, 0, 512)[:, None].expand(1, -1, 512)
    assert roll_of(review(verifier, [row(2.0, 180)], darker_below, 1)).abs().item() == pytest.approx(expected, abs=0.01)


def test_the_masked_looks_of_a_gpu_give_what_a_cpu_s_chosen_ones_do(verifier, monkeypatch):
    rows = [row(3.0), row(2.0, 170), row(1.0, 5), row(0.5, 90, (307.0, 357.0, 23.0, 20.0)), row(-1.0, 170), row(EMPTY)]
    chosen = review(verifier, rows, count=6)
    monkeypatch.setattr(parts, "on_host", lambda wanted: False)
    torch.testing.assert_close(review(verifier, rows, count=6), chosen, atol=1e-4, rtol=0)
