"""Throughput on a GPU, with the inputs already on the card."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from gpu_ways import FACES, PHOTOS, Way
from speed_growth import copies, detect_cost
from timing import helmert_problems, photos, seconds
from torch import Tensor

from torchface import ContourLocalizer, Landmarker, Tracker
from torchface.models.inputs import Images
from torchface.nn import GLVQ, PCNN, HelmertLMedS, MCELoss, Snake


def _batch(device: str, count: int, *size: int, faces: int = 1) -> list[Tensor]:
    distinct = min(count, 9)
    return [part.to(device)[torch.arange(count) % distinct] for part in photos(distinct, *size, faces=faces)]


def _inputs(device: str) -> Iterator[tuple[str, Images, Tensor | None]]:
    for count in (1, 32, FACES):
        images, boxes = _batch(device, count)
        yield "Boxes given", images, boxes
    for count in (1, 32, PHOTOS):
        yield "640×480", _batch(device, count)[0], None
    yield "160×120", _batch(device, 1000, 160, 120)[0], None
    yield "8000×6000", _batch(device, 4, 8000, 6000)[0], None
    for faces in (0, 100):
        yield f"{faces} faces", _batch(device, 32, faces=faces)[0], None
    yield "All sizes different", [_batch(device, 1, 480 + 10 * n, 360 + 7 * n)[0][0] for n in range(32)], None


def landmarks(device: str, ways: list[Way]) -> Iterator[tuple[str, dict[str, float], float]]:
    """The work, each way's photos a second, and the gigabytes that the first way needs beside its input."""
    for name, images, boxes in _inputs(device):
        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        ways[0](images, boxes)
        gigabytes = (torch.cuda.max_memory_allocated(device) - held) / 1e9
        served = [way for way in ways if way.serves(images, boxes)]
        rates = {way.name: len(images) / seconds(partial(way, images, boxes), device, 0.2, 5) for way in served}
        yield f"{name}, batch of {len(images):,}", rates, gigabytes


def other_work(device: str) -> Iterator[tuple[str, float]]:
    """Items a second, with PyTorch's default precision."""
    source, target, _ = (part.to(device) for part in helmert_problems(100_000))
    images, boxes = _batch(device, 1000)
    grey = _batch(device, 1000, 256, 256)[0][:, 1:2] / 255
    angles = torch.linspace(0, torch.pi * 2, 201, device=device)[:-1]
    ring = (128 + 100 * torch.stack([angles.cos(), angles.sin()], 1)).expand(len(grey), -1, -1)
    glvq, loss = GLVQ(200, 2, 10).to(device), MCELoss().to(device)
    x, labels = torch.randn(65536, 200, device=device), torch.randint(2, (65536,), device=device)
    adam = torch.optim.Adam(glvq.parameters(), fused=True)
    model, floats = Landmarker.pretrained(cuda_graphs=True).to(device), images[:256] / 255
    contours = ContourLocalizer().to(device)

    @torch.enable_grad()
    def step() -> None:
        adam.zero_grad()
        loss(glvq(x), labels).backward()
        adam.step()

    @torch.enable_grad()
    def backward() -> None:
        torch.autograd.grad(model(floats.requires_grad_(), boxes[:256]).points.sum(), floats)

    for name, count, work in [
        ("`HelmertLMedS`, 13 points", len(source), partial(HelmertLMedS().to(device), source, target)),
        ("`PCNN`, 256×256, 10 steps", len(grey), partial(PCNN().to(device), grey, steps=10)),
        ("`Snake`, 200 points, 250 steps", len(grey), partial(Snake().to(device), grey, ring, steps=250)),
        ("`ContourLocalizer`, from landmarks", len(images), partial(contours, images, model(images, boxes))),
        ("`GLVQ` training step, 200 features", len(x), step),
        ("Boxes given, with the gradient to the photos", len(floats), backward),
        (
            "Boxes given, the large model",
            len(images),
            partial(Landmarker.pretrained("large").to(device), images, boxes),
        ),
        (
            "Boxes given, the paper model",
            len(images),
            partial(Landmarker.pretrained("paper").to(device), images, boxes),
        ),
        ("`Tracker`, with `cuda_graphs`", 64, partial(Tracker(model), images[:1].expand(64, -1, -1, -1))),
    ]:
        yield f"{name}, batch of {count:,}", count / seconds(work, device, 0.2)


def command(device: str, count: int = 20_000) -> tuple[str, float]:
    """Photos a second through the command, with its start-up and decoding."""
    torch.cuda.empty_cache()
    with tempfile.TemporaryDirectory() as name:
        cost = detect_cost(copies(Path(name), count), f"--device={device}")
    return f"`torchface detect`, {count:,} JPEGs, with start-up and decoding", count / cost.seconds
