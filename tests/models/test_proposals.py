import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface.models.proposals import EMPTY, in_photo, scales, suppress
from torchface.nn.pyramid import Pyramid


@given(st.integers(150, 900), st.integers(150, 900), st.sampled_from([None, 13, 20, 27, 31, 50, 80, 111]))
def test_a_place_on_a_canvas_maps_to_the_place_that_it_shows(height, width, min_face):
    places = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")) / 1000
    pyramid = Pyramid.build([places[:, None]])
    for scale in scales((height, width), min_face):
        shown = torch.cat([*pyramid.shrink(0, scale.pitch, scale.filled, torch.float32)])[:, 0] * 1000
        row, column = (side - 3 for side in scale.filled)
        found = in_photo(torch.tensor([[[1, column + 0.5, row + 0.5, 1, 1, 1, 0]]]), scale, (height, width))[0, 0]
        torch.testing.assert_close(found[1:3], shown[:, row, column], atol=0.01, rtol=0)
        torch.testing.assert_close(found[3:5], shown[:, row, column] - shown[:, row - 1, column - 1], atol=0.01, rtol=0)


@given(st.integers(1, 30), st.floats(0, 1))
def test_suppression_against_a_loop(count, share):
    rows = torch.rand(2, count, 7) * torch.tensor([1, 60, 60, 50, 50, 1, 1])
    rows[..., 0].masked_fill_(torch.rand(2, count) < share, EMPTY)
    for before, after in zip(rows.tolist(), suppress(rows), strict=True):
        kept = [
            logit
            for logit, x, y, *_ in before
            if logit > EMPTY
            and not any(b > logit and (x - u) ** 2 + (y - v) ** 2 < 0.45**2 * w * h for b, u, v, w, h, *_ in before)
        ]
        assert after[after[:, 0] > EMPTY, 0].tolist() == sorted(kept, reverse=True)
