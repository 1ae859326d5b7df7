"""What the models return: named tensors with one row a face."""

import ast
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


@dataclass(frozen=True, eq=False)
class Rows:
    """Tensors that share their first dimension. Index or move them together."""

    def _tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def __len__(self) -> int:
        return len(next(iter(self._tensors().values())))

    def __getitem__(self, rows: int | slice | list[int] | Tensor) -> Self:
        """Select faces by number, slice or mask. A single face keeps its first dimension."""
        if isinstance(rows, int) or (isinstance(rows, Tensor) and rows.ndim == 0):
            rows = [int(rows)]
        return replace(self, **{name: value[rows] for name, value in self._tensors().items()})

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to`, except that masks and indices keep their dtype."""

        def move(value: Tensor) -> Tensor:
            if value.is_floating_point():
                return value.to(*args, **kwargs)
            device = torch.empty(0, device=value.device).to(*args, **kwargs).device
            return value.to(device, non_blocking=kwargs.get("non_blocking", False))

        return replace(self, **{name: move(value) for name, value in self._tensors().items()})


def register_pytree(cls: type[Rows]) -> None:
    """Let `torch.export`, `torch.compile` and `tree_map` see a result's tensors. Other fields are constants."""

    def flatten(rows: Rows) -> tuple[list[Tensor], Any]:
        tensors = rows._tensors()
        rest = tuple((field.name, getattr(rows, field.name)) for field in fields(rows) if field.name not in tensors)
        return list(tensors.values()), (tuple(tensors), rest)

    def flatten_with_keys(rows: Rows) -> tuple[list[tuple[Any, Tensor]], Any]:
        return [(pytree.GetAttrKey(name), value) for name, value in rows._tensors().items()], flatten(rows)[1]

    pytree.register_pytree_node(
        cls,
        flatten,
        lambda values, context: cls(**dict(zip(context[0], values, strict=True)), **dict(context[1])),
        serialized_type_name=f"torchface.{cls.__name__}",
        to_dumpable_context=repr,
        from_dumpable_context=ast.literal_eval,
        flatten_with_keys_fn=flatten_with_keys,
    )


@dataclass(frozen=True, eq=False)
class Detections(Rows):
    """The N faces of a batch, by image and then by falling score."""

    boxes: Tensor
    """(N, 4) xyxy, with the forehead. A face cut by the frame may reach outside the image."""
    scores: Tensor
    """(N,) in [0, 1]; 1 for a box that was given."""
    roll: Tensor
    """(N,) degrees in [-180, 180], positive when the head leans clockwise in the picture."""
    image_index: Tensor
    """(N,) int64: the face's image in the batch."""


@dataclass(frozen=True, eq=False)
class Faces(Detections):
    """The N faces of a batch, with K landmarks each."""

    points: Tensor
    """(N, K, 2) x, y in the input's pixels."""
    confidence: Tensor
    """(N, K) in [0, 1]."""
    inliers: Tensor
    """(N, K) bool: True where seen, False where the shape model supplied the point."""
    names: tuple[str, ...]
    maps: Tensor | None = None
    """(N, K, h, w) GLVQ confidence in [-1, 1], if the call asked for `maps=True`."""
    map_matrix: Tensor | None = None
    """(N, 2, 3) from a map's cell x, y to the input's pixels, beside `maps`."""


register_pytree(Detections)
register_pytree(Faces)
