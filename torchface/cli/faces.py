"""Run a landmarker over photo files, and keep the user informed."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from torchface.cli import printable
from torchface.cli.batches import Decoded, batches
from torchface.devices import selected
from torchface.errors import InputError
from torchface.io.labels import Photo, box_arguments
from torchface.io.walk import Source
from torchface.models.results import Faces

_WORKERS = 4
"""On a CPU, a batch for each core beats sharing out one batch's small operations. More would queue for the GIL."""


class Found(NamedTuple):
    source: Source
    image: Tensor
    """(1, H, W) uint8 luma, on the model's device. Read the photo again for its colours."""
    faces: Faces
    """This photo's alone, on the CPU, with `image_index` 0."""


class Failed(NamedTuple):
    source: Source
    error: str
    """Names the file and the cause."""


def find_faces(
    model: Callable[..., Faces],
    sources: Iterable[Source],
    device: torch.device,
    boxes: Mapping[Path, Photo] | None = None,
) -> Iterator[Found | Failed]:
    """One result for each photo. `boxes` comes from `read_boxes`, and a photo that it does not list fails."""
    threads = torch.get_num_threads()
    workers = min(threads, _WORKERS) if device.type == "cpu" else 1
    waiting: deque[Future[list[Found | Failed]]] = deque()
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            for batch in batches(sources, device):
                waiting.append(pool.submit(list, _run(model, batch, device, boxes)))
                while waiting and (len(waiting) > workers or waiting[0].done()):
                    yield from waiting.popleft().result()
            while waiting:
                yield from waiting.popleft().result()
    finally:
        torch.set_num_threads(threads)


def report(result: Failed) -> None:
    """Say why a photo was left out, without breaking the progress bar."""
    tqdm.write(printable(f"Error: {result.error}"), file=sys.stderr)


def _run(
    model: Callable[..., Faces], batch: list[Decoded], device: torch.device, boxes: Mapping[Path, Photo] | None
) -> Iterator[Found | Failed]:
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
    with torch.no_grad(), selected(device):
        faces = model(images, **({} if boxes is None else box_arguments(given, device))).to("cpu")
    counts = torch.bincount(faces.image_index, minlength=len(images)).tolist()
    faces.image_index.zero_()
    start = 0
    for source, image, count in zip(sources, images, counts, strict=True):
        yield Found(source, image, faces[start : start + count])
        start += count
