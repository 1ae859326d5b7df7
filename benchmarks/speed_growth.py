"""How time and memory on a CPU grow with the input, through the module, the ONNX graph and the command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence, Sized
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


class Job(NamedTuple):
    name: str
    items: int
    call: Callable[[], object]


def _job(name: str, work: Callable[..., object], batch: Sized, *more: object) -> Job:
    return Job(f"{name}, batch of {len(batch):,}", len(batch), partial(work, batch, *more))


def _each(jobs: Sequence[Job]) -> list[float]:
    """Seconds for each item. A shared machine has slow spells, so the jobs take turns and each one's best counts."""
    rounds = [[seconds(job.call, budget=0.15, calls=1) / job.items for job in jobs] for _ in range(5)]
    return [min(times) for times in zip(*rounds, strict=True)]


def whole_photos(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Seconds for each photo with default settings, through the module and through ONNX Runtime."""
    default = Landmarker.pretrained()
    graph = onnx_job(default, folder, None)
    sizes = (32, 160, 120), (1, 640, 480), (32, 640, 480), (4, 1920, 1080), (1, 4000, 3000), (1, 8000, 6000)
    inputs = [(f"{width}×{height}", photos(count, width, height)[0]) for count, width, height in sizes]
    inputs += [(f"{faces} faces", photos(4, faces=faces)[0]) for faces in (0, 100)]
    jobs = [_job(name, work, images) for name, images in inputs for work in (default, graph)]
    times = _each(jobs)
    return zip((job.name for job in jobs[::2]), times[::2], times[1::2], strict=True)


def other_work() -> Iterator[tuple[str, float]]:
    """Seconds for each item, by batch, model and layer."""
    jobs = [*_models(), *_layers()]
    return zip((job.name for job in jobs), _each(jobs), strict=True)


def _models() -> Iterator[Job]:
    default, near = Landmarker.pretrained(), Landmarker.pretrained(min_face=80)
    for images, boxes in map(photos, (1, 32, 1000)):
        yield _job("Boxes given", default, images, boxes)
        yield _job("`min_face=80`", near, images)
    mixed = [photos(1, 480 + 10 * n, 360 + 7 * n)[0][0] for n in range(32)]
    yield _job("All sizes different, 480×360 to 790×577", default, mixed)
    images, boxes = photos(32)
    covered = images.clone()
    covered[..., 160:215, 240:325] = 90
    yield _job("Boxes given, mouths covered and so read twice", default, covered, boxes)
    yield _job("`Detector`", Detector.pretrained(), images)
    for name in ("large", "paper"):
        yield _job(f"Boxes given, the {name} model", Landmarker.pretrained(name), images, boxes)


def _layers() -> Iterator[Job]:
    mean = Landmarker.pretrained("paper").shape.mean
    yield _job("`GLVQ`, 200 features, 20 prototypes", GLVQ(200, 2, 10), torch.randn(1000, 200))
    yield _job("`GradientFeatures`, 38×38", GradientFeatures(), torch.rand(1000, 1, 38, 38))
    candidates = mean[:, None] + torch.randn(1000, 13, 10, 2) / 9
    yield _job("`ShapeModel`, 13×10", ShapeModel(mean), candidates, torch.rand(1000, 13, 10))


def _cost(*arguments: object) -> Cost:
    """Of Python with these arguments, on every core."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    free = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    start = time.perf_counter()
    peak = int(subprocess.run(command, check=True, capture_output=True, env=free).stdout)
    return Cost(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def copies(folder: Path, count: int) -> Path:
    """A new folder in `folder`, with `count` JPEGs of 640×480."""
    write_image(first := folder / str(count) / "0.jpg", photos(1)[0][0])
    for number in range(1, count):
        first.with_stem(str(number)).write_bytes(first.read_bytes())
    return first.parent


def detect_cost(source: Path, *options: str) -> Cost:
    """Of `torchface detect`, which writes its results beside `source`."""
    return _cost("-m", "torchface", "detect", source, "--overwrite", "-o", source.with_name("faces.jsonl"), *options)


def programs(folder: Path) -> dict[str, Cost]:
    """The command on a folder and on ten times as many photos; then the command and the module on 48 megapixels."""
    costs = {}
    for count in (1000, 10_000):
        cost = detect_cost(copies(folder, count), "--device=cpu", "--min-face=80")
        costs[f"`torchface detect --min-face 80`, {count:,} JPEGs"] = cost
    write_image(huge := folder / "huge.jpg", photos(1, 8000, 6000)[0][0])
    costs["`torchface detect`, a JPEG of 8000×6000"] = detect_cost(huge, "--device=cpu")
    costs["`read_image` and `Landmarker`, the same"] = _cost("-c", MODULE, huge)
    return costs
