"""Decode photos in threads, a bounded way ahead of the model."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter

import torch
from PIL import Image
from torch import Tensor

from torchface.batching import ahead, bounded
from torchface.errors import InputError
from torchface.io.images import decode_image, open_image
from torchface.io.walk import Source

Decoded = tuple[Source, Tensor | InputError]

_AHEAD = 64
"""Photos being decoded or waiting for a batch. Each holds its file open."""


def batches(sources: Iterable[Source], device: torch.device, singly: bool = False) -> Iterator[list[Decoded]]:
    """The photos in order, each as a grey uint8 tensor on `device` or as the reason why it cannot be read.

    A batch is bounded in photos and in pixels, except that one photo always fits.
    """
    most, budget = (256, 2**26) if device.type == "cuda" else (32, 2**24)
    return bounded(_decoded(sources, device, budget), _pixels, 1 if singly else most, budget)


def _pixels(photo: Decoded) -> int:
    return photo[1][0].numel() if isinstance(photo[1], Tensor) else 0


def _decoded(sources: Iterable[Source], device: torch.device, budget: int) -> Iterator[Decoded]:
    def decode(source: Source, opened: Image.Image | InputError) -> Decoded:
        if isinstance(opened, InputError):
            return source, opened
        try:
            image = decode_image(opened, source.path, grey=True)
        except InputError as error:
            return source, InputError(str(error))  # Without the traceback, which holds the pixels.
        if device.type == "cuda":
            with torch.cuda.device(device):
                image = image.pin_memory().to(device, non_blocking=True)
        return source, image.to(device)

    def start(source: Source) -> tuple[Future[Decoded], int]:
        try:
            opened = open_image(source.path)
        except InputError as error:
            return pool.submit(decode, source, error), 0
        pixels = opened.width * opened.height
        return pool.submit(decode, source, opened), pixels

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(16, cores if device.type == "cuda" else max(1, cores // 2))) as pool:
        for job, _ in ahead(map(start, sources), _AHEAD, itemgetter(1), 2 * budget):
            yield job.result()
