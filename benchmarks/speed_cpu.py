"""torchface beside the peers on a CPU."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peer_client import ask_clip
from timing import helmert_problems, onnx_job, peer_job, photos, seconds
from torch import Tensor

from torchface import Landmarker, write_image
from torchface.nn import HelmertLMedS
from torchface.nn.affine import transform


class Race(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    """The least ratio of their time to ours."""


Clock = Callable[[], float]


def _race(work: str, ours: Clock, peer: str, theirs: Clock, target: float, rounds: int = 7) -> Race:
    """The two take turns, since a shared machine's speed drifts. The round with the median ratio counts."""
    ours(), theirs()
    times = sorted(((ours(), theirs()) for _ in range(rounds)), key=lambda pair: pair[1] / pair[0])[rounds // 2]
    return Race(work, times[0], peer, times[1], target)


def _each(count: int, work: Callable[..., object], *arguments: object) -> Clock:
    return lambda: seconds(partial(work, *arguments), budget=0.15) / count


def _peer(name: str, images: Tensor, **options: Any) -> Clock:
    def clock() -> float:
        found, taken = ask_clip(name, images, fresh=True, **options)
        assert all(len(faces) == 1 for faces in found), f"{name} did not find the one face in each photo"
        return taken / len(images)

    return clock


def _wall(count: int, work: Callable[..., object], *arguments: object) -> Clock:
    def clock() -> float:
        start = time.perf_counter()
        work(*arguments)
        return (time.perf_counter() - start) / count

    return clock


def _python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def _models(folder: Path) -> Iterator[Race]:
    images, boxes = photos(32)
    default, near = Landmarker.pretrained(), Landmarker.pretrained(min_face=80)
    assert len(default(images)) == len(near(images)) == 32
    mesh = "MediaPipe", _peer("facemesh", images, faces=1)
    yield _race("`min_face=80`, batch of 32", _each(32, near, images), *mesh, 2)
    yield _race("`min_face=80`, one photo", _each(1, near, images[0]), *mesh, 1)
    for name, size in (("any size", None), ("fixed size", (480, 640))):
        yield _race(
            f"`min_face=80`, one photo, ONNX, {name}", _each(1, onnx_job(near, folder, size), images[:1]), *mesh, 2
        )
    ours = "Defaults, batch of 32", _each(32, default, images)
    yield _race(*ours, "dlib", _peer("dlib", images[:8]), 2)
    yield _race(*ours, "dlib, upsampled", _peer("dlib", images[:4], upsample=1), 10)
    predictor = _peer("dlib", images, boxes=boxes[:1].tolist())
    yield _race("Boxes given, batch of 32", _each(32, default, images, boxes), "dlib", predictor, 1)


def _fits(folder: Path) -> Race:
    source, target, truth = helmert_problems(2000)
    np.save(folder / "source.npy", source)
    np.save(folder / "target.npy", target)
    opencv, lmeds = partial(peer_job, "lmeds", folder), HelmertLMedS()
    solved = [
        ((transform(matrix, source) - truth).norm(dim=2).mean(1) < 2).float().mean()
        for matrix in (lmeds(source, target).matrix, torch.tensor(opencv()["matrices"]))
    ]
    work, peer = f"`HelmertLMedS`, {solved[0]:.1%} solved", f"OpenCV, {solved[1]:.1%} solved"
    return _race(work, _each(2000, lmeds, source, target), peer, lambda: opencv()["seconds"] / 2000, 2, rounds=3)


def _programs(folder: Path) -> Iterator[Race]:
    def mediapipe_loop() -> None:
        assert peer_job("mediapipe_loop", folder / "photos")["faces"] == 1000

    for number, image in enumerate(photos(1000)[0]):
        write_image(folder / "photos" / f"{number}.jpg", image)
    os.environ.pop("OMP_NUM_THREADS", None)
    command = "-m", "torchface", "detect", folder / "photos", "--min-face=80", "--device=cpu", "--overwrite", "-o"
    ours = _wall(1000, _python, *command, folder / "faces.jsonl")
    yield _race("`torchface detect`, 1,000 JPEGs", ours, "MediaPipe loop", _wall(1000, mediapipe_loop), 2, rounds=3)
    ours, theirs = (
        _wall(1, _python, "-c", code)
        for code in ("import torchface; torchface.Landmarker.pretrained()", "import torch, torchvision")
    )
    yield _race("Import and load", ours, "torch, torchvision", theirs, 0.8, rounds=3)


def races() -> Iterator[Race]:
    """Seconds for each photo, face or fit. One thread, except for the command and the import."""
    with tempfile.TemporaryDirectory() as name:
        yield from _models(Path(name))
        yield _fits(Path(name))
        yield from _programs(Path(name))
