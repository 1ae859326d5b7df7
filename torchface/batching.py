"""Group a stream of pictures into batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def bounded(items: Iterable[T], pixels_of: Callable[[T], int], most: int, budget: int) -> Iterator[list[T]]:
    """`items` in order, in lists of at most `most` items and `budget` pixels. One item always fits.

    >>> list(bounded([5, 5, 1, 30, 1, 1, 1, 1], int, most=3, budget=10))
    [[5, 5], [1], [30], [1, 1, 1], [1]]
    """
    batch: list[T] = []
    pixels = 0
    for item in items:
        if batch and pixels + pixels_of(item) > budget:
            yield batch
            batch, pixels = [], 0
        batch.append(item)
        pixels += pixels_of(item)
        if len(batch) == most or pixels >= budget:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch
