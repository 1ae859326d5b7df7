"""How time and memory on a CPU grow with the input, through the module, the ONNX graph and the command."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from timing import onnx_job, photos, seconds

from torchface import Detector, Landmarker, write_image
from torchface.nn import GLVQ, GradientFeatures, ShapeModel

# A child's peak counts the memory of the process that started it, so a small one starts it.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
MODULE = "import sys, torchface; assert len(torchface.Landmarker.pretrained()(torchface.read_image(sys.argv[1]))) == 1"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def whole_photos(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Seconds for each photo with default settings, through the module and through ONNX Runtime."""
    default = Landmarker.pretrained()
    graph = onnx_job(default, folder, None)
    sizes = (32, 160, 120), (1, 640, 480), (32, 640, 480), (4, 1920, 1080), (1, 4000, 3000), (1, 8000, 6000)
    inputs = [(f"{width}×{height}", photos(count, width, height)[0]) for count, width, height in sizes]
    inputs += [(f"{faces} faces", photos(4, faces=faces)[0]) for faces in (0, 100)]
    for name, images in inputs:
        module, onnx = (seconds(partial(job, images)) / len(images) for job in (default, graph))
        yield f"{name}, batch of {len(images)}", module, onnx


def other_work() -> Iterator[tuple[str, float]]:
    """Seconds for each item, by batch, model and layer."""
    default, near = Landmarker.pretrained(), Landmarker.pretrained(min_face=80)
    for count in (1, 32, 1000):
        images, boxes = photos(count)
        yield f"Boxes given, batch of {count:,}", seconds(partial(default, images, boxes)) / count
        yield f"`min_face=80`, batch of {count:,}", seconds(partial(near, images)) / count
    mixed = [photos(1, 480 + 10 * n, 360 + 7 * n)[0][0] for n in range(32)]
    yield "32 different sizes, 480×360 to 790×577", seconds(partial(default, mixed)) / 32
    images, boxes = photos(32)
    covered = images.clone()
    covered[..., 160:215, 240:325] = 90
    yield "Boxes given, mouths covered and so read twice, batch of 32", seconds(partial(default, covered, boxes)) / 32
    yield "`Detector`, batch of 32", seconds(partial(Detector.pretrained(), images)) / 32
    large, paper = map(Landmarker.pretrained, ("large", "paper"))
    for name, model in (("Large", large), ("Paper", paper)):
        yield f"{name} model, boxes given, batch of 32", seconds(partial(model, images, boxes)) / 32
    mean = paper.shape.mean
    for name, layer, inputs in [
        ("`GLVQ`, 200 features, 20 prototypes", GLVQ(200, 2, 10), [torch.randn(1000, 200)]),
        ("`GradientFeatures`, 38×38", GradientFeatures(), [torch.rand(1000, 1, 38, 38)]),
        (
            "`ShapeModel`, 13×10",
            ShapeModel(mean),
            [mean[:, None] + torch.randn(1000, 13, 10, 2) / 9, torch.rand(1000, 13, 10)],
        ),
    ]:
        yield f"{name}, batch of 1,000", seconds(partial(layer, *inputs)) / 1000


def _cost(*arguments: object) -> Cost:
    """Of Python with these arguments, on every core."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    free = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    start = time.perf_counter()
    peak = int(subprocess.run(command, check=True, capture_output=True, env=free).stdout)
    return Cost(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def programs(folder: Path) -> dict[str, Cost]:
    """The command on a folder and on ten times as many photos; then the command and the module on 48 megapixels."""
    detect = "-m", "torchface", "detect", "--device=cpu", "--overwrite", "-o", folder / "faces.jsonl"
    costs = {}
    write_image(folder / "small.jpg", photos(1)[0][0])
    for count in (1000, 10_000):
        (many := folder / str(count)).mkdir()
        for number in range(count):
            (many / f"{number}.jpg").write_bytes((folder / "small.jpg").read_bytes())
        costs[f"`torchface detect --min-face 80`, {count:,} JPEGs"] = _cost(*detect, "--min-face=80", many)
    write_image(huge := folder / "huge.jpg", photos(1, 8000, 6000)[0][0])
    costs["`torchface detect`, a JPEG of 8000×6000"] = _cost(*detect, huge)
    costs["`read_image` and `Landmarker`, the same"] = _cost("-c", MODULE, huge)
    return costs
