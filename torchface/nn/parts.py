"""Work a few rows at a time, so that temporaries stay in the host's cache, or within a GPU's memory."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from torchface.errors import on_host

_GPU_FACTOR = 256
"""A GPU takes parts this many times as large as the host's, so that their work outlasts their launching."""


def least(a: Any, b: Any) -> Any:
    """`min` for traced code. It does not fix the sizes of an exported graph.

    PyTorch 2.11 cannot compile `sym_min` of plain ints, and 2.16 cannot export `min` of a setting inside `torch.cond`.
    """
    if isinstance(a, float) or isinstance(b, float):
        return b if b < a else a
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else torch.sym_min(a, b)


def most(a: Any, b: Any) -> Any:
    """`max`, as `least` is `min`."""
    if isinstance(a, float) or isinstance(b, float):
        return b if b > a else a
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else torch.sym_max(a, b)


def _rows(like: Tensor, budget: int, cost: int) -> int:
    return max(budget * (1 if on_host(like) else _GPU_FACTOR) // cost, 1)


def in_parts(budget: int, *tensors: Tensor, cost: int = 1) -> Iterable[Sequence[Tensor]]:
    """The rows of `tensors`, each of this `cost`, in parts that fit the host's `budget`. A traced graph takes all.

    >>> [part.tolist() for (part,) in in_parts(100, torch.arange(3), cost=40)]
    [[0, 1], [2]]
    """
    if torch.compiler.is_compiling() or tensors[0].shape[0] <= (size := _rows(tensors[0], budget, cost)):
        return [tensors]
    return zip(*(tensor.split(size) for tensor in tensors), strict=True)


def merged(parts: Iterable[Tensor], budget: int, cost: int) -> Iterator[Tensor]:
    """The rows of `parts` in fewer parts, up to the size that `in_parts` gives."""
    waiting: list[Tensor] = []
    traced = torch.compiler.is_compiling()
    for part in parts:
        if waiting and not traced and sum(map(len, waiting)) + len(part) > _rows(part, budget, cost):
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
    """`function(*images)`, a part of the images at a time."""
    chunks = in_parts(1 << 17, *images, cost=math.prod(images[0].shape[1:]))
    return join((function(*chunk) for chunk in chunks), images[0].shape[0])
