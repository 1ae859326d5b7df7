"""Model-labelled points, from the large landmarker, where the training sets have none."""

from dataclasses import replace

import torch
from torch import Tensor

from torchface import Landmarker, read_image
from torchface.io.labels import Photo
from torchface.models.glance import box_frames
from torchface.nn.affine import reflect, scale_of
from torchface.nn.pyramid import Pyramid
from torchface.train import LabelledSet
from torchface.train.frames import mirror_partners

NARROWEST = 30
"""Pixels. A narrower face shows too little."""


def _answers(model: Landmarker, photos: list[Photo]) -> tuple[Tensor, Tensor]:
    """The mean of the answers for each face and its mirror image, and which points both saw in the same place."""
    device = model.shape.mean.device
    pyramid = Pyramid.build([read_image(photo.path, grey=True)[None].to(device) for photo in photos])
    index = torch.cat([torch.full((len(photo.boxes),), number) for number, photo in enumerate(photos)]).to(device)
    frames = box_frames(torch.cat([photo.boxes for photo in photos]).to(device), torch.zeros_like(index))
    partners = mirror_partners(model.names, model.shape.mean, None)
    _, plain, _, seen = model.locate(pyramid, index, frames)
    _, other, _, seen_other = model.locate(pyramid, index, reflect(frames))
    gaps = (plain - other[:, partners]).norm(dim=2) / scale_of(frames)[:, None]
    return ((plain + other[:, partners]) / 2).cpu(), (seen & seen_other[:, partners] & (gaps < 0.04)).cpu()


def filled(labelled: LabelledSet, model: Landmarker) -> LabelledSet:
    """`labelled` with its missing training points filled in. Its own labels, and its validation set, stay as they are.

    In a set with boxes alone, a face is kept if the model is sure of most of its points.
    """
    photos = []
    for photo in labelled.labels.photos:
        keep = ~photo.ignore & (photo.boxes[:, 2] - photo.boxes[:, 0] >= NARROWEST)
        points = photo.points if labelled.labels.names else torch.full((len(keep), len(model.names), 2), torch.nan)
        if keep.any():
            photos.append(replace(photo, boxes=photo.boxes[keep], points=points[keep], ignore=photo.ignore[keep]))
    done = []
    for first in range(0, len(photos), 64):
        batch = photos[first : first + 64]
        points, sure = _answers(model, batch)
        sure &= sure.float().mean(1, keepdim=True) > 0.6
        guesses = points.masked_fill(~sure[..., None], torch.nan).split([len(photo.boxes) for photo in batch])
        done += [
            replace(photo, points=torch.where(photo.points.isnan(), guess, photo.points))
            for photo, guess in zip(batch, guesses, strict=True)
        ]
    labels = replace(labelled.labels, names=model.names, photos=done)
    return replace(
        labelled, labels=labels, validation=labelled.validation if labelled.labels.names else replace(labels, photos=[])
    )
