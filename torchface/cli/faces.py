"""Run a model over photo files, and keep the user informed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from torchface.batching import ahead
from torchface.cli import printable
from torchface.cli.batches import Decoded, batches
from torchface.devices import selected
from torchface.errors import InputError
from torchface.io.labels import Photo, box_arguments
from torchface.io.walk import Source
from torchface.models.results import Rows

_WORKERS = 4
"""On a CPU, a batch for each core beats sharing out one batch's small operations. More would queue for the GIL."""


class Found[R: Rows](NamedTuple):
    source: Source
    image: Tensor
    """(1, H, W) uint8 luma, on the model's device. Read the photo again for its colours."""
    faces: R
    """This photo's alone, on the CPU, with `image_index` 0."""


class Failed(NamedTuple):
    source: Source
    error: str
    """Names the file and the cause."""


def find_faces[R: Rows](
    model: Callable[..., R],
    sources: Iterable[Source],
    device: torch.device,
    boxes: Mapping[Path, Photo] | None = None,
    singly: bool = False,
) -> Iterator[Found[R] | Failed]:
    """One result for each photo. `boxes` comes from `read_boxes`, and a photo that it does not list fails.

    `singly` is for results so large that a batch of crowds would fill the memory.
    """
    threads = torch.get_num_threads()
    workers = min(threads, _WORKERS) if device.type == "cpu" else 1
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            jobs = (pool.submit(list, _run(model, batch, device, boxes)) for batch in batches(sources, device, singly))
            for job in ahead(jobs, workers):
                yield from job.result()
    finally:
        torch.set_num_threads(threads)


def report(result: Failed) -> None:
    """Say why a photo was left out, without breaking the progress bar."""
    tqdm.write(printable(f"Error: {result.error}"), file=sys.stderr)


def _run[R: Rows](
    model: Callable[..., R], batch: list[Decoded], device: torch.device, boxes: Mapping[Path, Photo] | None
) -> Iterator[Found[R] | Failed]:
    sources, images, given = [], [], []
    for source, image in batch:
        if isinstance(image, InputError):
            yield Failed(source, str(image))
        elif boxes is not None and (photo := boxes.get(Path(os.path.realpath(source.path)))) is None:
            yield Failed(source, f"{source.path}: the --boxes file does not list it")
        else:
            sources.append(source)
            images.append(image)
            if boxes is not None and photo is not None:
                given.append(photo)
    if not images:
        return
    with torch.inference_mode(), selected(device):
        faces = model(images, **({} if boxes is None else box_arguments(given, device))).to("cpu")
    yield from map(Found, sources, images, faces.per_image(len(images)))
