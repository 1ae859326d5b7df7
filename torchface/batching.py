"""Take a stream of pictures in batches, or some way ahead, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator


def bounded[T](items: Iterable[T], pixels_of: Callable[[T], int], most: int, budget: int) -> Iterator[list[T]]:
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


def ahead[T](
    items: Iterable[T], most: int, pixels_of: Callable[[T], int] = lambda _: 0, budget: int = 0
) -> Iterator[T]:
    """`items` in order, each once `most` later ones have been drawn, or enough of them to pass `budget` pixels.

    Where drawing an item starts work in a thread, that much work is under way.

    >>> stream = iter(range(9))
    >>> next(ahead(stream, 3)), next(stream)
    (0, 4)
    """
    waiting: deque[T] = deque()
    pixels = 0
    for item in items:
        waiting.append(item)
        pixels += pixels_of(item)
        while len(waiting) > most or (len(waiting) > 1 and pixels > budget):
            pixels -= pixels_of(waiting[0])
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
