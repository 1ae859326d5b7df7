"""A turned face's labels must move with its pixels."""

from importlib import import_module
from pathlib import Path

import pytest
import torch

from torchface.models.contours.outlines import MEAN_FACE
from torchface.models.pose import HEAD, yaw_and_pitch
from torchface.points import ALL_70, indices


@pytest.fixture
def turning(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "training")
    return import_module("turning")


@pytest.mark.parametrize(("more", "nod"), [(0, 0), (30, 0), (20, 15), (20, -15)])
@pytest.mark.parametrize("name", ["nose_tip", "right_eye_outer", "right_mouth_corner"])
def test_a_spot_follows_its_label(turning, name, more, nod):
    points, rows = (torch.tensor(MEAN_FACE) - torch.tensor([0, 0.7])) / 2.3, indices(ALL_70, list(HEAD))
    head = torch.tensor(list(HEAD.values())) * turning.MILLIMETRE
    solid = torch.stack([points[:, 0], head[torch.cdist(points, points[rows]).argmin(1), 2]], 1)
    line = ((torch.arange(turning.SIDE) + 0.5) / turning.SIDE - 0.5) * turning.MARGIN
    grid, row = torch.stack(torch.meshgrid(line, line, indexing="xy"), 2), ALL_70.index(name)
    picture = (-(grid - points[row]).square().sum(2) / 2e-4).exp()
    pixels, moved = turning.turn(picture, points, solid, *torch.tensor([0.0, more, nod]).deg2rad())
    assert (grid.flatten(0, 1)[pixels.argmax()] - moved[row]).norm() < 1.5 * turning.MARGIN / turning.SIDE
    yaw, pitch = yaw_and_pitch(torch.stack([points, moved]), ALL_70)
    assert [float(yaw.diff()), float(pitch.diff())] == pytest.approx([more, -nod], abs=4)
