import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchface
from torchface import Landmarker, read_image
from torchface.models.clip import Clip
from torchface.models.foreshortening import foreshortened
from torchface.models.glance import box_frames
from torchface.nn.pyramid import Pyramid
from torchface.points import EYE_CORNERS

NAMES = (*EYE_CORNERS, "brow", "chin")


def face(eyes):
    """Its eye distance is `2 * eyes`, and its squared distances from the centre add up to 36."""
    tall = (18 - 2 * eyes**2) ** 0.5
    return torch.tensor([[-eyes, 0], [-eyes, 0], [eyes, 0], [eyes, 0], [0, -tall], [0, tall]])


@pytest.mark.parametrize(("eyes", "expected"), [(1.0, 0.5), (2.0, 0.8), (2.5, 0.8)])
def test_half_the_eye_distance_leaves_a_quarter_of_the_odds(eyes, expected):
    points = 30 * face(eyes).flip(1)[None] + 500
    result = foreshortened(torch.full((1, 6), 0.8), points, face(2.0), NAMES)
    torch.testing.assert_close(result, torch.full((1, 6), expected))


@given(st.floats(0, 1), st.floats(0, 2.9))
def test_it_never_rises_and_can_be_undone(sure, eyes):
    confidence, shapes = torch.full((1, 6), sure), (face(eyes)[None], face(2.0), NAMES)
    lower = foreshortened(confidence, *shapes)
    assert 0 <= lower.min() <= lower.max() <= sure + 1e-6
    torch.testing.assert_close(foreshortened(lower, *shapes, -1), confidence, atol=1e-4, rtol=0)


def test_points_without_eyes_keep_their_confidence():
    confidence = torch.rand(1, 6)
    assert torch.equal(foreshortened(confidence, face(1.0)[None], face(2.0), "abcdef"), confidence)


def test_a_narrow_face_is_less_sure_but_as_strong_to_a_tracker():
    model, image = Landmarker.pretrained(), read_image(torchface.SAMPLE)
    model.shape.mean[:, 0] *= 1.5  # beside which the sample's face is narrow
    boxes = torch.tensor([[177.0, 60.0, 272.0, 178.0]])
    faces = model(image, boxes)
    seen = model.locate(Pyramid.build([image[None]]), faces.image_index, box_frames(boxes, torch.zeros(1)))[2]
    assert faces.confidence.mean() < seen.mean() - 0.003
    torch.testing.assert_close(Clip(model, image, 0).strength(faces), seen.mean(1))
