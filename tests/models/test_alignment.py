from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import SimilarityTransform, warp

from torchface.errors import InputError
from torchface.io.images import read_image
from torchface.models.alignment import ARCFACE, align
from torchface.models.results import Faces

PLACES = torch.tensor(list(ARCFACE.values()))


def faces_at(points, index=None):
    count, seen = len(points), torch.ones(points.shape[:2], dtype=torch.bool)
    index = torch.zeros(count).long() if index is None else torch.tensor(index)
    return Faces(
        torch.ones(count, 4), torch.ones(count), torch.zeros(count), index, points, 1.0 * seen, seen, (*ARCFACE,)
    )


def reference(points, rows=slice(None)):
    return SimilarityTransform.from_estimate(points[rows].numpy(), PLACES[rows].numpy()).inverse


@given(st.floats(0.4, 0.9), st.floats(-3.1, 3.1), st.floats(-20, 120))
def test_equals_the_usual_arcface_warp(scale, angle, shift):
    torch.manual_seed(0)
    image = torch.rand(3, 130, 150)
    move = SimilarityTransform(scale=scale, rotation=angle, translation=(shift, 60))
    points = torch.tensor(move((PLACES - 56 + 2 * torch.randn(5, 2)).numpy())).float()
    aligned = align(image, faces_at(points[None]))
    np.testing.assert_allclose(aligned.matrix[0], reference(points).params[:2], atol=2e-3)
    expected = warp(image.permute(1, 2, 0).numpy(), reference(points), output_shape=(112, 112), order=1, clip=False)
    np.testing.assert_allclose(aligned.crops[0].permute(1, 2, 0), expected, atol=5e-3)
    torch.testing.assert_close(aligned.to_image(aligned.to_crop(points[None]))[0], points, atol=1e-3, rtol=0)


def test_uint8_pixels_are_copied_exactly(sample_path, device):
    image = read_image(sample_path).to(device)
    crops = align(image, faces_at(PLACES[None] + torch.tensor([170, 60])).to(device)).crops
    assert torch.equal(crops[0], image[:, 60:172, 170:282])


@pytest.mark.parametrize("scale", [2.0, 2.3, 2.7, 5.5, 9.0])
def test_shrinking_does_not_alias(scale):
    stripes = (torch.arange(1100) % 2).float().expand(1, 1100, 1100)
    crops = align(stripes, faces_at((PLACES[None] + 5) * scale + 0.5)).crops
    assert (crops - 0.5).abs().max() < 0.1


@pytest.mark.parametrize(("rows", "by", "marked"), [([2], 8, True), ([3, 4], 10, True), ([0], 70, False)])
def test_outliers_do_not_bend_the_fit(rows, by, marked):
    faces = faces_at(PLACES[None] + 0.5 * torch.randn(5, 2))
    expected = reference(faces.points[0], [row for row in range(5) if row not in rows]).params[:2]
    faces.points[0, rows] += by
    faces.inliers[0, rows] = not marked
    np.testing.assert_allclose(align(torch.zeros(1, 9, 9), faces).matrix[0], expected, atol=1e-3)


def test_a_turned_nose_and_supplied_eyes_still_count():
    faces = faces_at(PLACES[None].clone())
    faces.points[0, 2, 0] += 15
    faces.inliers[0, :2] = False
    np.testing.assert_allclose(
        align(torch.zeros(1, 9, 9), faces).matrix[0], reference(faces.points[0]).params[:2], atol=1e-3
    )


def test_mixed_images_in_any_order_equal_single_calls(device):
    shapes = [(3, 1500, 1500), (1, 90, 120), (3, 200, 100)]
    images = [torch.randint(256, shape, dtype=torch.uint8, device=device) for shape in shapes]
    faces = faces_at(PLACES * torch.tensor([1.3, 0.7, 4.0, 1.0])[:, None, None], [2, 1, 0, 2]).to(device)
    crops = align(images, faces, (40, 32)).crops
    assert crops.shape == (4, 3, 40, 32)
    for row, number in enumerate(faces.image_index):
        alone = align(images[number], replace(faces[row], image_index=faces.image_index[2:3]), (40, 32)).crops
        assert torch.equal(crops[row], alone[0].expand(3, -1, -1))
    assert align(images, faces[:0]).crops.shape == (0, 3, 112, 112)


def test_own_template_edges_and_range():
    faces, template = faces_at(PLACES[None] - 45), {"right_pupil": (20, 30), "left_pupil": (44, 30)}
    grey = torch.full((1, 50, 50), 0.5)
    aligned = align(grey, faces, 64, template=template, value_range=(-1, 1))
    torch.testing.assert_close(aligned.to_crop(faces.points)[0, :2], torch.tensor([[20.0, 30], [44, 30]]))
    assert (aligned.crops[0, 0, 0, 0], aligned.crops[0, 0, 40, 40]) == (-1, 0.5)
    assert (align(grey, faces, template=PLACES, repeat_edge=True).crops == 0.5).all()


def test_gradients_reach_the_image_and_the_points():
    image = torch.rand(1, 12, 12, dtype=torch.float64, requires_grad=True)
    points = (PLACES[None].double() / 30 + 3.137).requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: align(a, faces_at(b), 4).crops, (image, points), fast_mode=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 0}, "size"),
        ({"template": {"chin": (1, 2), "left_pupil": (3, 4)}}, "no point named chin"),
        ({"template": {"nose_tip": (1, 2), "left_pupil": (1, 2)}}, "apart"),
        ({"template": {"nose_tip": "here"}}, "an x and a y"),
        ({"template": torch.rand(4, 2)}, "4 points"),
        ({"faces": faces_at(PLACES[None], [1])}, "image_index"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        align(**{"images": torch.zeros(3, 9, 9), "faces": faces_at(PLACES[None])} | options)
