"""Throughput on a GPU, with the inputs already on the card."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing import helmert_problems, photos, seconds

from torchface import Faces, Landmarker
from torchface.nn import GLVQ, PCNN, HelmertLMedS, MCELoss, Snake

Row = tuple[str, str, str, str]


def _half(work: Callable[[], Faces]) -> Faces:
    with torch.autocast("cuda", torch.float16):
        return work()


def _exact(work: Callable[[], Faces]) -> Faces:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return work()


def _model_rows(device: str, count: int, size: tuple[int, int], given: bool, compiled: bool = False) -> Iterator[Row]:
    images, boxes = photos(min(count, 9), *size)
    model = Landmarker.pretrained()
    expected = model(images, boxes if given else None).points
    rows = torch.arange(count, device=device) % 9
    call = torch.compile(model.to(device), fullgraph=True) if compiled else model.to(device)
    work = partial(call, images.to(device)[rows], boxes.to(device)[rows] if given else None)
    name = f"{size[0]}×{size[1]}, {'boxes given' if given else 'default settings'}, batch of {count:,}"
    half = partial(_half, work)
    eager = {"float32": partial(_exact, work), "TensorFloat-32": work, "float16": half}
    for way, timed in ({"float16, compiled": half} if compiled else eager).items():
        points = timed().points[: len(expected)].cpu()
        gap = f"{(points - expected).norm(dim=2).max():.3f}" if points.shape == expected.shape else "other faces"
        yield name, way, f"{count / seconds(timed, device, 0.2):,.0f} {'faces' if given else 'photos'}/s", gap


def _layer_rows(device: str) -> Iterator[Row]:
    source, target, _ = (part.to(device) for part in helmert_problems(100_000))
    grey = photos(9, 256, 256)[0][:, 1:2].to(device).repeat(28, 1, 1, 1) / 255
    angles = torch.linspace(0, torch.pi * 2, 201, device=device)[:-1]
    ring = (128 + 100 * torch.stack([angles.cos(), angles.sin()], 1)).expand(len(grey), -1, -1)
    glvq, loss = GLVQ(200, 2, 10).to(device), MCELoss().to(device)
    x, labels = torch.randn(65536, 200, device=device), torch.randint(2, (65536,), device=device)
    adam = torch.optim.Adam(glvq.parameters(), fused=True)

    @torch.enable_grad()
    def step() -> None:
        adam.zero_grad()
        loss(glvq(x), labels).backward()
        adam.step()

    for name, count, unit, work in [
        ("`HelmertLMedS`, 13 points", len(source), "fits", partial(HelmertLMedS().to(device), source, target)),
        ("`PCNN`, 256×256, 10 steps", len(grey), "images", partial(PCNN().to(device), grey, steps=10)),
        ("`Snake`, 200 points, 250 steps", len(grey), "snakes", partial(Snake().to(device), grey, ring, steps=250)),
        ("`GLVQ` training step, 200 features", len(x), "samples", step),
    ]:
        yield f"{name}, batch of {count:,}", "float32", f"{count / seconds(work, device, 0.2):,.0f} {unit}/s", "–"


def rows(device: str, compiled: bool) -> Iterator[Row]:
    """Work, precision, rate, and the largest gap in pixels to the CPU's points."""
    for given, count in ((True, 1), (True, 32), (True, 4096), (False, 1), (False, 32), (False, 1000)):
        yield from _model_rows(device, count, (640, 480), given)
    yield from _model_rows(device, 4, (8000, 6000), given=False)
    yield from _layer_rows(device)
    if compiled:
        yield from _model_rows(device, 4096, (640, 480), given=True, compiled=True)
