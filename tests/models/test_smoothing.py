import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface.models.smoothing import REACH, smooth

TIME = torch.arange(40)
SHAPE = torch.rand(20, 2, generator=torch.Generator().manual_seed(1)) * 100


def steadied(points, track=0 * TIME, frame=TIME, first=0):
    size = torch.full((len(points),), 100.0)
    return smooth(points, *(part.to(points.device) for part in (size, track, frame)), first)


@given(st.floats(-10, 10), st.floats(-0.5, 0.5))
def test_steady_acceleration_has_no_lag(speed, acceleration):
    points = SHAPE + (speed * TIME + acceleration * TIME**2 / 2)[:, None, None]
    torch.testing.assert_close(steadied(points), points, atol=5e-3, rtol=0)


def test_noise_falls_on_a_moving_face(device):
    truth = (SHAPE + 30 * (TIME / 15).sin()[:, None, None]).to(device)
    noise = (0.2 * torch.randn(40, 20, 2) + 0.1 * torch.randn(40, 1, 2)).to(device)
    assert (steadied(truth + noise) - truth).diff(dim=0).std() < 0.3 * noise.diff(dim=0).std()


def test_a_blink_and_a_jolt_are_kept():
    points = SHAPE.repeat(40, 1, 1)
    points[10, 0, 1] += 5
    points[25:] += 10
    assert (steadied(points) - points).abs().max() < 0.5


def test_tracks_do_not_mix_and_earlier_rows_are_drawn_on():
    one, other = SHAPE + 0.2 * torch.randn(40, 20, 2), SHAPE + 0.3
    both = torch.stack([one, other.expand_as(one)], 1).flatten(0, 1)
    torch.testing.assert_close(steadied(both, torch.arange(80) % 2, TIME.repeat_interleave(2))[::2], steadied(one))
    torch.testing.assert_close(steadied(one[20:], 0 * TIME[20:], TIME[20:], REACH), steadied(one)[20 + REACH :])
    torch.testing.assert_close(steadied(one[:1], TIME[:1], TIME[:1]), one[:1])
