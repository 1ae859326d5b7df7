import pytest
import torch

import torchface
from torchface import InputError, Landmarker, read_image
from torchface.models.refiner import Refiner
from torchface.models.settings import Part
from torchface.nn.affine import compose, fit_box, helmert_matrix, invert, transform
from torchface.nn.pyramid import Pyramid

NAMES = ("a", "b", "c", "d", "e", "f")
PARTS = (Part(0.3, ("e", "a"), ("b", "f")), Part(0.2, ("c",)))


def test_opinions_match_a_plain_loop(device):
    refiner, pyramid = Refiner(NAMES, PARTS).to(device), Pyramid.build([torch.rand(2, 1, 200, 200, device=device)])
    frames = helmert_matrix(*torch.tensor([[90.0, 20, 100, 90], [-30, 70, 80, 110]], device=device).T)
    index, rough = torch.tensor([1, 0], device=device), torch.rand(2, 6, 2, device=device) - 0.5
    points, logits = refiner.opinions(pyramid, index, frames, rough)
    for members, slots, width, height in (
        ([4, 0], [0, 1], 0.3, 0.3),
        ([1, 5], [0, 1], -0.3, 0.3),
        ([2], [2], 0.2, 0.2),
    ):
        sides = torch.tensor([[width, 0], [0, height]], device=device).expand(2, 2, 2)
        patch = torch.cat([sides, rough[:, members].mean(1)[..., None]], 2)
        values = refiner.read(pyramid.crop(index, compose(frames, patch), 32))[:, slots]
        torch.testing.assert_close(points[:, members], transform(patch, values[..., :2]), atol=1e-3, rtol=0)
        torch.testing.assert_close(logits[:, members], values[..., 2], atol=1e-3, rtol=0)


def test_other_points_and_candidates_stay_as_they_are():
    candidates, confidence = torch.rand(1, 6, 3, 2) - 0.5, torch.rand(1, 6, 3)
    pyramid, frames = Pyramid.build([torch.rand(1, 1, 99, 99)]), torch.tensor([[[60.0, 0, 50], [0, 60, 50]]])
    moved, surer = Refiner(NAMES, PARTS)(pyramid, torch.tensor([0]), frames, candidates, confidence)
    changed = [[name != "d", False, False] for name in NAMES]
    assert (moved != candidates).any(3)[0].tolist() == (surer != confidence)[0].tolist() == changed


def test_the_shipped_refiner_finds_the_eyes_from_a_poor_start():
    model, image = Landmarker.pretrained(), read_image(torchface.SAMPLE)
    points = model(image).points
    frames, pyramid = fit_box(points), Pyramid.build([image[None]])
    true = transform(invert(frames), points)
    close, _ = model.refiner.opinions(pyramid, torch.tensor([0]), frames, true + torch.tensor([0.02, -0.02]))
    assert (close - true)[:, 36:48].norm(dim=2).mean() < 0.007


@pytest.mark.parametrize(
    "parts",
    [[Part(0.2, ("a", "b"), ("c",))], [Part(0, ("a",))], [Part(0.2, ("a",)), Part(0.2, ("a",))], [Part(0.2, ())]],
)
def test_bad_parts(parts):
    with pytest.raises(InputError, match="each part needs"):
        Refiner(NAMES, parts)
