"""Pictures of contours, of the pulses that they came from, and of the snakes on their way."""

import torch
from torch import Tensor
from torchvision.utils import make_grid

from torchface.draw import BOX, SEEN, SUPPLIED, as_canvas, draw_dots
from torchface.errors import InputError
from torchface.models.contours.result import Contours

_COLOURS = (BOX, SUPPLIED, SEEN, SEEN)
_NOSE = (255, 232, 64)


def _draw_curves(canvas: Tensor, curves: Tensor, radius: Tensor) -> None:
    """Paint (N, 4, P, 2) closed curves as rows of touching dots, of (N,) `radius`."""
    ends = curves.roll(-1, 2)
    count = int(((ends - curves).norm(dim=-1) / radius[:, None, None]).max().clamp(max=200)) + 1
    along = torch.arange(count).to(curves)[:, None] / count
    dots = torch.lerp(curves[..., None, :], ends[..., None, :], along).flatten(2, 3)
    for part, colour in zip(dots.unbind(1), _COLOURS, strict=True):
        draw_dots(canvas, part.flatten(0, 1), radius.repeat_interleave(part.shape[1]), colour)


def draw_contours(image: Tensor, contours: Contours) -> Tensor:
    """A uint8 (3, H, W) copy of one (C, H, W) `image`, with those of its `contours` that were found."""
    canvas = as_canvas(image)
    if len(contours.image_index.unique()) > 1:
        raise InputError("contours come from several images: take one of contours.per_image(count)")
    contours = contours[contours.found].to(torch.float32)
    if len(contours):
        face = contours.boxes()[:, 0].detach()
        radius = ((face[:, 2:] - face[:, :2]).amax(1).clamp(max=max(canvas.shape)) / 300).clamp(min=0.6)
        _draw_curves(canvas, contours.polygons().detach(), radius)
        draw_dots(canvas, contours.nose_tip, 3 * radius, _NOSE)
    return canvas


def _traced(contours: Contours) -> tuple[Tensor, Tensor, Tensor]:
    if contours.stimulus is None or contours.pulses is None or contours.evolution is None:
        raise InputError("contours has no trace: call the localizer with trace=True")
    if len(contours) != 1:
        raise InputError(f"contours must be one face's, not {len(contours)}: choose with contours[i]")
    return contours.stimulus.detach(), contours.pulses[0], contours.evolution[0].detach().float()


def pulse_frames(contours: Contours) -> Tensor:
    """(12, 3, 256, 256) uint8 for one traced face: each pulse in white, over the earlier ones in grey."""
    pulses = _traced(contours)[1].byte()
    return (pulses * 165 + pulses.cumsum(0, dtype=torch.uint8) * 90)[:, None].expand(-1, 3, -1, -1)


def snake_frames(contours: Contours) -> Tensor:
    """(T, 3, 256, 256) uint8 for one traced face: its snakes on the close-up, from start to end."""
    stimulus, _, evolution = _traced(contours)
    frames = as_canvas(stimulus).repeat(len(evolution), 1, 1, 1)
    for frame, curves in zip(frames, evolution, strict=True):
        _draw_curves(frame, curves[None], curves.new_full((1,), 0.8))
    return frames


def draw_trace(contours: Contours) -> Tensor:
    """One uint8 (3, H, W) sheet for one traced face: two rows of pulses, then six moments of the snakes."""
    snakes = snake_frames(contours)
    moments = torch.linspace(0, len(snakes) - 1, 6).round().long()
    return make_grid(torch.cat([pulse_frames(contours), snakes[moments]]), nrow=6, pad_value=128)
