import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from torchface.nn.affine import helmert_matrix, transform
from torchface.nn.pyramid import Pyramid


def frame(size, x, y, turn=0.0):
    size, x, y, turn = (torch.tensor([float(value)]) for value in (size, x, y, turn))
    return helmert_matrix(size * turn.cos(), size * turn.sin(), x, y)


def centres(matrix, size):
    ticks = (torch.arange(size) + 0.5) / size - 0.5
    return transform(matrix, torch.cartesian_prod(ticks, ticks).flip(1)[None]).view(1, size, size, 2)


@given(st.integers(2, 300), st.integers(2, 300), st.floats(-3, 3))
def test_a_close_crop_matches_grid_sample(height, width, turn):
    images = [torch.rand(2, 1, 9, 400), torch.rand(2, 1, height, width)]
    matrix = frame(20, width - 3, 4, turn)
    grid = centres(matrix, 16) / torch.tensor([width - 1, height - 1]) * 2 - 1
    expected = F.grid_sample(images[1][1:], grid, padding_mode="border", align_corners=True)
    torch.testing.assert_close(Pyramid.build(images).crop(torch.tensor([3]), matrix, 16), expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("size", [10, 33, 70, 150, 300, 600])
def test_every_level_keeps_pixel_centres(device, size):
    ramp = (torch.arange(1101.0) + 2 * torch.arange(1003.0)[:, None]) / 4000
    matrix = frame(size, 540.3, 500.8, 0.3)
    crop = Pyramid.build([ramp[None, None].to(device)]).crop(torch.tensor([0], device=device), matrix.to(device), 8)
    torch.testing.assert_close(crop[:, 0].cpu(), centres(matrix, 8) @ torch.tensor([1.0, 2.0]) / 4000)


@given(st.integers(1, 600), st.integers(1, 600), st.sampled_from([1, 2, 4, 16, 128]), st.floats(0.7, 4))
def test_shrinking_is_resizing_the_means_of_blocks(height, width, pitch, factor):
    images = torch.rand(2, 1, height, width)
    rows, columns = max(height // pitch, 1), max(width // pitch, 1)
    size = max(int(rows * factor), 1), max(int(columns * factor), 1)
    small = torch.cat([*Pyramid.build([torch.rand(1, 1, 9, 9), images]).shrink(1, pitch, size, torch.float32)])
    blocks = F.avg_pool2d(F.pad(images, (0, pitch, 0, pitch), mode="replicate"), pitch)[..., :rows, :columns]
    torch.testing.assert_close(small, F.interpolate(blocks, size, mode="bilinear"), atol=1e-4, rtol=0)


def test_fine_stripes_do_not_alias():
    stripes = (torch.arange(1200) % 3 == 0).to(torch.uint8).mul(255).expand(1, 3, 1200, 1200)
    crop = Pyramid.build([stripes]).crop(torch.tensor([0]), frame(1000, 600, 600), 64)
    assert (crop - 1 / 3).abs().max() < 0.05


@pytest.mark.parametrize("shape", [(9, 3, 301, 259), (2, 1, 256, 384), (1, 3, 2, 2), (1, 1, 1, 70), (0, 3, 4, 4)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_integers_stay_integers_and_agree_with_floats(device, shape, layout):
    images = torch.randint(256, shape, dtype=torch.uint8, device=device).contiguous(memory_format=layout)
    images[..., :40, :40] = 255
    whole, floats = Pyramid.build([images]), Pyramid.build([images / 255])
    assert whole.pixels.dtype == torch.int16
    torch.testing.assert_close(whole.pixels / whole.white, floats.pixels / floats.white, atol=1e-3, rtol=0)


def test_gradcheck():
    image = torch.rand(1, 3, 6, 7, dtype=torch.float64, requires_grad=True)
    matrix = frame(5.1, 3.07, 2.61, 0.4).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: Pyramid.build([a]).crop(torch.tensor([0]), b, 3), (image, matrix))
