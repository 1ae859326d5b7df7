import pytest
import torch

import torchface
from torchface import Landmarker, read_image
from torchface.models.clip import Clip
from torchface.models.scout import scout


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_twins_keep_their_own_curved_paths(device, dtype):
    face, times = read_image(torchface.SAMPLE)[:, 40:200, 150:300], torch.arange(16)
    sway = torch.stack([130 * (times / 6).sin(), 40 * (times / 4).cos() - 40], 1).round()
    moves, corners = torch.stack([sway, sway * torch.tensor([0.5, -1])], 1), torch.tensor([[400, 100], [270, 280]])
    frames = torch.full((16, 3, 560, 800), 120, dtype=torch.uint8)
    for frame, places in zip(frames, corners + moves.long(), strict=True):
        for x, y in places:
            frame[:, y : y + 160, x : x + 150] = face
    clip = Clip(Landmarker.pretrained(), (frames if dtype == torch.uint8 else frames / 255).to(device), 7)
    places = torch.cat([corners + torch.tensor([74.0, 79]), torch.tensor([[95.0, 118, 0]] * 2)], 1)
    found = scout(clip, 7 + times[::2], places, torch.zeros(2, 2))
    assert (found - moves[::2]).norm(dim=2).max() < 12


def test_a_tracker_scouts_under_autocast():
    frames = torch.stack([read_image(torchface.SAMPLE).roll(9 * n, 2) for n in range(12)])
    with torch.autocast("cpu", torch.bfloat16):
        tracks = torchface.Tracker()(frames)
    assert tracks.track_id.tolist() == [0] * 12
    torch.testing.assert_close(tracks.points[..., 0].mean(1).diff(), torch.full((11,), 9.0), atol=0.5, rtol=0)
