"""A close look at small parts of a face, which moves each point's best candidate by a fraction of a cell."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import InputError
from torchface.models.glance import Glance
from torchface.models.settings import Part
from torchface.nn.affine import transform
from torchface.nn.precision import no_autocast, widen
from torchface.nn.pyramid import Croppable
from torchface.points import indices


class Refiner(Glance):
    """One network reads a patch round each part. It gives a place, and a logit that it is right, for each slot.

    A slot is a point of a part. A part's twin is a second patch, read in a mirror into the same slots.
    """

    crop = 32
    members: Tensor
    """(P, K): the weights of the points in each patch's centre."""
    sides: Tensor
    """(P, 2) in frames. A twin's width is negative."""
    sources: Tensor
    """(K,): each point's place among the P·S slots of all patches. 0 for a point in no part."""
    mixing: Tensor
    """(3, 2): from the maps' logit, the patch's and 1 to the logits of the patch's share and of the confidence."""

    def __init__(self, names: Sequence[str], parts: Sequence[Part]) -> None:
        named = [name for part in parts for name in (*part.points, *part.twins)]
        if len(set(named)) < len(named) or not all(
            part.points and len(part.twins) in (0, len(part.points)) and part.side > 0 for part in parts
        ):
            raise InputError("each part needs a positive side, points of its own, and a twin for all of them or none")
        self.slots = sum(len(part.points) for part in parts)
        super().__init__([0.0] * 3 * self.slots, (32, 48, 96), (1, 1, 0), 192)
        sides: list[list[float]] = []
        members, sources, first = [], torch.zeros(len(names), dtype=torch.long), 0
        for part in parts:
            for group, width in ((part.points, part.side), (part.twins, -part.side))[: 1 + bool(part.twins)]:
                rows = torch.tensor(indices(names, group))
                sources[rows] = len(sides) * self.slots + first + torch.arange(len(rows))
                members.append(F.one_hot(rows, len(names)).float().mean(0))
                sides.append([width, part.side])
            first += len(part.points)
        self.register_buffer("members", torch.stack(members), persistent=False)
        self.register_buffer("sides", torch.tensor(sides), persistent=False)
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("mixing", torch.tensor([[0.0, 0.5], [0.0, 0.5], [0.0, 0.0]]))

    def centres(self, points: Tensor) -> Tensor:
        """The patches' centres `(N, P, 2)`, for `points` `(N, K, 2)`."""
        with no_autocast(points):
            return (points.mT @ self.members.to(points).T).mT

    def patch_frames(self, frames: Tensor, centres: Tensor) -> Tensor:
        """`(N, P, 2, 3)` for `centres` `(N, P, 2)` in the image."""
        return torch.cat([frames[:, None, :, :2] * self.sides[:, None], centres[..., None]], 3)

    def read(self, crops: Tensor) -> Tensor:
        """`(N, S, 3)`: x and y in the patch, and the logit."""
        values = self.look(crops)[1].unflatten(1, (-1, 3))
        return torch.cat([values[..., :2] / 4, values[..., 2:]], 2)

    def opinions(self, images: Croppable, index: Tensor, frames: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """From rough `points` `(N, K, 2)` in `frames`, the patches' own, and their logits `(N, K)`."""
        centres, count = self.centres(points), len(self.sides)
        patches = self.patch_frames(frames, transform(frames, centres)).flatten(0, 1)
        values = self.read(images.crop(index[:, None].expand(-1, count).flatten(), patches, self.crop))
        values, patch = values.view(-1, count * self.slots, 3)[:, self.sources], self.sources // self.slots
        return torch.addcmul(centres[:, patch], values[..., :2], self.sides[patch]), values[..., 2]

    def forward(
        self, images: Croppable, index: Tensor, frames: Tensor, candidates: Tensor, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`candidates` `(N, K, M, 2)` and their `confidence` `(N, K, M)`, with the first of each point improved."""
        rough, sure, seen = candidates[:, :, 0], confidence[:, :, :1], self.members.any(0)[:, None]
        close, logit = self.opinions(images, index, frames, rough)
        for_maps, for_patch, bias = widen(self.mixing)
        share, surer = (sure.logit(1e-6) * for_maps + logit[..., None] * for_patch + bias).sigmoid().split(1, 2)
        return (
            torch.cat([rough.lerp(close, share * seen)[:, :, None], candidates[:, :, 1:]], 2),
            torch.cat([surer.where(seen, sure), confidence[:, :, 1:]], 2),
        )
