"""A block is a convolution and a ReLU, whichever way a device computes it."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from torchface.nn.embedding import Block, as_cells


@given(st.integers(4, 21), st.integers(4, 21), st.sampled_from([2, 4]), st.integers(0, 2))
def test_cells_give_the_strided_convolution(height, width, stride, count):
    grey, weight, padding = torch.randn(count, 1, height, width), torch.randn(3, 1, 2 * stride, 2 * stride), stride // 2
    found = F.conv2d(*as_cells(grey, weight, stride, padding))
    torch.testing.assert_close(found, F.conv2d(grey, weight, None, stride, padding), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 16, 8, 4), (16, 24, 3, 2), (16, 16, 3, 1), (5, 7, 1, 1)])
@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("cast", [None, torch.float16, torch.bfloat16])
def test_a_block_is_a_convolution_and_a_relu(device, shape, learning, cast):
    block, x = Block(*shape).requires_grad_(learning), torch.randn(2, shape[0], 19, 22)
    expected = F.conv2d(x, block.weight, block.bias, block.stride, block.padding).relu()
    with torch.autocast(device.type, cast, enabled=cast is not None):
        found = block.to(device)(x.to(device))
    assert found.dtype == (cast or torch.float32) and found.requires_grad == learning
    torch.testing.assert_close(found.cpu().float(), expected, atol=0.03 if cast else 1e-5, rtol=0)
