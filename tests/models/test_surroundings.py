import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchface.models.surroundings import Surroundings
from torchface.nn.affine import helmert_matrix
from torchface.nn.pyramid import Pyramid


@settings(max_examples=60)
@given(st.integers(0, 2**31), st.sampled_from([8, 30, 120, 300, 900]))
def test_crops_are_those_of_the_whole_pyramid(seed, side):
    torch.manual_seed(seed)
    sizes = torch.randint(100, 1400, (3, 2))
    batches = [torch.randint(256, (1, 1, height, width), dtype=torch.uint8) for width, height in sizes.tolist()]
    near, whole, index = Surroundings(batches), Pyramid.build(batches), torch.randint(3, (3,))
    centres = (torch.rand(3, 2) * 1.4 - 0.2) * sizes[index]
    for size in (16, 32, 8):  # later crops may reuse the windows, or leave them
        length, turn = side * (0.5 + torch.rand(3)), 7 * torch.rand(3)
        matrix = helmert_matrix(length * turn.cos(), length * turn.sin(), *(centres + 20 * torch.randn(3, 2)).T)
        torch.testing.assert_close(near.crop(index, matrix, size), whole.crop(index, matrix, size), atol=1e-3, rtol=0)


def test_a_small_face_costs_a_small_pyramid_and_gradients_reach_the_photo():
    photo = torch.rand(1, 1, 1500, 2000, requires_grad=True)
    index, matrix = torch.tensor([0]), torch.tensor([[[90.0, 0, 1700], [0, 90, 20]]])
    near = Surroundings([photo])
    slopes = [torch.autograd.grad(each.crop(index, matrix, 32).sum(), photo) for each in (near, Pyramid.build([photo]))]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=0)
    assert len(near.pyramid.pixels) < 100_000


def test_no_crop_reads_no_pixel_and_still_has_a_gradient():
    near = Surroundings([torch.rand(1, 1, 900, 900, requires_grad=True)])
    crops = near.crop(torch.zeros(0, dtype=torch.long), torch.zeros(0, 2, 3), 8)
    assert crops.shape == (0, 1, 8, 8) and crops.requires_grad and near.pyramid is None
