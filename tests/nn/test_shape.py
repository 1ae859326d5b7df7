import itertools

import pytest
import torch

from torchface import InputError
from torchface.nn import ShapeModel
from torchface.nn.affine import helmert_matrix, invert, transform

MEAN = torch.cartesian_prod(torch.arange(4.0), torch.arange(3.0)) / 3
BEND = torch.stack([torch.zeros(12), (MEAN[:, 0] - 0.5).square()], 1)


def posed(count, bend=0.0, degrees=180):
    angle = (torch.rand(count) * 2 - 1) * degrees / 57.3
    matrix = helmert_matrix(100 * angle.cos(), 100 * angle.sin(), *torch.randn(2, count) * 100)
    return transform(matrix, MEAN + bend * torch.randn(count, 1, 1).clamp(-1.5, 1.5) * BEND)


def with_decoys(truth, fooled):
    """Three candidates a point; the most confident is wrong for the first `fooled` points of a shuffle."""
    away = torch.nn.functional.normalize(torch.randn(*truth.shape[:2], 3, 2), dim=3) * (
        40 + 40 * torch.rand(*truth.shape[:2], 3, 1)
    )
    away[:, :, 1] = 0
    wrong = torch.rand(truth.shape[:2]).argsort(1) < fooled
    confidence = torch.tensor([0.5, 0.7, 0.4]).repeat(*truth.shape[:2], 1)
    confidence[..., 0][wrong] = 0.9
    return truth[:, :, None] + away, confidence, wrong


def test_a_confident_wrong_candidate_is_swapped(device):
    truth = posed(40)
    candidates, confidence, _ = with_decoys(truth, 5)
    fit = ShapeModel(MEAN).to(device)(candidates.to(device), confidence.to(device))
    assert fit.inliers.all()
    torch.testing.assert_close(fit.points.cpu(), truth)
    assert (fit.confidence == 0.7).all()


def test_a_point_with_no_fitting_candidate_is_supplied():
    truth = posed(40)
    candidates, confidence, wrong = with_decoys(truth, 4)
    confidence[..., 1][wrong] = -1
    candidates[:, :, 1][wrong] = torch.nan
    fit = ShapeModel(MEAN)(candidates, confidence)
    assert torch.equal(fit.inliers, ~wrong)
    assert (fit.confidence[wrong] == 0).all()
    torch.testing.assert_close(fit.points, truth, atol=1e-2, rtol=0)


def test_no_single_swap_raises_f():
    model = ShapeModel(MEAN, tolerance=0.5, rounds=6)
    candidates, confidence = posed(10)[:, :, None] + 3 * torch.randn(10, 12, 4, 2), torch.rand(10, 12, 4)
    fit = model(candidates, confidence)
    local = transform(invert(fit.matrix), candidates.flatten(1, 2)).view_as(candidates)
    for row, point in itertools.product(range(10), range(12)):
        terms = [
            confidence[row, point, m] + 2 * torch.sigmoid(-(local[row, point, m] - model.mean[point]).norm() / 0.05)
            for m in range(4)
        ]
        chosen = (candidates[row, point] == fit.points[row, point]).all(1).nonzero().item()
        assert terms[chosen] > max(terms) - 0.06  # the weighted fit differs a little from `matrix`


def test_modes_keep_a_bent_shape_whole():
    shapes = posed(300, bend=0.8, degrees=10)
    shapes[:150, 3] = shapes[150:, 7] = torch.nan  # no shape has every point
    model = ShapeModel(12, modes=2, tolerance=0.05, reach=0.3)
    model.fit(shapes)
    truth = posed(60, bend=0.8)
    candidates, confidence = truth[:, :, None].clone(), torch.ones(60, 12, 1)
    assert not ShapeModel(MEAN, tolerance=0.05)(candidates, confidence).inliers.all()
    candidates[:, 4] += 60
    fit = model(candidates, confidence)
    assert torch.equal(fit.inliers, (torch.arange(12) != 4).expand(60, -1))
    assert (fit.points - truth).norm(dim=2).max() < 1.5


def test_an_unconfident_point_is_supplied():
    truth = posed(3)
    candidates, confidence = truth[:, :, None].clone(), torch.ones(3, 12, 1)
    candidates[:, 0] += 4
    confidence[:, 0] = 1e-4
    fit = ShapeModel(MEAN, min_confidence=0.2)(candidates, confidence)
    assert fit.inliers.sum(1).tolist() == [11] * 3
    torch.testing.assert_close(fit.points, truth, atol=0.1, rtol=0)


def test_unsure_points_that_alone_show_a_bend_are_followed():
    """As the far side of the jaw does on a turned head."""
    side = MEAN[:, 0] > 0.9
    squeeze = torch.stack([-0.4 * side, torch.zeros(12)], 1)
    model = ShapeModel(12, modes=1, tolerance=0.05, reach=0.6, min_confidence=0.5, rounds=1)
    model.fit(MEAN + torch.linspace(-1, 1, 50)[:, None, None] * squeeze)
    truth = 100 * (MEAN + squeeze)[None]
    fit = model(truth[:, :, None], torch.where(side, 0.3, 0.9)[None, :, None])
    assert torch.equal(fit.inliers[0], ~side)
    torch.testing.assert_close(fit.points, truth, atol=1, rtol=0)


def test_gradcheck():
    candidates, confidence, wrong = with_decoys(posed(2) + torch.randn(2, 12, 2), 2)
    confidence[..., 1][wrong] = -1
    model, confidence = ShapeModel(MEAN, rounds=1).double(), confidence.double()
    assert torch.autograd.gradcheck(lambda c: model(c, confidence).points, candidates.double().requires_grad_())


def test_bad_arguments():
    with pytest.raises(InputError, match="candidates must have shape"):
        ShapeModel(MEAN)(torch.zeros(1, 11, 2, 2), torch.zeros(1, 11, 2))
    shapes = posed(5)
    shapes[:, 2] = torch.nan
    with pytest.raises(InputError, match="point 2"):
        ShapeModel(12).fit(shapes)
