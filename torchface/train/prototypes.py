"""Pictures of a landmarker's prototypes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import make_grid

from torchface.errors import InputError
from torchface.io.images import read_image
from torchface.io.labels import Labels
from torchface.models.glance import box_frames
from torchface.models.landmarker import Landmarker
from torchface.nn.affine import compose, helmert_matrix, zoom
from torchface.nn.glvq import glvq_confidence
from torchface.nn.pyramid import Pyramid

TILE = 72
MOST_PHOTOS = 300


@torch.no_grad()
def draw_prototypes(model: Landmarker, labels: Labels | None = None) -> Tensor:
    """A uint8 `(3, H, W)` sheet: a row for each point, its positive prototypes first and then its negative ones.

    A gradient prototype is drawn as strokes along its edges. A learned one is shown as the patch of `labels` whose
    features are nearest to it: among the peaks of its point's maps if it is positive, else among the other cells.
    """
    if model.settings.features == "gradients":
        tiles = _strokes(model)
    elif labels is None:
        raise InputError("learned prototypes are shown by their nearest patches, so labels are needed")
    else:
        tiles = _nearest_patches(model, labels)
    count = model.settings.prototypes
    tiles = tiles.view(-1, 2, count, 1, TILE, TILE).flip(1).flatten(0, 2).cpu()
    return (make_grid(tiles, 2 * count, pad_value=1.0) * 255).round().byte()


def _strokes(model: Landmarker) -> Tensor:
    glvq = model.finder.glvq
    cells = glvq.prototypes.view(-1, glvq.in_features, glvq.kernel_size, glvq.kernel_size)
    cells = (cells - cells.mean(1, keepdim=True)).relu()
    line = torch.arange(9.0, device=cells.device) - 4
    angles = torch.arange(glvq.in_features, device=cells.device)[:, None, None] * math.tau / glvq.in_features
    across = angles.cos() * line + angles.sin() * line[:, None]
    stroke = (-(across - 0.5).square()).exp() * (torch.hypot(line, line[:, None]) < 4.6)
    tiles = F.interpolate(F.conv_transpose2d(cells, stroke[:, None], stride=9), TILE, mode="bilinear")
    return tiles / tiles.amax((2, 3), keepdim=True).clamp_min(1e-6)


def _nearest_patches(model: Landmarker, labels: Labels) -> Tensor:
    finder, settings = model.finder, model.settings
    prototypes = finder.glvq.prototypes.flatten(0, 2)
    best, tiles = torch.full_like(prototypes[:, 0], torch.inf), prototypes.new_zeros(len(prototypes), 1, TILE, TILE)
    for photo in [photo for photo in labels.photos if not photo.ignore.all()][:MOST_PHOTOS]:
        pyramid = Pyramid.build([read_image(photo.path, grey=True)[None].to(best.device)])
        boxes = photo.boxes[~photo.ignore].to(best.device)
        index = torch.zeros(len(boxes), dtype=torch.long, device=best.device)
        frames = box_frames(boxes, torch.zeros_like(boxes[:, 0]))
        frames = frames if model.framer is None else model.framer(pyramid, index, frames)
        features = finder.embed(pyramid.crop(index, zoom(frames, settings.margin), settings.crop))
        confidence = glvq_confidence(finder.glvq.dense(features), 2)
        peak = (confidence == confidence.amax((2, 3), keepdim=True)).transpose(0, 1).flatten(1)
        own_class = torch.stack([~peak, peak], 1).repeat_interleave(settings.prototypes, 1).flatten(0, 1)
        distances = torch.cdist(prototypes, features.movedim(1, 3).flatten(0, 2))
        distance, cell = distances.masked_fill(~own_class, torch.inf).min(1)
        better = distance < best
        face, y, x = torch.unravel_index(cell[better], (len(boxes), *features.shape[2:]))
        ticks = finder.ticks(features)
        patch = helmert_matrix(torch.full_like(ticks[x], 0.4), torch.zeros_like(ticks[x]), ticks[x], ticks[y])
        best[better], tiles[better] = distance[better], pyramid.crop(index[face], compose(frames[face], patch), TILE)
    return tiles
