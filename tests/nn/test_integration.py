"""Each layer inside other models."""

import copy
import pickle

import pytest
import torch
from torch.utils._pytree import tree_leaves

from torchface.nn import GLVQ, GradientFeatures, HelmertLMedS, MCELoss, ShapeModel

MEAN = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
CASES = {
    "GLVQ": lambda n: (GLVQ(6, 3, 2, groups=2), (torch.randn(n, 6),)),
    "MCELoss": lambda n: (MCELoss(), (torch.rand(n, 3), torch.randint(3, (n,)))),
    "GradientFeatures": lambda n: (GradientFeatures(), (torch.rand(n, 1, 38, 38),)),
    "HelmertLMedS": lambda n: (HelmertLMedS(), (torch.rand(n, 9, 2), torch.rand(n, 9, 2), torch.rand(n, 9) < 0.9)),
    "ShapeModel": lambda n: (
        ShapeModel(MEAN, rounds=1),
        (MEAN[:, None] + 0.1 * torch.randn(n, 9, 2, 2), torch.rand(n, 9, 2)),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_autocast_keeps_float32(case, device):
    layer, inputs = case(4)
    expected = layer(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        found = layer.to(device)(*(part.to(device) for part in inputs))
    tolerance = 0.05 if isinstance(layer, GradientFeatures) else 1e-4
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0, check_device=False)


def test_double_and_meta(case):
    layer, inputs = case(4)
    doubles = [part.double() if part.is_floating_point() else part for part in inputs]
    assert tree_leaves(layer.double()(*doubles))[0].dtype == torch.float64
    assert tree_leaves(layer.to("meta")(*(part.to("meta") for part in doubles)))[0].is_meta


def test_copies(case):
    layer, inputs = case(4)
    loaded = case(4)[0]
    loaded.load_state_dict(layer.state_dict())
    for other in (loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(other(*inputs), layer(*inputs), atol=0, rtol=0)


def test_compile_and_export_with_any_batch(case):
    layer, inputs = case(4)
    batch = torch.export.Dim("batch")
    exported = torch.export.export(layer, inputs, dynamic_shapes=[{0: batch}] * len(inputs)).module()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    inputs = case(7)[1]
    for other in (exported, compiled):
        torch.testing.assert_close(other(*inputs), layer(*inputs))
