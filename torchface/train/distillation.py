"""Teach a small landmarker with a larger one's answers, on faces that are blends of two."""

import torch
import torch.nn.functional as F

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.models.landmarker import Landmarker
from torchface.nn.pyramid import standardize
from torchface.train.augment import Random, apply, similarity, ticks
from torchface.train.faces import Views
from torchface.train.landmark_task import AFTER_FRAMER, LandmarkTask


class Distillation(LandmarkTask):
    """A small network learns a few thousand faces by heart. It cannot do that with their millions of blends."""

    def __init__(self, task: LandmarkTask, student: Landmarker | None, teacher: Source) -> None:
        super().__init__(task.model, task.objects, task.validation, task.frame_scale)
        model = Landmarker.pretrained(teacher, detector=None).to(task.objects.index.device)
        if student is None or not (
            student.names == model.names == self.model.names and student.settings.margin == model.settings.margin
        ):
            raise InputError(
                f"a teacher needs an embedding, and both need the labels' points and one margin: {teacher}"
            )
        self.model.finder.load_state_dict(student.finder.state_dict())
        self.model.finder.requires_grad_()
        self.answer, self.crop = model.finder.__call__, model.settings.crop
        self.candidates = model.finder.candidates

    @torch.no_grad()
    def lesson(self, count: int) -> Views:
        settings, objects = self.model.settings, self.objects
        views = objects.views(count, objects.frames, AFTER_FRAMER, self.crop, settings.margin)
        random, line = Random(count, views.crops.device), ticks(self.crop, views.crops.device)
        alike = torch.cdist(views.points.flatten(1), views.points.flatten(1)).topk(2, largest=False).indices[:, 1]
        spread, mean = torch.std_mean(views.crops, (2, 3), keepdim=True)
        other = standardize(views.crops[alike]) * spread + mean
        # The other face shows on one side of a soft line, which mostly runs across the face.
        degrees = 90 * random.uniform(0, 4).floor() + random.normal(15)
        seam = similarity(random.log_uniform(4, 30), degrees, random.normal(1.5, 2))
        share = apply(seam, line, line[:, None])[0].sigmoid()[:, None] * random.chance(0.7, 1, 1, 1)
        crops = views.crops.lerp(other, share).clamp(0, 1)
        with self.autocast():
            points, confidence = (part[:, :, 0] for part in self.candidates(self.answer(crops)))
        small = F.interpolate(crops, settings.crop, mode="bilinear")
        unseen = views.covered | (confidence < 0.3)
        return objects.spoil(Views(small, points, torch.ones_like(unseen), unseen), settings.margin, 0.35)
