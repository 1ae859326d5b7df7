"""Training photos as one pyramid on disk, from which augmented crops are read a batch at a time."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize
from tqdm import tqdm

from torchface.io.images import read_image
from torchface.io.labels import Photo
from torchface.nn.pyramid import Pyramid

Prepare = Callable[[Photo, Tensor], tuple[Photo, Tensor]]


def reduce(photo: Photo, image: Tensor, scale: float) -> tuple[Photo, Tensor]:
    """Shrink a photo and its labels, where that saves a worthwhile share of its pixels."""
    if scale > 0.7:
        return photo, image
    height, width = image.shape[1:]
    size = [max(round(height * scale), 1), max(round(width * scale), 1)]
    factor = torch.tensor([size[1] / width, size[0] / height])
    boxes, points = (photo.boxes + 0.5) * factor.repeat(2) - 0.5, (photo.points + 0.5) * factor - 0.5
    return replace(photo, boxes=boxes, points=points), resize(image, size)


def pack(
    photos: Sequence[Photo], prepare: Prepare, folder: Path, device: torch.device, progress: bool
) -> tuple[Pyramid, list[Photo], Tensor]:
    """Decode every photo once. Return the pyramid, the labels as `prepare` left them, and `(P, 2)` widths and heights.

    The pixels go to a nameless file in `folder` that is mapped into memory, so the set may be larger than memory.
    They move to a GPU if they fit in half of its free memory.
    """

    def load(photo: Photo) -> tuple[Photo, Pyramid, tuple[int, int]]:
        photo, image = prepare(photo, read_image(photo.path, grey=True))
        return photo, Pyramid.build([image[None]]), (image.shape[2], image.shape[1])

    kept, tables, sizes, start = [], [], [], 0
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryFile(dir=folder) as file,
        ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool,
        tqdm(total=len(photos), desc="reading", unit="photo", leave=False, disable=None if progress else True) as bar,
    ):
        for first in range(0, len(photos), 64):
            for photo, pyramid, size in pool.map(load, photos[first : first + 64]):
                file.write(pyramid.pixels.numpy().data)
                tables.append(pyramid.table + torch.tensor([start, 0, 0]))
                start += len(pyramid.pixels)
                kept.append(photo)
                sizes.append(size)
                bar.update()
        file.flush()
        pixels = torch.from_numpy(np.memmap(file, np.int16, "r+"))
    if device.type == "cuda" and pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        pixels = pixels.to(device)
    whole = Pyramid(pixels, torch.cat(tables).to(device), pyramid.white)
    return whole, kept, torch.tensor(sizes, dtype=torch.float32, device=device)
