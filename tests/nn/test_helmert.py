import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import estimate_transform

from torchface import InputError
from torchface.nn import HelmertLMedS, fit_helmert
from torchface.nn.affine import compose, helmert_matrix, invert, transform


def problem(batch, size, wrong, noise=0.0):
    angle, scale = torch.rand(batch) * 6.28, torch.rand(batch) + 0.5
    matrix = helmert_matrix(scale * angle.cos(), scale * angle.sin(), *torch.randn(2, batch) * 50)
    source = torch.rand(batch, size, 2) * 100
    target = transform(matrix, source) + noise * torch.randn(batch, size, 2)
    outliers = torch.rand(batch, size).argsort(1) < wrong
    away = torch.nn.functional.normalize(torch.randn(batch, size, 2), dim=2) * (60 + 200 * torch.rand(batch, size, 1))
    return source, target + away * outliers[..., None], matrix, outliers


def test_least_squares_matches_scikit_image():
    source, target, _, _ = problem(5, 9, 3)
    for matrix, one, other in zip(fit_helmert(source.double(), target.double()), source, target, strict=True):
        expected = estimate_transform("similarity", one.double().numpy(), other.double().numpy()).params[:2]
        np.testing.assert_allclose(matrix, expected, atol=1e-8)


@given(st.integers(5, 100), st.integers(0, 1000))
def test_just_under_half_may_be_wrong(size, seed):
    source, target, matrix, outliers = problem(50, size, (size - 1) // 2)
    fit = HelmertLMedS(generator=torch.Generator().manual_seed(seed))(source, target)
    torch.testing.assert_close(fit.matrix, matrix, atol=5e-3, rtol=0)
    assert torch.equal(fit.inliers, ~outliers)


def test_noise_is_averaged_by_the_refit(device):
    source, target, matrix, outliers = (part.to(device) for part in problem(500, 13, 4, noise=0.5))
    fit = HelmertLMedS().to(device)(source, target)
    assert not (fit.inliers & outliers).any()
    assert (transform(fit.matrix, source) - transform(matrix, source)).norm(dim=2).mean() < 0.4


@pytest.mark.parametrize("size", [8, 13])
def test_all_pairs_match_a_plain_loop(size):
    source, target, _, _ = problem(6, size, 3, noise=1.0)
    fit = HelmertLMedS("all")(source.double(), target.double())
    for row, (x, z) in enumerate(
        zip(*(torch.view_as_complex(p.double()).numpy() for p in (source, target)), strict=True)
    ):
        squares = [
            abs((z[j] - z[i]) / (x[j] - x[i]) * (x - x[i]) + z[i] - z) ** 2
            for i, j in itertools.combinations(range(size), 2)
        ]
        best = min(squares, key=lambda each: np.sort(each)[size // 2])
        scale = 1.4826 * (1 + 5 / (size - 2)) * np.sort(best)[size // 2] ** 0.5
        assert float(fit.scale[row]) == pytest.approx(scale, rel=1e-5)
        assert fit.inliers[row].tolist() == (best <= (2.5 * scale) ** 2).tolist()


@given(st.integers(5, 13))
def test_masked_points_are_as_good_as_absent(count):
    source, target, _, _ = problem(20, 13, 2, noise=1.0)
    mask = torch.rand(20, 13).argsort(1) < count
    lmeds = HelmertLMedS()
    fit = lmeds(source.masked_fill(~mask[..., None], torch.nan), target, mask)
    alone = lmeds(source[mask].view(20, count, 2), target[mask].view(20, count, 2))
    torch.testing.assert_close(fit.matrix, alone.matrix, atol=1e-3, rtol=1e-4)
    assert torch.equal(fit.inliers[mask].view(20, count), alone.inliers)
    assert not fit.inliers[~mask].any()


def test_under_five_points_is_least_squares():
    source, target, _, _ = problem(4, 4, 1)
    fit = HelmertLMedS()(source, target)
    assert fit.inliers.all()
    torch.testing.assert_close(fit.matrix, fit_helmert(source, target))


def test_coincident_and_missing_points_give_no_nan():
    source = torch.full((2, 7, 2), 1234.567, requires_grad=True)
    fit = HelmertLMedS()(source, torch.rand(2, 7, 2), torch.tensor([[True] * 7, [False] * 7]))
    fit.matrix.sum().backward()
    assert source.grad.isfinite().all()
    torch.testing.assert_close(fit.matrix[..., :2], torch.eye(2).expand(2, 2, 2))


def test_gradcheck():
    source, target = (part.double().requires_grad_() for part in problem(2, 8, 2, noise=1.0)[:2])
    assert torch.autograd.gradcheck(lambda *pair: HelmertLMedS()(*pair).matrix, (source, target))


def test_a_row_depends_on_nothing_else():
    source, target, _, _ = problem(9, 13, 4, noise=2.0)
    state = torch.get_rng_state()
    whole, one = HelmertLMedS(4)(source, target), HelmertLMedS(4)(source[5:6], target[5:6])
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(whole.matrix[5:6], one.matrix)
    redrawn = HelmertLMedS(4)(source, target, generator=torch.Generator().manual_seed(1))
    assert not torch.equal(redrawn.scale, whole.scale)


def test_compose_and_invert_match_matrix_algebra():
    one, other = torch.randn(2, 5, 2, 3, dtype=torch.float64)
    bottom = torch.tensor([0.0, 0, 1]).expand(5, 1, 3)
    square = torch.cat([other, bottom], 1)
    torch.testing.assert_close(compose(one, other), one @ square)
    torch.testing.assert_close(invert(other), square.inverse()[:, :2])


def test_bad_arguments():
    points = torch.zeros(2, 6, 2)
    with pytest.raises(InputError, match="target must have shape"):
        HelmertLMedS()(points, points[:, :5])
    with pytest.raises(InputError, match="mask must be bool"):
        HelmertLMedS()(points, points, torch.ones(2, 6))
    with pytest.raises(InputError, match="samples"):
        HelmertLMedS(0)


def test_a_nan_point_is_an_outlier():
    source, target, matrix, _ = problem(13, 13, 0)
    target[torch.arange(13), torch.arange(13)] = torch.nan
    fit = HelmertLMedS()(source, target)
    assert torch.equal(fit.inliers, ~torch.eye(13, dtype=torch.bool))
    torch.testing.assert_close(fit.matrix, matrix, atol=5e-3, rtol=0)
