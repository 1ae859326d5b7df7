"""Work on the host a few rows at a time, so that temporaries stay in the cache."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from torchface.errors import on_host

# Unlike `min` and `max`, these do not fix the sizes of an exported graph.
least: Callable[[Any, Any], Any] = torch.sym_min
most: Callable[[Any, Any], Any] = torch.sym_max


def in_parts(size: int, *tensors: Tensor) -> Iterable[Sequence[Tensor]]:
    """The rows of `tensors`: `size` at a time on the host, and all at once on a GPU or in a traced graph."""
    if not on_host(tensors[0]) or tensors[0].shape[0] <= max(size, 1):
        return [tensors]
    return zip(*(tensor.split(max(size, 1)) for tensor in tensors), strict=True)


def merged(parts: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The rows of `parts` in fewer parts: up to `size` rows on the host, and all at once elsewhere."""
    waiting: list[Tensor] = []
    for part in parts:
        if waiting and on_host(part) and sum(map(len, waiting)) + len(part) > size:
            yield cat(waiting)
            waiting = []
        waiting.append(part)
    yield cat(waiting)


def cat(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, with no copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat([*parts])


def amended(
    wanted: Tensor, amend: Callable[..., Sequence[Tensor]], old: Sequence[Tensor], *more: Tensor
) -> Sequence[Tensor]:
    """`old`, with its `wanted` rows replaced by `amend` of those rows of `old` and `more`.

    A GPU or a compiled graph amends every row and drops the unwanted answers: choosing would cost a synchronisation.

    >>> amended(torch.tensor([True, False]), lambda x, y: [x + y], [torch.tensor([1, 2])], torch.tensor([10, 20]))
    (tensor([11,  2]),)
    """

    def chosen() -> tuple[Tensor, ...]:
        rows = wanted.nonzero()[:, 0]
        new = amend(*(tensor.index_select(0, rows) for tensor in (*old, *more)))
        return tuple(tensor.index_put((rows,), part) for tensor, part in zip(old, new, strict=True))

    if on_host(wanted):
        return chosen() if wanted.any() else old
    if torch.onnx.is_in_onnx_export():  # without the branch, ONNX Runtime would run every node even for no rows
        branched: Sequence[Tensor] = torch.cond(wanted.any(), chosen, lambda: tuple(tensor.clone() for tensor in old))
        return branched
    pairs = zip(old, amend(*old, *more), strict=True)
    return [new.where(wanted.view(-1, *[1] * (new.ndim - 1)), tensor) for tensor, new in pairs]


def groups(sizes: Sequence[Sequence[int]]) -> list[list[int]]:
    """The positions of equal `sizes`. In a traced graph, where sizes cannot be compared, each is alone."""
    found: dict[Hashable, list[int]] = {}
    for position, size in enumerate(sizes):
        found.setdefault(position if torch.compiler.is_compiling() else tuple(size), []).append(position)
    return list(found.values())


def join(parts: Iterator[Tensor], rows: int, differentiable: bool = False) -> Tensor:
    """`torch.cat` of parts with `rows` in all. The host fills the result as they come, to halve the fresh memory."""
    first = next(parts)
    if differentiable or first.requires_grad or not on_host(first):
        return torch.cat([first, *parts])
    if len(first) == rows:
        return first
    whole, start = first.new_empty(rows, *first.shape[1:]), 0
    for part in chain([first], parts):
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def in_chunks(function: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """`function(*images)`, on a CPU a few images at a time, so that its temporaries stay in the cache."""
    size = max(1, (1 << 17) // math.prod(images[0].shape[1:]))
    return join((function(*chunk) for chunk in in_parts(size, *images)), images[0].shape[0])
