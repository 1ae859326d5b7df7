"""The landmarker and its loss as parts of a larger model."""

import copy
import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader

import torchface
from torchface import InputError, Landmarker, LandmarkLoss, read_image

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
IMAGES = torch.stack([read_image(torchface.SAMPLE)[:, :256, 96:352].roll(n, 2) for n in range(5)]) / 255
BOXES = torch.tensor([81.0, 60.0, 176.0, 178.0]).repeat(5, 1)


@pytest.fixture(params=["default", "large", "paper"])
def model(request):
    return Landmarker.pretrained(request.param)


def test_optimising_a_warp_undoes_a_shift_and_a_roll():
    target, loss = IMAGES[:1], LandmarkLoss()
    pose = torch.tensor([0.1 * 95 / 128, 0.1 * 118 / 128, 15 / 57.3], requires_grad=True)
    optimiser = torch.optim.Adam([pose], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 60)
    for _ in range(60):
        x, y, angle = pose
        matrix = torch.stack([angle.cos(), -angle.sin(), x, angle.sin(), angle.cos(), y]).view(1, 2, 3)
        moved = F.grid_sample(target, F.affine_grid(matrix, target.shape, False), align_corners=False)
        optimiser.zero_grad()
        loss(moved, target, BOXES[:1]).backward()
        optimiser.step()
        schedule.step()
    assert pose.detach()[:2].norm() * 128 + pose.detach()[2].abs() * 75 < 1  # pixels, at the box's corner


def test_the_loss_is_in_eye_distances(device):
    target, loss = IMAGES[:1].to(device), LandmarkLoss(value_range=(-1, 1)).to(device)
    assert float(loss(target.roll(8, 3) * 2 - 1, target * 2 - 1)) == pytest.approx(8 / 43, rel=0.1)
    assert loss(target, target) == loss(target, target, BOXES[:1]) == 0
    generated = target.clone().requires_grad_()
    faceless = loss(generated, torch.zeros_like(target))
    faceless.backward()
    assert faceless == 0 and not generated.grad.any()
    with pytest.raises(InputError, match="generated"):
        loss(target[..., :100], target)


def test_the_gradient_matches_a_finite_difference(model):
    model, image = model.double(), IMAGES[:1].double().requires_grad_()
    direction, weights = torch.randn_like(image), torch.randn(len(model.names), 2, dtype=torch.float64)

    def measure(image):
        return (model(image, BOXES[:1]).points * weights).sum()

    (gradient,) = torch.autograd.grad(measure(image), image)
    with torch.no_grad():
        slope = (measure(image + 1e-8 * direction) - measure(image - 1e-8 * direction)) / 2e-8
    assert float((gradient * direction).sum()) == pytest.approx(float(slope), rel=1e-3)


def test_train_mode_changes_nothing(model):
    expected, before = model(IMAGES, BOXES).points, copy.deepcopy(model.state_dict())
    torch.nn.Sequential(model).train()
    assert torch.equal(model(IMAGES, BOXES).points, expected)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_half_weights(model, device, dtype):
    expected = model(IMAGES[:2])
    with torch.autocast(device.type, dtype):
        faces = model.to(device)(IMAGES[:2].to(device))
    for found in (faces, model.to(dtype)(IMAGES[:2].to(device, dtype))):
        assert found.points.dtype == found.boxes.dtype == found.confidence.dtype == torch.float32
        assert (found.points.cpu() - expected.points).norm(dim=2).mean() < 0.3


def test_results_are_pytrees(model):
    faces = tree_map(lambda tensor: tensor[:2], model(IMAGES, BOXES))
    assert len(faces) == 2 and faces.names == model.names


def test_a_copy_works_in_a_spawned_worker():
    model = Landmarker.pretrained()
    loader = DataLoader(
        IMAGES[:1], None, num_workers=1, collate_fn=copy.deepcopy(model), multiprocessing_context="spawn"
    )
    torch.testing.assert_close(next(iter(loader)).points, model(IMAGES[0]).points)


def test_given_boxes_read_no_value(model):
    assert model.to("meta")(IMAGES.to("meta"), BOXES.to("meta"), maps=True).points.shape == (5, len(model.names), 2)


@pytest.mark.parametrize("name", ["default", "large"])
def test_compile_and_export_with_any_batch(name):
    model, batch = Landmarker.pretrained(name), torch.export.Dim("batch", max=4096)
    exported = torch.export.export(model, (IMAGES[:2], BOXES[:2]), dynamic_shapes=[{0: batch}] * 2).module()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    images, boxes = IMAGES[:3].clone(), BOXES[:3].clone()  # torch has another convolution for under 16 patches
    torch._dynamo.mark_dynamic(images, 0)
    torch._dynamo.mark_dynamic(boxes, 0)
    compiled(images, boxes)
    with torch.compiler.set_stance("fail_on_recompile"):
        for other in (exported, compiled):
            torch.testing.assert_close(other(IMAGES, BOXES).points, model(IMAGES, BOXES).points, atol=1e-3, rtol=0)


@needs_cuda
def test_cuda_agrees_with_the_cpu(model):
    expected = model(IMAGES).points
    assert (model.cuda()(IMAGES.cuda()).points.cpu() - expected).norm(dim=2).max() < 0.05


@needs_cuda
@pytest.mark.parametrize(("given", "count"), [(True, 0), (False, 1)])
def test_synchronisations(model, given, count):
    model, images, boxes = model.cuda(), [*IMAGES.cuda(), IMAGES[0, :, 9:].cuda()], BOXES[[0] * 6].cuda()
    model(images, boxes if given else None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        model(images, boxes if given else None)
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == count


def test_importing_loads_no_heavy_extra():
    code = "import sys, torchface; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "torchface" in loaded
    assert not loaded & {
        "click",
        "matplotlib",
        "kornia",
        "torchvision",
        "onnx",
        "av",
        "torchface.train",
        "torchface.cli",
    }
