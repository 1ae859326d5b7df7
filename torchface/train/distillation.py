"""Teach a small landmarker with a larger one's answers, on faces that are blends of two."""

import torch
import torch.nn.functional as F

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.models.landmarker import Landmarker
from torchface.nn.pyramid import standardize
from torchface.train.augment import Random, apply, similarity, ticks
from torchface.train.faces import SPARE, Objects, Views
from torchface.train.landmark_task import AFTER_FRAMER, LandmarkTask, errors_of
from torchface.train.loop import fit
from torchface.train.options import Data, Options, describe, labelled_sets
from torchface.train.placing import objects_for
from torchface.train.run import Run


def distil(
    labels: Data, output: Source, options: Options | None = None, *, student: Source, teacher: Source
) -> Landmarker:
    """Let `student` go on learning, from the answers of a better model. The rest is as in `train_landmarker`."""
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, (str(student), str(teacher)))
    model, better = Landmarker.pretrained(student), Landmarker.pretrained(teacher, detector=None).to(run.device)
    if (model.names, model.settings.margin) != (better.names, better.settings.margin):
        raise InputError(f"{teacher}: a teacher needs the student's points and margin")
    model.detector, model.info = None, describe(sets, model.info)
    for network in filter(None, (model.finder, model.framer)):
        network.requires_grad_()
    fit(Distillation(model, *objects_for(model, sets, run, 2 * better.settings.crop, framed=False), better), run)
    return Landmarker.pretrained(run.best)


class Distillation(LandmarkTask):
    """A small network learns a few thousand faces by heart. It cannot do that with their millions of blends.

    The objects that the teacher gets wrong are learned from their labels instead.
    """

    steadiness = 20.0

    def __init__(self, model: Landmarker, training: Objects, validation: Objects, teacher: Landmarker) -> None:
        super().__init__(model, training, validation)
        # Its methods alone, so that the teacher is no part of the state that is saved.
        self.answer, self.candidates = teacher.finder.__call__, teacher.finder.candidates
        self.crop = teacher.settings.crop
        wrong = errors_of(teacher, training) > self.near / 2
        self.easy, self.hard = training[~wrong], training[wrong]
        self.hard_share = float(self.hard.weights.sum() / training.weights.sum())

    @torch.no_grad()
    def lesson(self, count: int) -> Views:
        settings, count = self.model.settings, (count + 1) // 2
        margin, hard = settings.margin * (1 + SPARE / settings.crop), round(count * self.hard_share)
        parts = [self._blends(max(count - hard, 2))] if hard < count else []
        if hard:
            parts.append(self.hard.views(hard, self.hard.frames, AFTER_FRAMER, settings.crop + SPARE, margin))
        views = Views(*map(torch.cat, zip(*parts, strict=True)))
        return self.objects.spoil(views, margin, 0.5).twice(settings.crop, settings.margin)

    def _blends(self, count: int) -> Views:
        """With the teacher's points."""
        settings, objects = self.model.settings, self.easy
        wider = 1 + SPARE / settings.crop
        border = round(self.crop * (wider - 1) / 2)
        size = self.crop + 2 * border
        views = objects.views(count, objects.frames, AFTER_FRAMER, size, settings.margin * size / self.crop)
        random, line = Random(count, views.crops.device), ticks(size, views.crops.device)
        alike = torch.cdist(views.points.flatten(1), views.points.flatten(1)).topk(2, largest=False).indices[:, 1]
        spread, mean = torch.std_mean(views.crops, (2, 3), keepdim=True)
        other = standardize(views.crops[alike]) * spread + mean
        # The other face shows on one side of a soft line, which mostly runs across the face.
        degrees = 90 * random.uniform(0, 4).floor() + random.normal(15)
        seam = similarity(random.log_uniform(4, 30), degrees, random.normal(1.5, 2))
        share = apply(seam, line, line[:, None])[0].sigmoid()[:, None] * random.chance(0.7, 1, 1, 1)
        crops = views.crops.lerp(other, share).clamp(0, 1)
        with self.autocast():
            points, confidence = (
                part[:, :, 0]
                for part in self.candidates(self.answer(crops[..., border : size - border, border : size - border]))
            )
        line = ticks(settings.crop + SPARE, line.device) * (2 * wider * self.crop / size)
        grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), 2).expand(count, -1, -1, -1)
        small = F.grid_sample(crops, grid, padding_mode="border", align_corners=False)
        unseen = views.covered | (confidence < 0.3)
        return Views(small, points, torch.ones_like(unseen), unseen)
