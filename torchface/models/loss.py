"""A loss for generators: how far a picture's landmarks are from those of another."""

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_shape
from torchface.io.checkpoint import Source
from torchface.models.inputs import Boxes, Images, count_images
from torchface.models.landmarker import Landmarker
from torchface.points import eye_axis, has_eyes


class LandmarkLoss(nn.Module):
    """The mean distance between the landmarks of `generated` and of `target`, in the target's eye distances.

    The faces are found in `target`, and looked for in the same boxes of `generated`. Each point is weighted by its
    confidence in `target`. Gradients reach `generated` alone, and the loss is 0 where there is no face.

    Args:
        model: a shipped name or a checkpoint's path. If it has no eye corners, the unit is the box's size.
        value_range: black and white in float images, such as (-1, 1).

    >>> import torchface
    >>> target = torchface.read_image(torchface.SAMPLE) / 255
    >>> bool(LandmarkLoss()(target.roll(4, 2), target) > LandmarkLoss()(target, target))
    True
    """

    def __init__(self, model: Source = "default", *, value_range: tuple[float, float] = (0, 1)) -> None:
        super().__init__()
        self.landmarker = Landmarker.pretrained(model, value_range=value_range)

    def forward(
        self, generated: Images, target: Images, boxes: Boxes | None = None, *, image_index: Tensor | None = None
    ) -> Tensor:
        """The two have the same sizes. With `boxes`, as for `Landmarker`, no detector runs and nothing synchronises."""
        if count_images(generated) != count_images(target):
            raise InputError(f"generated has {count_images(generated)} images, but target has {count_images(target)}")
        pairs = (
            [(generated, target)]
            if isinstance(generated, Tensor) and isinstance(target, Tensor)
            else zip(generated, target, strict=True)
        )
        for one, other in pairs:
            check_shape("generated", one, *["*"] * (one.ndim - 2), *other.shape[-2:])
        roll = None
        with torch.no_grad():
            if boxes is None and (detector := self.landmarker.detector) is not None:
                faces = detector(target)
                boxes, image_index, roll = faces.boxes, faces.image_index, faces.roll
            wanted = self.landmarker(target, boxes, image_index=image_index, roll=roll)
        found = self.landmarker(generated, boxes, image_index=image_index, roll=roll)
        if has_eyes(wanted.names):
            unit = torch.linalg.vector_norm(eye_axis(wanted.points, wanted.names), dim=1)
        else:
            unit = (wanted.boxes[:, 2:] - wanted.boxes[:, :2]).prod(1).sqrt()
        distances = torch.linalg.vector_norm(found.points - wanted.points, dim=2) / unit.clamp_min(1e-3)[:, None]
        return (distances * wanted.confidence).sum() / wanted.confidence.sum().clamp_min(1e-6)
