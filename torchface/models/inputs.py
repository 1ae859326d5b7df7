"""Check the images and boxes that a model is called with, and split them into chunks."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from torchface.errors import InputError, check_shape, on_host
from torchface.nn.precision import widen

Images = Tensor | Sequence[Tensor]
Boxes = Tensor | Sequence[Tensor]


def image_chunks(
    images: Images, value_range: tuple[float, float] = (0, 1), pixels: int | None = None, stack: bool = True
) -> Iterator[list[Tensor]]:
    """Check one image, a batch or a list, and give lists of batches `(B, C, H, W)` in order: all uint8, or all in 0..1.

    On the host, a list has at most `pixels` pixels, or one image; and without `stack`, no image is copied.

    >>> [len(batch) for batch in next(image_chunks([torch.zeros(3, 8, 8), torch.zeros(3, 8, 8), torch.zeros(1, 9, 9)]))]
    [2, 1]
    """
    runs = _runs(images)
    if not stack and runs and on_host(runs[0][0]):
        runs = [[image] for run in runs for image in run]
    floats = any(run[0].is_floating_point() for run in runs)
    chunk: list[Tensor] = []
    filled = 0
    for run in runs:
        if pixels is None or not on_host(run[0]):
            chunk.append(_ready(run, value_range, floats))
            continue
        area = run[0].shape[-2] * run[0].shape[-1]
        whole = run[0] if run[0].ndim == 4 else run
        size = max(pixels // area, 1)
        for start in range(0, max(len(whole), 1), size):
            part = whole[start : start + size]
            if chunk and filled + len(part) * area > pixels:
                yield chunk
                chunk, filled = [], 0
            chunk.append(_ready([part] if isinstance(part, Tensor) else part, value_range, floats))
            filled += len(part) * area
    yield chunk


def stacked(images: Sequence[Tensor]) -> list[Tensor]:
    """Checked `(C, H, W)` images as batches, in order."""
    return [_stack(run) for run in _alike(images)]


def count_images(images: Images) -> int:
    if isinstance(images, Tensor):
        return images.shape[0] if images.ndim == 4 else 1
    return len(images)


def _runs(images: Images) -> list[list[Tensor]]:
    """One batch in a list of its own, or lists of consecutive images that can be stacked."""
    if isinstance(images, Tensor):
        _check_image("images", images, batch=True)
        return [[images if images.ndim == 4 else images[None]]]
    if not isinstance(images, list | tuple):
        raise InputError(f"images must be a tensor or a list of tensors, not {type(images).__name__}: see as_image")
    for number, image in enumerate(images):
        _check_image(f"images[{number}]", image, batch=False)
        if image.device != images[0].device:
            raise InputError(f"images[{number}] is on {image.device}, but images[0] is on {images[0].device}")
    return _alike(images)


def _alike(images: Sequence[Tensor]) -> list[list[Tensor]]:
    return [list(run) for _, run in groupby(images, lambda image: (image.shape, image.dtype))]


def _stack(run: list[Tensor]) -> Tensor:
    return run[0][None] if len(run) == 1 else torch.stack(run)


def _check_image(name: str, image: Tensor, batch: bool) -> None:
    if not isinstance(image, Tensor):
        raise InputError(f"{name} must be a tensor, not {type(image).__name__}: see as_image")
    shape = image.shape
    if image.ndim not in ((3, 4) if batch else (3,)) or shape[-3] not in (1, 3):
        last = image.ndim > 2 and shape[-1] in (1, 3, 4)
        hint = "; the channels come last here: use .movedim(-1, -3)" if last else ""
        expected = "(C, H, W) or (B, C, H, W)" if batch else "(C, H, W)"
        raise InputError(f"{name} must have shape {expected} with 1 or 3 channels, not {tuple(shape)}{hint}")
    if shape[-1] == 0 or shape[-2] == 0:
        raise InputError(f"{name} has no pixels: its shape is {tuple(shape)}")
    if image.dtype != torch.uint8 and not image.is_floating_point():
        raise InputError(f"{name} must be uint8 in 0..255 or float in 0..1, not {image.dtype}")


def _ready(run: list[Tensor], value_range: tuple[float, float], floats: bool) -> Tensor:
    batch = run[0] if run[0].ndim == 4 else _stack(run)
    if not batch.is_floating_point():
        return batch / 255 if floats else batch
    low, high = value_range
    if not low < high:
        raise InputError(f"value_range must be (low, high), not {value_range}")
    if on_host(batch) and batch.numel():
        least, most = (float(value) for value in batch.detach().aminmax())
        if not abs(least) + abs(most) < torch.inf:
            raise InputError("images has NaN or infinite values")
        if least < low - (high - low) / 2 or most > high + (high - low) / 2:
            raise InputError(
                f"float images must lie in {low:g}..{high:g}, but these span {least:g}..{most:g}: "
                "divide 0..255 by 255, undo any normalisation, or set value_range"
            )
    return batch if (low, high) == (0, 1) else (widen(batch) - low) / (high - low)


def flat_boxes(boxes: Boxes, image_index: Tensor | None, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Check boxes for `count` images, in any of their forms, and return `(N, 4)` boxes and `(N,)` image numbers."""
    if isinstance(boxes, list | tuple):
        if len(boxes) != count or image_index is not None:
            raise InputError(f"a list of boxes needs one (n, 4) tensor for each of {count} images, and no image_index")
        for number, part in enumerate(boxes):
            check_shape(f"boxes[{number}]", part, "n", 4)
        numbers = [torch.full((part.shape[0],), number, device=device) for number, part in enumerate(boxes)]
        image_index = torch.cat([torch.zeros(0, dtype=torch.long, device=device), *numbers])
        boxes = torch.cat([*boxes]) if boxes else torch.zeros(0, 4)
    check_shape("boxes", boxes, "N", 4)  # type: ignore[arg-type]
    assert isinstance(boxes, Tensor)
    if image_index is not None:
        check_shape("image_index", image_index, boxes.shape[0])
        if image_index.is_floating_point() or image_index.dtype == torch.bool:
            raise InputError(f"image_index must hold integers, not {image_index.dtype}")
        if on_host(image_index) and ((image_index < 0) | (image_index >= count)).any():
            raise InputError(f"image_index must lie in 0..{count - 1}")
    elif boxes.shape[0] == count:
        image_index = torch.arange(count, device=device)
    elif count == 1 or boxes.shape[0] == 0:
        image_index = torch.zeros(boxes.shape[0], dtype=torch.long, device=device)
    else:
        raise InputError(f"{boxes.shape[0]} boxes for {count} images: pass image_index, or a list of boxes")
    if on_host(boxes):
        sane = (widen(boxes).abs() < 1e9).all(1)
        good = sane & (boxes[:, 2:] > boxes[:, :2]).all(1)
        if not good.all():
            row = int(good.long().argmin())
            cause = (
                "is inverted or empty: boxes are x1, y1, x2, y2" if sane[row] else "is not finite, or is past any image"
            )
            raise InputError(f"box {row}, {boxes[row].tolist()}, {cause}")
    return widen(boxes).to(device), image_index.to(device, torch.long)
