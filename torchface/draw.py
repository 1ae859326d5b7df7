"""Draw results on the photo that they came from."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.models.results import Detections, Faces

Colour = tuple[int, int, int]

BOX: Colour = (64, 176, 255)
SEEN: Colour = (72, 255, 128)
SUPPLIED: Colour = (255, 112, 48)
_RIM: Colour = (16, 16, 16)
_CELLS_AT_ONCE = 1 << 22


def as_canvas(image: Tensor) -> Tensor:
    """A uint8 (3, H, W) copy of a grey or RGB image, uint8 or float in 0..1.

    >>> as_canvas(torch.ones(1, 1, 1)).flatten().tolist()
    [255, 255, 255]
    """
    check_shape("image", image, "C", "H", "W")
    if len(image) not in (1, 3):
        raise InputError(f"image must have 1 or 3 channels, and have them first, not shape {tuple(image.shape)}")
    if image.is_floating_point():
        image = (image.detach().float().clamp(0, 1) * 255).round().byte()
    if image.dtype != torch.uint8:
        raise InputError(f"image must be uint8 or float, not {image.dtype}")
    return image.expand(3, -1, -1).clone(memory_format=torch.contiguous_format)


def draw_dots(canvas: Tensor, points: Tensor, radius: Tensor | float, colour: Colour, opacity: float = 1.0) -> None:
    """Paint antialiased discs at (P, 2) sub-pixel `points` on a canvas from `as_canvas`, in place.

    `radius` is in pixels: one number, or (P,). Points that are NaN or out of the frame are left out.

    >>> canvas = as_canvas(torch.zeros(1, 1, 5))
    >>> draw_dots(canvas, torch.tensor([[2.0, 0.0]]), 1.0, (200, 0, 0))
    >>> canvas[0].tolist()
    [[0, 100, 200, 100, 0]]
    """
    if not len(points):
        return
    _, height, width = canvas.shape
    points = points.detach().to(canvas.device, torch.float32)
    radius = torch.as_tensor(radius).to(points).expand(len(points))
    reach = math.ceil(float(radius.max())) + 1
    steps = torch.arange(-reach, reach + 1).to(points)
    window = torch.cartesian_prod(steps, steps)
    pixels, paint = canvas.view(3, -1), points.new_tensor(colour)[:, None]
    chunk = max(1, _CELLS_AT_ONCE // len(window))
    for centres, radii in zip(points.split(chunk), radius.split(chunk), strict=True):
        cells = centres.round()[:, None] + window
        cover = (radii[:, None] + 0.5 - (cells - centres[:, None]).norm(dim=-1)).clamp(max=1)
        x, y = cells.unbind(-1)
        keep = (cover > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        index, inverse = (y[keep].long() * width + x[keep].long()).unique(return_inverse=True)
        alpha = cover.new_zeros(len(index)).scatter_reduce(0, inverse, cover[keep], "amax") * opacity
        pixels[:, index] = pixels[:, index].float().lerp(paint, alpha).round().byte()


def _draw_boxes(canvas: Tensor, boxes: Tensor, widths: Tensor, labels: Sequence[str]) -> None:
    """Draw in place, a channel at a time: a second copy of a large photo would double the memory."""
    for number, channel in enumerate(canvas):
        picture = Image.fromarray(channel.cpu().numpy()).copy()
        _draw_channel(picture, number, boxes, widths, labels)
        channel.copy_(torch.from_numpy(np.array(picture)))


def _draw_channel(picture: Image.Image, number: int, boxes: Tensor, widths: Tensor, labels: Sequence[str]) -> None:
    pen = ImageDraw.Draw(picture)
    # An edge far out of the frame is pulled in, but not so far that it shows.
    boxes = boxes.clamp(-max(picture.size), 2 * max(picture.size))
    for box, width, label in zip_longest(boxes.round().tolist(), widths.round().int().tolist(), labels):
        pen.rectangle(box, outline=BOX[number], width=width)
        if label:
            corner = (max(box[0], 0) + 2 * width, max(box[1], 0) + width)
            pen.text(corner, label, 255, font_size=8 + 5 * width, stroke_width=1 + width // 4, stroke_fill=_RIM[number])


def draw_faces(image: Tensor, faces: Detections, *, boxes: bool = True, labels: Sequence[str] = ()) -> Tensor:
    """A uint8 (3, H, W) copy of one (C, H, W) `image` with its `faces` (`Faces` or `Detections`) drawn on it.

    Points that were seen are green, and those that the shape model supplied are orange. Marks grow with the face.
    `labels` has a text for each box.

    >>> found = Detections(torch.tensor([[2.0, 2, 12, 12]]), torch.ones(1), torch.zeros(1), torch.zeros(1).long())
    >>> draw_faces(torch.zeros(1, 16, 16), found)[:, 2, 5].tolist()
    [64, 176, 255]
    """
    canvas = as_canvas(image)
    if not isinstance(faces, Detections):
        raise InputError(f"faces must be Faces or Detections, not {type(faces).__name__}")
    if len(faces.image_index.unique()) > 1:
        raise InputError("faces come from several images: take one of faces.per_image(count)")
    if labels and len(labels) != len(faces):
        raise InputError(f"there are {len(labels)} labels for {len(faces)} faces")
    if not len(faces):
        return canvas
    corners = faces.boxes.detach().float()
    sides = corners[:, 2:] - corners[:, :2]
    if not (corners.isfinite().all() and (sides >= 0).all()):
        raise InputError("faces.boxes must be finite, with x1 <= x2 and y1 <= y2")
    long_side = max(canvas.shape[1:])
    size = sides.prod(-1).sqrt().clamp(max=long_side)
    if boxes:
        # A large photo is seen shrunk, so even a small face's box needs a wide line there.
        widths = (size / 90).maximum((size / 12).clamp(max=long_side / 700)).clamp(min=1)
        _draw_boxes(canvas, corners, widths, labels)
    if isinstance(faces, Faces):
        radius = (size / 80).clamp(min=0.6)[:, None].expand_as(faces.inliers)
        draw_dots(canvas, faces.points.flatten(0, 1), radius.flatten() * 1.45, _RIM, opacity=0.5)
        for colour, chosen in ((SUPPLIED, ~faces.inliers), (SEEN, faces.inliers)):
            draw_dots(canvas, faces.points[chosen], radius[chosen], colour)
    return canvas
