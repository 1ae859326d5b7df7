"""The contour layers, and the localizer, inside other models."""

import copy
import pickle

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from torchface import SAMPLE, read_image
from torchface.models.contours import ContourLocalizer
from torchface.models.contours.outlines import MEAN_FACE
from torchface.models.results import Faces
from torchface.nn.ellipse import EllipseMatcher
from torchface.nn.pcnn import PCNN
from torchface.nn.snake import Snake
from torchface.points import ALL_70


def portraits(count):
    image = read_image(SAMPLE)
    return torch.stack([image[:, 10:230, 110 + shift : 340 + shift] for shift in range(count)]) / 255


def faces(count):
    points, ones = (torch.tensor(MEAN_FACE) * 43 + torch.tensor([114, 92])).repeat(count, 1, 1), torch.ones(count, 70)
    return Faces(
        torch.zeros(count, 4),
        torch.ones(count),
        torch.zeros(count),
        torch.arange(count),
        points,
        ones,
        ones > 0,
        ALL_70,
    )


class Steps(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, first, second=None):
        return self.layer(first, steps=3) if second is None else self.layer(first, second, steps=3)


LAYERS = {
    "PCNN": lambda n: (Steps(PCNN(learnable=True)), (torch.rand(n, 1, 9, 9),)),
    "Snake": lambda n: (Steps(Snake(balloon=0.01, learnable=True)), (torch.rand(n, 1, 9, 9), 8 * torch.rand(n, 5, 2))),
    "long Snake": lambda n: (Steps(Snake(learnable=True)), (torch.rand(n, 1, 9, 9), 8 * torch.rand(n, 128, 2))),
    "EllipseMatcher": lambda n: (EllipseMatcher([(2, 1)]), (torch.rand(n, 1, 9, 9),)),
}
CASES = {
    **LAYERS,
    "portrait": lambda n: (ContourLocalizer(), (portraits(n),)),
    "guided": lambda n: (ContourLocalizer(), (portraits(n), faces(n))),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def same(found, expected, atol=0.0):
    torch.testing.assert_close(tree_leaves(found), tree_leaves(expected), atol=atol, rtol=0, check_device=False)


def test_autocast_changes_nothing(case, device):
    layer, inputs = case(2)
    layer, inputs = layer.to(device), [part.to(device) for part in inputs]
    expected = layer(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        same(layer(*inputs), expected, atol=1e-4 if device.type == "cuda" else 0)  # a GPU's sums come in any order


def test_double_and_meta(case):
    layer, inputs = case(2)
    doubles = tree_map(lambda part: part.double() if part.is_floating_point() else part, inputs)
    assert tree_leaves(layer.double()(*doubles))[0].dtype == torch.float64
    assert tree_leaves(layer.to("meta")(*(part.to("meta") for part in doubles)))[0].is_meta


def test_copies(case):
    layer, inputs = case(1)
    loaded, expected = case(1)[0], layer(*inputs)
    loaded.load_state_dict(layer.state_dict())
    for other in (loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        same(other(*inputs), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_layers_compile_and_export_with_any_batch(name):
    layer, inputs = LAYERS[name](4)
    batch = torch.export.Dim("batch")
    exported = torch.export.export(layer, inputs, dynamic_shapes=[{0: batch}] * len(inputs)).module()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    inputs = LAYERS[name](7)[1]
    for other in (exported, compiled):
        same(other(*inputs), layer(*inputs), 1e-5)


@pytest.mark.parametrize("name", ["portrait", "guided"])
def test_the_localizer_is_one_graph(name):
    """Steps only repeat what `Snake` is tested for above, and tracing a hundred of them is slow."""
    localizer, inputs = ContourLocalizer(snakes=False), CASES[name](2)[1]
    same(torch.compile(localizer, fullgraph=True, backend="eager")(*inputs), localizer(*inputs), 1e-3)
