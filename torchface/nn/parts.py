"""Work on the host a few rows at a time, so that temporaries stay in the cache."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from torchface.errors import on_host


def in_parts(size: int, *tensors: Tensor) -> Iterable[Sequence[Tensor]]:
    """The rows of `tensors`: `size` at a time on the host, and all at once on a GPU or in a traced graph."""
    if not on_host(tensors[0]) or tensors[0].shape[0] <= max(size, 1):
        return [tensors]
    return zip(*(tensor.split(max(size, 1)) for tensor in tensors), strict=True)
