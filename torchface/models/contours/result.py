"""What `ContourLocalizer` returns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.models.results import Rows, register_pytree

PARTS = ("face", "mouth", "right_eye", "left_eye")


def fill_polygons(polygons: Tensor, height: int, width: int) -> Tensor:
    """(..., height, width) bool: the pixels whose centres lie in closed (..., P, 2) polygons, by the even-odd rule.

    >>> fill_polygons(torch.tensor([[0.5, -1], [2.5, -1], [2.5, 0.5], [0.5, 0.5]]), 2, 4).int().tolist()
    [[0, 1, 1, 0], [0, 0, 0, 0]]
    """
    check_shape("polygons", polygons, *polygons.shape[:-2], "P", 2)
    if height < 1 or width < 1:
        raise InputError(f"height and width must be positive, not {height} and {width}")
    polygons = polygons.detach().to(torch.promote_types(polygons.dtype, torch.float32))
    (x0, y0), (x1, y1) = (corners[..., None, :, :].unbind(-1) for corners in (polygons, polygons.roll(-1, -2)))
    y = torch.arange(height, device=polygons.device)[:, None]
    crosses = (y0 <= y) != (y1 <= y)
    columns = (x0 + (y - y0) / (y1 - y0) * (x1 - x0)).nan_to_num(0.0).ceil().clamp(0, width).long()
    # Each edge flips its row from the crossing on. uint8 wraps round at an even number, so the parity is right.
    flips = torch.zeros(*columns.shape[:-1], width + 1, dtype=torch.uint8, device=polygons.device)
    flips.scatter_add_(-1, columns, crosses.to(torch.uint8))
    return flips[..., :width].cumsum(-1, dtype=torch.uint8).bitwise_and_(1).bool()


@dataclass(frozen=True, eq=False)
class Contours(Rows):
    """Closed, clockwise curves of N faces in the input's pixels. Left and right are the subject's."""

    face: Tensor
    """(N, P, 2) x, y."""
    mouth: Tensor
    """(N, P, 2)"""
    right_eye: Tensor
    """(N, P, 2)"""
    left_eye: Tensor
    """(N, P, 2)"""
    nose_tip: Tensor
    """(N, 2)"""
    found: Tensor
    """(N,) bool. Where it is False the row's coordinates are finite, but mean nothing."""
    image_index: Tensor
    """(N,) int64: the face's image in the batch."""
    pulse_numbers: Tensor
    """(N, 5) int64: the pulses used for the four `PARTS` and the nose, counted from 1; 0 where none was."""
    stimulus: Tensor | None = None
    """(N, 256, 256): the equalised close-up. It and the fields below come with `trace=True`."""
    pulses: Tensor | None = None
    """(N, 12, 256, 256) bool."""
    evolution: Tensor | None = None
    """(N, T, 4, P, 2): the `PARTS` from start to end, in the close-up's pixels."""
    matrix: Tensor | None = None
    """(N, 2, 3) from the close-up's pixels to the input's."""

    def polygons(self) -> Tensor:
        """(N, 4, P, 2): face, mouth, right eye and left eye."""
        return torch.stack([self.face, self.mouth, self.right_eye, self.left_eye], 1)

    def boxes(self) -> Tensor:
        """(N, 4, 4): the xyxy box round each of the `polygons`."""
        polygons = self.polygons()
        return torch.cat([polygons.amin(2), polygons.amax(2)], 2)

    def masks(self, height: int, width: int) -> Tensor:
        """(N, 4, height, width) bool: the inside of each of the `polygons`, and nothing for a face not found."""
        return fill_polygons(self.polygons(), height, width) & self.found[:, None, None, None]


register_pytree(Contours)
