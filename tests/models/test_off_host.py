"""The path that a GPU takes through whole photos, on a computer without one."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchface
from torchface import Landmarker, read_image
from torchface.errors import on_host

IMAGE = read_image(torchface.SAMPLE)
PHOTOS = [IMAGE[:, :300], IMAGE[:, :300] * 0, IMAGE[:, :230, 90:399].flip(1), IMAGE[1:2, ::3, ::3], IMAGE[:, :1, :5]]


class Waits(TorchDispatchMode):
    """Lists what would make a GPU's host wait. Reading any other value from the meta device raises."""

    def __init__(self):
        super().__init__()
        self.causes = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation is torch.ops.aten.nonzero.default:
            self.causes.append("a count")
            return torch.empty(3, 1, dtype=torch.long, device="meta")
        if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu for leaf in tree_leaves((arguments, options))):
            self.causes.append(f"a copy for {operation}")
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_whole_photos_wait_only_for_the_number_of_faces(name):
    model, photos = Landmarker.pretrained(name).to("meta"), [photo.to("meta") for photo in PHOTOS[:3]]
    with Waits() as waits:
        faces = model(photos)
    assert waits.causes == ["a count"] and faces.points.shape == (3, len(model.names), 2)


@pytest.mark.parametrize("floats", [False, True])
def test_it_finds_what_the_host_s_short_cuts_do(monkeypatch, floats):
    model, photos = Landmarker.pretrained(), [photo / 255 if floats else photo for photo in PHOTOS]
    expected = model(photos)
    for name, module in list(sys.modules.items()):
        if name.startswith("torchface") and vars(module).get("on_host") is on_host:
            monkeypatch.setattr(module, "on_host", lambda tensor: False)
    assert expected.image_index.tolist() == [0, 2, 3]
    torch.testing.assert_close(tree_leaves(model(photos)), tree_leaves(expected), atol=0.01, rtol=0)
