import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface.errors import InputError
from torchface.nn.ellipse import EllipseMatcher

Y, X = torch.meshgrid(torch.arange(48.0), torch.arange(96.0), indexing="ij")


def blot(x, y, a, b):
    return ((1 - torch.hypot((X - x) / a, (Y - y) / b)) * b + 0.5).clamp(0, 1)[None, None]


@given(st.floats(20, 70), st.floats(24, 36), st.sampled_from([(6, 3), (10, 5)]))
def test_finds_a_pale_eye_under_a_black_brow(x, y, radii):
    image = 1 - 0.7 * blot(x, y, *radii) - blot(x, y - 13, 20, 1.5)
    found = EllipseMatcher([(6, 3), (10, 5)])(image)
    assert (found.centres[0] - torch.tensor([x, y])).norm() < 0.5
    assert found.radii[0].tolist() == list(radii)


def test_each_box_has_its_own_match(device):
    left, right = blot(20, 20, 8, 4), blot(70, 30, 8, 4)
    images = torch.cat([1 - left - 0.5 * right, 1 - 0.5 * left - right]).to(device)
    boxes = torch.tensor([[0.0, 0, 47, 47], [48, 0, 200, 47]], device=device).expand(2, 2, 4)
    found = EllipseMatcher([(8, 4)]).to(device)(images, boxes)
    assert found.centres.round().tolist() == [[[20, 20], [70, 30]]] * 2
    assert float(found.scores[0, 0] / found.scores[0, 1]) == pytest.approx(2, rel=1e-3)


def test_a_prior_settles_a_tie_and_brightness_does_not():
    image, matcher = 1 - blot(20, 20, 8, 4) - blot(70, 20, 8, 4), EllipseMatcher([(8, 4)])
    assert [matcher(image, prior=way * X[None, None]).centres[0, 0].round() for way in (-1e-4, 1e-4)] == [20, 70]
    torch.testing.assert_close(matcher.scores(image + 3), matcher.scores(image))


def test_the_centre_follows_the_picture_under_autograd():
    x = torch.tensor(40.3, requires_grad=True)
    EllipseMatcher([(8, 4)])(1 - blot(x, 20.1, 8, 4)).centres[0, 0].backward()
    assert 0.5 < x.grad < 1.5


def test_a_flat_image_and_a_box_outside_it_give_no_nan():
    found = EllipseMatcher([(8, 4)])(torch.ones(1, 1, 5, 5).half(), torch.tensor([[50.0, 50, 60, 60]]))
    assert found.centres.tolist() == [[4, 4]]
    assert found.scores.abs() < 1e-5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EllipseMatcher([]), "radii"),
        (lambda: EllipseMatcher([(3, 0)]), "radii"),
        (lambda: EllipseMatcher([(3, 2)], below=2), "below"),
        (lambda: EllipseMatcher([(3, 2)])(torch.ones(8, 8)), "image"),
        (lambda: EllipseMatcher([(3, 2)])(torch.ones(1, 1, 8, 8), torch.ones(4)), "bounds"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
