"""Give a landmarker a close look at small parts of its objects."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.io.checkpoint import Source
from torchface.models.landmarker import Landmarker
from torchface.models.refiner import Refiner
from torchface.models.settings import FACE_PARTS, Part
from torchface.nn.affine import zoom
from torchface.nn.embedding import add_norms, fold_norms
from torchface.nn.pyramid import Pyramid
from torchface.train.faces import SPARE, Jitter, Objects, unsteadiness
from torchface.train.landmark_task import AFTER_FRAMER, LandmarkTask
from torchface.train.loop import fit, seeded
from torchface.train.options import Data, Options, describe, labelled_sets
from torchface.train.placing import objects_for
from torchface.train.run import Run

AFTER_MAPS = Jitter(shift=0.04, log_size=0.06, degrees=5)
NEAR = 0.12
"""A patch is right about a point within this share of its side."""


def train_refiner(
    labels: Data,
    output: Source,
    options: Options | None = None,
    *,
    model: Source,
    parts: Sequence[Part] = FACE_PARTS,
) -> Landmarker:
    """Train, or resume, a refiner for `parts` of `model`, whose other networks are kept. The rest is as in
    `train_landmarker`. If `model` has a refiner for the same parts, that one goes on learning.
    """
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, (str(model), parts))
    base = Landmarker.pretrained(model)
    base.detector, base.info = None, describe(sets, base.info)
    with seeded(options.seed, run.device):
        if base.refiner is None or tuple(base.settings.parts) != tuple(parts):
            base.settings, base.refiner = replace(base.settings, parts=parts), Refiner(base.names, parts)
            add_norms(base.refiner)
    base.refiner.requires_grad_()
    sharpest = Refiner.crop / min(part.side for part in parts)
    fit(Refinement(base, *objects_for(base, sets, run, 2 * sharpest, framed=True)), run)
    return Landmarker.pretrained(run.best)


class Refinement(LandmarkTask):
    def __init__(self, model: Landmarker, training: Objects, validation: Objects) -> None:
        super().__init__(model, training, validation)
        assert model.refiner is not None
        self.read, self.patches = model.refiner.read, _patches(model.refiner, training)

    def forward(self, count: int) -> Tensor:
        patches = self.patches
        size, wider = Refiner.crop + SPARE, 1 + SPARE / Refiner.crop
        views = patches.views((count + 1) // 2, patches.frames, AFTER_MAPS, size, wider)
        views = patches.spoil(views, wider, 0.3, 3.0).twice(Refiner.crop, 1.0)
        with self.autocast():
            values = self.read(views.crops)
        misses = values[..., :2] - views.points
        error = (misses.square().sum(2) + 1e-5).sqrt()
        right = ~views.covered & (error < NEAR)
        doubt = F.binary_cross_entropy_with_logits(values[..., 2], right.float(), reduction="none")
        losses = (20 * error + 4 * unsteadiness(misses, 0.003)) * (1 - 0.75 * views.covered) + doubt
        return ((losses * views.known).sum(1) / views.known.sum(1)).mean()

    def calibrated(self) -> Landmarker:
        """With the mix of the maps' answer and the patches' that is best on spoilt views of the held-out photos."""
        model = fold_norms(self.model)
        assert model.refiner is not None
        samples = [self._opinions(model, model.refiner) for _ in range(32)]
        logits, rough, close, covered = map(torch.cat, zip(*samples, strict=True))
        with torch.enable_grad():
            mixing = torch.zeros_like(model.refiner.mixing, requires_grad=True)
            optimiser = torch.optim.Adam([mixing], 0.03)
            for _ in range(300):
                share, sure = (logits @ mixing).unbind(1)
                error = rough.lerp(close, share.sigmoid()[:, None]).norm(dim=1) / self.near
                loss = error.mean() + F.binary_cross_entropy_with_logits(sure, (~covered & (error < 1)).float())
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        model.refiner.mixing.copy_(mixing)
        return model

    def _opinions(self, model: Landmarker, refiner: Refiner) -> tuple[Tensor, ...]:
        """For each labelled point of a part: both logits and 1, the two misses, and whether it is covered."""
        held, crop, margin = self.validation, model.settings.crop, model.settings.margin
        views = held.spoil(held.views(16, held.frames, AFTER_FRAMER, 2 * crop, margin), margin, 0.35)
        pyramid, index = Pyramid.build([views.crops]), torch.arange(16, device=views.crops.device)
        frames = views.crops.new_tensor([[2 * crop / margin, 0, crop - 0.5], [0, 2 * crop / margin, crop - 0.5]])
        frames = frames.expand(16, 2, 3)
        maps = model.finder(pyramid.crop(index, zoom(frames, margin), crop))
        rough, sure = (part[:, :, 0] for part in model.finder.candidates(maps))
        close, logit = refiner.opinions(pyramid, index, frames, rough)
        logits = torch.stack([sure.logit(1e-6), logit, torch.ones_like(logit)], 2)
        columns = logits, rough - views.points, close - views.points, views.covered
        return tuple(column[views.known & refiner.members.any(0)] for column in columns)


def _patches(refiner: Refiner, faces: Objects) -> Objects:
    """Each patch of each object, and of its mirror image, as an object whose points are the slots."""
    faces = faces.with_mirror_images()
    count, slots = len(refiner.sides), refiner.slots
    point = torch.full((count * slots,), -1, device=faces.index.device)
    seen = refiner.members.any(0).nonzero()[:, 0]
    point[refiner.sources[seen]] = seen
    point = point.view(count, slots)
    frames, known = refiner.patch_frames(faces.frames, refiner.centres(faces.points)), faces.known[:, point]
    known &= point >= 0
    patches = replace(
        faces[torch.arange(len(faces.index), device=point.device).repeat_interleave(count)],
        mirror=None,
        points=faces.points[:, point].flatten(0, 1),
        known=known.flatten(0, 1),
        frames=frames.flatten(0, 1),
        weights=(faces.weights[:, None] * known.sum(2).sqrt()).flatten(),
    )
    return replace(patches, box_frames=zoom(patches.box_frames, 0.6))[patches.weights > 0]
