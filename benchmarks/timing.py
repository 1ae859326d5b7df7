"""The clock, the peers' jobs and the inputs that the speed benchmarks share."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

import torchface
from torchface.export import export_onnx

FACE = torch.tensor([177.0, 60.0, 272.0, 178.0])
"""The face in the sample photo."""


def seconds(work: Callable[[], object], device: str = "cpu", budget: float = 1.0, calls: int = 3) -> float:
    """The median time of `calls` or more after a warm-up: CPU time, or on a GPU the time until the card is done."""
    clock = time.process_time if device == "cpu" else time.perf_counter
    times: list[float] = []
    while len(times) <= calls or sum(times[1:]) < budget:
        start = clock()
        work()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(clock() - start)
    return statistics.median(times[1:])


def peer_job(name: str, folder: Path) -> dict[str, Any]:
    """The answer of a job in peer_jobs.py."""
    command = [os.environ["TORCHFACE_PEERS"], str(Path(__file__).with_name("peer_jobs.py")), name, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    answer: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return answer


def onnx_job(model: torchface.Landmarker, folder: Path, size: tuple[int, int] | None) -> Callable[[Tensor], object]:
    """The model's exported graph, run on one thread."""
    import onnxruntime  # the GPU benchmark runs without it

    export_onnx(model, folder / "job.onnx", size=size)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "job.onnx", options)
    return lambda images: session.run(None, {"images": images.numpy()})


def photos(count: int, width: int = 640, height: int = 480, faces: int = 1) -> tuple[Tensor, Tensor]:
    """Photos made from the sample, each shifted a little, and the first face's box in each.

    One face is a quarter as wide as the photo is high. Several stand in a square grid.
    """
    sample = torchface.read_image(torchface.SAMPLE)
    if faces > 1:
        side = round(faces**0.5)
        sample = sample[:, 30:210, 105:345].repeat(1, side, side)
        box = (FACE - torch.tensor([105, 30, 105, 30])) * height / sample.shape[1]
    else:
        sample, box = sample[:, 240:] if faces == 0 else sample[:, :384], FACE * height / 384
    photo = resize(sample, [height, width])
    shifts = torch.arange(count) % 9
    images = torch.stack([photo.roll(shift, 2) for shift in range(min(count, 9))])[shifts]
    return images, box + shifts[:, None] * torch.tensor([1, 0, 1, 0])


def helmert_problems(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Source, target and the true places of 13 points, with half a pixel of noise and 4 outliers."""
    generator = torch.Generator().manual_seed(0)
    source, turn, shift = (torch.randn(count, n, dtype=torch.complex64, generator=generator) for n in (13, 1, 1))
    truth = torch.view_as_real(50 * source * turn.sgn() * (1 + turn.abs() / 2) + 100 * shift)
    wrong = torch.rand(count, 13, generator=generator).argsort(1) < 4
    noise = torch.randn(count, 13, 2, generator=generator) * torch.where(wrong, 60, 0.5)[..., None]
    return 50 * torch.view_as_real(source), truth + noise, truth
