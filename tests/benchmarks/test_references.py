"""What the benchmarks take as the truth must be right, or their figures mean nothing."""

from importlib import import_module
from pathlib import Path

import pytest
import torch
from scipy.spatial.transform import Rotation

from torchface.io.labels import Photo


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module


@pytest.fixture
def scene(load):
    """A blob at the chin's label."""
    points = torch.rand(1, 70, 2) * 60 + 40
    points[0, 8] = torch.tensor([81.3, 92.6])
    points[0, 36:42], points[0, 42:48] = torch.tensor([55.0, 60.0]), torch.tensor([85.0, 60.0])
    x, y = ((torch.arange(side) - middle) ** 2 for side, middle in zip((150, 130), points[0, 8], strict=True))
    image = (255 * (-(x + y[:, None]) / 18).exp()).round().byte().expand(3, -1, -1)
    photo = Photo(Path(), torch.tensor([[40.0, 40, 100, 100]]), points, torch.tensor([False]), ((),))
    return load("scenes").Scene(image, photo)


def test_labels_follow_pixels(load, scene):
    scenes = load("scenes")
    shifted = scenes.moved(scene, torch.tensor([70.25, 60.5]), (160, 140), -20, 1.2)
    changed = [shifted, scenes.rolled(scene, 105), scenes.resized(scene, 37), scenes.cut(scene, "left", 0.25)]
    for image, photo in [*changed, scenes.touching(scene, scene)]:
        ink = image[0].float()
        centre = torch.stack([ink.sum(dim) @ torch.arange(ink.shape[1 - dim]).float() for dim in (0, 1)]) / ink.sum()
        torch.testing.assert_close(centre, photo.points[:, 8].mean(0), atol=0.06, rtol=0)


def test_the_points_marked_as_covered_are_those_under_the_patch(load, scene):
    white = torch.full((3, 50, 50), 255, dtype=torch.uint8)
    (image, photo), hidden = load("scenes").covered(scene._replace(image=scene.image * 0), "left_eye", white, False, 0)
    x, y = photo.points[0].round().long().T
    assert hidden[42:48].all() and not hidden[36:42].any()
    assert (image[0, y, x][hidden] > 0).all() and (image[0, y, x][~hidden] < 255).all()


def test_only_a_sections_own_lines_are_rewritten(load, tmp_path):
    (page := tmp_path / "page.md").write_text("a\n<!-- x -->\nold\n<!-- /x -->\nb\n")
    load("report").rewrite(page, "x", r"new \1")
    assert page.read_text() == "a\n<!-- x -->\nnew \\1\n<!-- /x -->\nb\n"
    with pytest.raises(SystemExit):
        load("report").rewrite(page, "y", "new")


def test_the_angles_between_cameras_come_from_the_points_alone(load):
    solid = torch.randn(11, 3, generator=torch.Generator().manual_seed(0)).numpy()
    turns = Rotation.from_euler("ZYX", [[0, 0, 0], [5, 12, 0], [-9, 30, 0], [0, 0, 17], [20, 0, -8]], degrees=True)
    views = torch.stack([torch.tensor(turn.apply(solid)[:, :2] * (2 + n) + 7 * n) for n, turn in enumerate(turns)])
    sight = load("accuracy_pose").lines_of_sight(views)
    assert (sight[1:] @ sight[0]).acos().rad2deg().tolist() == pytest.approx([12, 30, 17, 8], abs=1e-3)
