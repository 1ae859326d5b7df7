"""Decode photos in threads, a bounded way ahead of the model."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from PIL import Image
from torch import Tensor

from torchface.batching import bounded
from torchface.errors import InputError
from torchface.io.images import decode_image, open_image
from torchface.io.walk import Source

Decoded = tuple[Source, Tensor | InputError]

_AHEAD = 64
"""Photos being decoded or waiting for a batch. Each holds its file open."""


def batches(sources: Iterable[Source], device: torch.device, *, grey: bool = True) -> Iterator[list[Decoded]]:
    """The photos in order, each as a uint8 tensor on `device` or as the reason why it cannot be read.

    A batch is bounded in photos and in pixels, except that one photo always fits.
    """
    most, budget = (256, 2**26) if device.type == "cuda" else (32, 2**24)
    return bounded(_decoded(sources, device, grey, budget), _pixels, most, budget)


def _pixels(photo: Decoded) -> int:
    return photo[1][0].numel() if isinstance(photo[1], Tensor) else 0


def _decoded(sources: Iterable[Source], device: torch.device, grey: bool, budget: int) -> Iterator[Decoded]:
    def decode(source: Source, opened: Image.Image | InputError) -> Decoded:
        if isinstance(opened, InputError):
            return source, opened
        try:
            image = decode_image(opened, source.path, grey=grey)
        except InputError as error:
            return source, InputError(str(error))  # Without the traceback, which holds the pixels.
        if device.type == "cuda":
            with torch.cuda.device(device):
                image = image.pin_memory().to(device, non_blocking=True)
        return source, image.to(device)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    waiting: deque[tuple[Future[Decoded], int]] = deque()
    pixels = 0
    with ThreadPoolExecutor(min(16, cores if device.type == "cuda" else max(1, cores // 2))) as pool:
        for source in sources:
            opened: Image.Image | InputError
            try:
                opened = open_image(source.path)
                size = opened.width * opened.height
            except InputError as error:
                opened, size = error, 0
            waiting.append((pool.submit(decode, source, opened), size))
            pixels += size
            while len(waiting) > _AHEAD or (len(waiting) > 1 and pixels > 2 * budget):
                pixels -= waiting[0][1]
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
