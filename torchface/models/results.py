"""What the models return: named tensors with one row a face."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torchface.errors import InputError
from torchface.models.pose import yaw_and_pitch
from torchface.points import CORE_13, IBUG_68, PUPILS, indices

if TYPE_CHECKING:  # torchvision takes nearly as long to import as torch does
    from torchvision import tv_tensors

LAYOUTS = {5: (*PUPILS, "nose_tip", "right_mouth_corner", "left_mouth_corner"), 13: CORE_13, 68: IBUG_68}


@dataclass(frozen=True, eq=False)
class Rows:
    """Tensors that share their first dimension. Index or move them together."""

    def _tensors(self) -> dict[str, Tensor]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def __len__(self) -> int:
        return len(next(iter(self._tensors().values())))

    def __getitem__(self, rows: int | slice | list[int] | Tensor) -> Self:
        """Select faces by number, slice or mask. A single face keeps its first dimension."""
        if isinstance(rows, int) or (isinstance(rows, Tensor) and rows.ndim == 0):
            rows = [int(rows)]
        return replace(self, **{name: value[rows] for name, value in self._tensors().items()})

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """One or more results end to end. `image_index` is left as it is."""
        joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0]._tensors()}
        return replace(parts[0], **joined)

    def per_image(self, count: int) -> list[Self]:
        """The result for each of `count` images, as a call on that image alone would give it."""
        index = self._tensors()["image_index"]
        counts, order = torch.bincount(index, minlength=count).tolist(), index.argsort(stable=True)
        if len(counts) != count:
            raise InputError(f"count must be the number of images, at least {len(counts)}, not {count}")
        columns = {name: value[order] for name, value in self._tensors().items()}
        columns["image_index"].zero_()
        parts = zip(*(column.split(counts) for column in columns.values()), strict=True) if count else ()
        return [replace(self, **dict(zip(columns, part, strict=True))) for part in parts]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to`, except that masks and indices keep their dtype."""

        def move(value: Tensor) -> Tensor:
            if value.is_floating_point():
                return value.to(*args, **kwargs)
            device = torch.empty(0, device=value.device).to(*args, **kwargs).device
            return value.to(device, non_blocking=kwargs.get("non_blocking", False))

        return replace(self, **{name: move(value) for name, value in self._tensors().items()})

    def numpy(self) -> dict[str, np.ndarray]:
        """Each tensor as an array on the host, by its field's name."""
        return {
            name: (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            for name, value in self._tensors().items()
        }


def register_pytree(cls: type[Rows]) -> None:
    """Let `torch.export`, `torch.compile` and `tree_map` see a result's tensors. Other fields are constants."""

    def flatten(rows: Rows) -> tuple[list[Tensor], Any]:
        tensors = rows._tensors()
        rest = tuple((each.name, getattr(rows, each.name)) for each in fields(rows) if each.name not in tensors)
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

    def to_bounding_boxes(self, size: tuple[int, int]) -> "tv_tensors.BoundingBoxes":
        """The boxes for torchvision's transforms, on an image of `size` (height, width).

        torchvision puts a pixel's centre at the half, so these are 0.5 more than `boxes`.
        """
        from torchvision import tv_tensors

        return tv_tensors.BoundingBoxes(self.boxes + 0.5, format="XYXY", canvas_size=tuple(size), clamping_mode=None)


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

    def point(self, name: str) -> Tensor:
        """(N, 2): one point of every face."""
        return self.points[:, indices(self.names, [name])[0]]

    def subset(self, layout: int | Sequence[str]) -> Self:
        """The same faces with some of their points: the 5-, 13- or 68-point layout, or any names in any order."""
        if isinstance(layout, int) and layout not in LAYOUTS:
            raise InputError(f"there is no {layout}-point layout; choose from {list(LAYOUTS)}, or give names")
        names = LAYOUTS[layout] if isinstance(layout, int) else (layout,) if isinstance(layout, str) else tuple(layout)
        columns = indices(self.names, names)
        return replace(
            self,
            points=self.points[:, columns],
            confidence=self.confidence[:, columns],
            inliers=self.inliers[:, columns],
            names=names,
            maps=None if self.maps is None else self.maps[:, columns],
        )

    @property
    def yaw(self) -> Tensor:
        """(N,) degrees, estimated from the points: positive when the face turns to the picture's right."""
        return yaw_and_pitch(self.points, self.names)[0]

    @property
    def pitch(self) -> Tensor:
        """(N,) degrees, estimated from the points: positive when the face looks up."""
        return yaw_and_pitch(self.points, self.names)[1]

    def to_keypoints(self, size: tuple[int, int]) -> "tv_tensors.KeyPoints":
        """The (N, K, 2) points for torchvision's transforms, on an image of `size` (height, width)."""
        from torchvision import tv_tensors

        return tv_tensors.KeyPoints(self.points, canvas_size=tuple(size))


@dataclass(frozen=True, eq=False)
class Tracks(Faces):
    """The faces of a run of frames, by frame and then by identity. `image_index` is the frame's place in the call."""

    track_id: Tensor = field(kw_only=True)
    """(N,) int64, from 0 in order of appearance."""


register_pytree(Detections)
register_pytree(Faces)
register_pytree(Tracks)
