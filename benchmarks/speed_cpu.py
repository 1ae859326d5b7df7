"""torchface beside the peers on a CPU, and how its time grows with the input."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from peer_client import ask_clip
from timing import helmert_problems, peer_job, photos, seconds
from torch import Tensor

from torchface import Detector, Landmarker, write_image
from torchface.export import export_onnx
from torchface.nn import GLVQ, GradientFeatures, HelmertLMedS, ShapeModel
from torchface.nn.affine import transform


class Race(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    """The least ratio of their time to ours."""


def _peer(name: str, images: Tensor, **options: Any) -> float:
    runs = [ask_clip(name, images, fresh=True, **options) for _ in range(4)]
    assert all(len(faces) == 1 for faces in runs[0][0]), f"{name} did not find the one face in each photo"
    return statistics.median(taken for _, taken in runs[1:]) / len(images)


def _onnx(model: Landmarker, folder: Path) -> Callable[[Tensor], object]:
    export_onnx(model, folder / "job.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "job.onnx", options)
    return lambda images: session.run(None, {"images": images.numpy()})


def _wall(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def races() -> Iterator[Race]:
    """Seconds for each photo, face or fit. One thread, except for the command and the import."""
    images, boxes = photos(32)
    default, near = Landmarker.pretrained(), Landmarker.pretrained(min_face=80)
    assert len(default(images)) == len(near(images)) == 32
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graph = _onnx(near, folder)
        mesh = _peer("facemesh", images, faces=1)
        yield Race("`min_face=80`, batch of 32", seconds(partial(near, images)) / 32, "MediaPipe", mesh, 2)
        yield Race("`min_face=80`, one photo", seconds(partial(near, images[0])), "MediaPipe", mesh, 1)
        yield Race("`min_face=80`, one photo, ONNX", seconds(partial(graph, images[:1])), "MediaPipe", mesh, 2)
        ours = seconds(partial(default, images)) / 32
        yield Race("Defaults, batch of 32", ours, "dlib", _peer("dlib", images[:8]), 2)
        yield Race("Defaults, batch of 32", ours, "dlib, upsampled", _peer("dlib", images[:4], upsample=1), 10)
        theirs = _peer("dlib", images, boxes=boxes[:1].tolist())
        yield Race("Boxes given, batch of 32", seconds(partial(default, images, boxes)) / 32, "dlib", theirs, 1)

        source, target, truth = helmert_problems(2000)
        np.save(folder / "source.npy", source)
        np.save(folder / "target.npy", target)
        opencv, lmeds = peer_job("lmeds", folder), HelmertLMedS()
        solved = [
            ((transform(matrix, source) - truth).norm(dim=2).mean(1) < 2).float().mean()
            for matrix in (lmeds(source, target).matrix, torch.tensor(opencv["matrices"]))
        ]
        work, peer = f"`HelmertLMedS`, {solved[0]:.1%} solved", f"OpenCV, {solved[1]:.1%} solved"
        yield Race(work, seconds(partial(lmeds, source, target)) / 2000, peer, opencv["seconds"] / 2000, 2)

        for number in range(1000):
            write_image(folder / "photos" / f"{number}.jpg", images[number % 32])
        os.environ.pop("OMP_NUM_THREADS", None)
        command = "-m", "torchface", "detect", folder / "photos", "--min-face=80", "--device=cpu", "--overwrite", "-o"
        ours = statistics.median(_wall(*command, folder / "faces.jsonl") for _ in range(3)) / 1000
        start = time.perf_counter()
        assert peer_job("mediapipe_loop", folder / "photos")["faces"] == 1000
        theirs = (time.perf_counter() - start) / 1000
        yield Race("`torchface detect`, 1,000 JPEGs", ours, "MediaPipe loop", theirs, 2)
    ours, theirs = (
        statistics.median(_wall("-c", code) for _ in range(3))
        for code in ("import torchface; torchface.Landmarker.pretrained()", "import torch, torchvision")
    )
    yield Race("Import and load", ours, "torch, torchvision", theirs, 0.8)


def growth() -> Iterator[tuple[str, float]]:
    """Seconds for each item, by batch, photo size, faces and model."""
    default, near = Landmarker.pretrained(), Landmarker.pretrained(min_face=80)
    for count in (1, 32, 1000):
        images, boxes = photos(count)
        yield f"Boxes given, batch of {count:,}", seconds(partial(default, images, boxes)) / count
        yield f"`min_face=80`, batch of {count:,}", seconds(partial(near, images)) / count
    for width, height, count in ((160, 120, 32), (640, 480, 1), (1920, 1080, 4), (4000, 3000, 1), (8000, 6000, 1)):
        yield f"{width}×{height}, batch of {count}", seconds(partial(default, photos(count, width, height)[0])) / count
    for faces in (0, 100):
        yield f"{faces} faces, batch of 4", seconds(partial(default, photos(4, faces=faces)[0])) / 4
    mixed = [photos(1, 480 + 10 * n, 360 + 7 * n)[0][0] for n in range(32)]
    yield "32 different sizes, 480×360 to 790×577", seconds(partial(default, mixed)) / 32
    images, boxes = photos(32)
    yield "`Detector`, batch of 32", seconds(partial(Detector.pretrained(), images)) / 32
    paper = Landmarker.pretrained("paper")
    yield "Paper model, boxes given, batch of 32", seconds(partial(paper, images, boxes)) / 32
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
