"""A slow landmarker on DINOv2's features (Oquab et al., Apache 2.0), which labels WIDER's faces. It is not shipped.

What DINOv2 learned from other photos carries the labels over to profiles, hands, helmets and face paint.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm, trange
from transformers import Dinov2Model
from turning import MIRROR

from torchface import Landmarker, read_image
from torchface.io.checkpoint import read_checkpoint
from torchface.io.labels import Labels, Photo
from torchface.models.glance import box_frames, point_frames
from torchface.nn.affine import reflect, scale_of, transform, zoom
from torchface.nn.pyramid import Pyramid
from torchface.train import LabelledSet, LandmarkerSettings
from torchface.train.faces import Views
from torchface.train.frames import learn_shape, mirror_partners
from torchface.train.landmark_task import BOX_ALONE, LandmarkTask
from torchface.train.placing import Split
from torchface.train.run import Run

SETTINGS = LandmarkerSettings(crop=168, margin=1.35, widths=(16, 64), depths=(0, 0), merges=(), min_confidence=0.0)
NARROWEST = 25
"""Pixels. A narrower face shows too little."""
FROZEN, KEPT = 3, 10
"""Of the transformer's 12 layers."""


class Dino(nn.Module):
    """Features at twice the resolution of the transformer's patches."""

    stride, channels = 7, 64

    def __init__(self) -> None:
        super().__init__()
        self.transformer = Dinov2Model.from_pretrained(
            "facebook/dinov2-small", num_hidden_layers=KEPT, attn_implementation="eager"
        )
        self.transformer.requires_grad_(False).encoder.layer[FROZEN:].requires_grad_()
        self.split = nn.Linear(2 * self.transformer.config.hidden_size, 4 * 96)
        self.merge = nn.Conv2d(96, self.channels, 3, padding=1)

    def forward(self, grey: Tensor) -> Tensor:
        layers = self.transformer(grey.expand(-1, 3, -1, -1), output_hidden_states=True).hidden_states
        tokens = torch.cat([F.layer_norm(layers[n][:, 1:], layers[n].shape[2:]) for n in (KEPT - 3, KEPT)], 2)
        cells = F.gelu(self.split(tokens)).mT.unflatten(2, (grey.shape[2] // 14, -1))
        return self.merge(F.pixel_shuffle(cells, 2))


class Labelling(LandmarkTask):
    def lesson(self, count: int) -> Views:
        """A third of the views are as coarse as most of WIDER's faces."""
        size, margin = SETTINGS.crop, SETTINGS.margin
        views = self.objects.spoil(self.objects.views(count, self.objects.frames, BOX_ALONE, size, margin), margin, 0.3)
        coarse = F.interpolate(views.crops[::3], int(torch.randint(32, 72, ())), mode="bilinear", antialias=True)
        views.crops[::3] = F.interpolate(coarse, size, mode="bilinear")
        return views


def _blank(names: Sequence[str], settings: LandmarkerSettings = SETTINGS) -> Landmarker:
    model = Landmarker(names, settings)
    model.framer, model.finder.features = None, Dino()
    model.finder.pitch = Dino.stride * SETTINGS.margin / SETTINGS.crop
    return model


def load(path: Path) -> Landmarker:
    checkpoint = read_checkpoint(path, "landmarker")
    model = _blank(checkpoint.description["names"], LandmarkerSettings(**checkpoint.description["settings"]))
    checkpoint.load_into(model)
    return model.requires_grad_(False).eval()


def train(sets: Sequence[LabelledSet], run: Run) -> Landmarker:
    """It has a loop of its own, since the transformer needs a far lower rate than the layers after it."""
    split, options = Split.of(sets, run.options), run.options
    model, packed = _blank(split.names), split.pack(run, SETTINGS.crop)
    objects = packed.place(model, learn_shape(model, packed.points[packed.training], MIRROR), framed=False)
    task = Labelling(model, objects[packed.training], objects[~packed.training])
    task.mixed_precision = True
    task.start_prototypes()
    groups = [
        [p for name, p in model.named_parameters() if ("transformer" in name) == inner] for inner in (True, False)
    ]
    rates = options.lr / 12, options.lr
    adam = torch.optim.Adam([{"params": p, "lr": lr} for p, lr in zip(groups, rates, strict=True)], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        adam, [*rates], options.steps, pct_start=0.06, anneal_strategy="linear"
    )
    for step in (bar := trange(options.steps, desc="training", mininterval=30)):
        task.mce.seek(step / options.steps)
        loss = task(options.batch_size)
        adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        adam.step()
        schedule.step()
        bar.set_postfix(loss=float(loss.detach()), refresh=False)
    with torch.no_grad():
        return task.calibrated().requires_grad_(False)


def _answer(model: Landmarker, pyramid: Pyramid, index: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    with torch.autocast(frames.device.type, torch.bfloat16):
        maps = model.finder(pyramid.crop(index, zoom(frames, SETTINGS.margin), SETTINGS.crop))
    fit = model.shape(*model.finder.candidates(maps))
    return transform(frames, fit.points), fit.confidence


def _points(model: Landmarker, photo: Photo) -> Tensor:
    """The mean of the answers for each box and, framed by that, its mirror image; NaN where they differ or doubt."""
    device, partners = model.shape.mean.device, mirror_partners(model.names, model.shape.mean, None)
    pyramid = Pyramid.build([read_image(photo.path, grey=True)[None].to(device)])
    index = torch.zeros(len(photo.boxes), dtype=torch.long, device=device)
    frames = box_frames(photo.boxes.to(device), index)
    frames[:, 1, 2] += 0.1 * scale_of(frames)  # the box takes in the forehead
    plain, sure = _answer(model, pyramid, index, frames)
    frames = reflect(point_frames(model.shape.mean, plain, 1.0))
    mirrored, also_sure = (part[:, partners] for part in _answer(model, pyramid, index, frames))
    alike = (plain - mirrored).norm(dim=2) < 0.06 * scale_of(frames)[:, None]
    kept = alike & (sure + also_sure > 0.5) & (alike.float().mean(1, keepdim=True) > 0.75)
    return ((plain + mirrored) / 2).where(kept[..., None] & (kept.sum(1) > 25)[:, None, None], torch.nan).cpu()


def labelled(boxes: LabelledSet, model: Landmarker) -> LabelledSet:
    """A set with boxes alone, with model-labelled points for the faces that are wide enough."""

    def label(labels: Labels) -> Labels:
        photos = []
        for photo in tqdm(labels.photos, desc="labelling"):
            if (wide := ~photo.ignore & (photo.boxes[:, 2] - photo.boxes[:, 0] >= NARROWEST)).any():
                photo = replace(photo, boxes=photo.boxes[wide], ignore=photo.ignore[wide])
                photos.append(replace(photo, points=_points(model, photo)))
        return replace(labels, names=model.names, photos=photos)

    assert boxes.validation is not None
    return replace(boxes, labels=label(boxes.labels), validation=label(boxes.validation))
