"""The losses and the validation of a detector."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.models.detector import TYPICAL, Detector
from torchface.models.verifier import PRIOR, Verifier
from torchface.nn.embedding import fold_norms
from torchface.nn.mce import MCELoss
from torchface.nn.pyramid import Pyramid
from torchface.train.augment import Random, similarity, stretch, ticks
from torchface.train.loop import Task
from torchface.train.scenes import SIDE, Scenes, Views


class Targets(NamedTuple):
    """For each cell of each view, `(N, cells, ...)`."""

    share: Tensor
    """Its weight as a positive. An object's cells add up to 1."""
    negative: Tensor
    boxes: Tensor
    """As from `Detector.regress`, for the nearest object."""
    sure: Tensor
    """Whether that object's roll is labelled."""


def _turn_loss(miss: Tensor, sure: Tensor) -> Tensor:
    """An unlabelled roll is only near 0, so small misses cost little there."""
    return (miss.square().sum(-1) + torch.where(sure, 1e-3, 0.15)).sqrt()


def opinion_loss(evidence: Tensor, turn: Tensor, face: Tensor, left: Tensor, sure: Tensor) -> Tensor:
    """`(N,)` for a verifier's answers. A face has `left` radians of roll left, by its label if `sure`."""
    turning = _turn_loss(turn - torch.stack([left.cos(), left.sin()], 1), sure)
    return torch.where(face, F.softplus(-evidence) + turning, F.softplus(evidence))


class DetectionTask(Task):
    """Train the parameters of `model` that require gradients."""

    def __init__(self, model: Detector, training: Scenes, validation: Scenes) -> None:
        super().__init__()
        self.model, self.scenes, self.validation, self.pyramid = model, training, validation, training.pyramid
        self.mce = MCELoss(3.0, 15.0, reduction="none").to(training.anchors.device)
        line = ticks(SIDE // model.features.stride, training.anchors.device) * SIDE
        self.places = torch.cartesian_prod(line, line).flip(1)

    @torch.no_grad()
    def start_prototypes(self) -> None:
        views = self.scenes.views(64)
        positive = self._targets(views).share.flatten() > 0
        self.model.glvq.init_from_data(self.model.embed(views.crops).movedim(1, 3).flatten(0, 2), positive.long())

    def forward(self, count: int) -> Tensor:
        loss, mistakes = self._losses(self.scenes.views(count))
        return loss + 0.1 * mistakes

    def validate(self) -> tuple[float, Detector]:
        """The loss, without the term that ξ changes, on the same views of the held-out photos each time."""
        batches = min(max(len(self.validation.anchors) // 32, 2), 32)
        losses = [self._losses(self.validation.views(32))[0] for _ in range(batches)]
        return float(torch.stack(losses).mean()), fold_norms(self.model)

    def _targets(self, views: Views) -> Targets:
        stride, (x, y) = self.model.features.stride, self.places.unbind(1)
        size = (views.sizes[..., :1] * views.sizes[..., 1:]).sqrt()
        gap = torch.hypot(views.centres[..., :1] - x, views.centres[..., 1:] - y)  # (N, G, cells)
        ratio, nearest = (gap / (0.17 * size).clamp_min(0.75 * stride)).min(1)
        too_large = size > 195
        counts = ~views.ignore & (size[..., 0] >= 16) & (size[..., 0] <= 150)
        positive = (ratio < 1) & counts.gather(1, nearest)
        unclear = (gap < (torch.where(counts[..., None], 0.3, 0.6) * size).clamp_min(1.25 * stride)) & ~too_large
        labelled = views.labelled[:, stride // 2 :: stride, stride // 2 :: stride].flatten(1)
        # Inside a labelled face there is no other, even where the photo's other faces have no labels.
        negative = (labelled | (gap < 0.55 * size).any(1)) & ~unclear.any(1)
        cells = torch.zeros_like(size[..., 0]).scatter_add(1, nearest, positive.float()).gather(1, nearest)
        boxes = torch.cat([views.centres, (views.sizes / TYPICAL).log(), views.up], 2)
        boxes = boxes.gather(1, nearest[..., None].expand(-1, -1, 6))
        boxes = torch.cat([(boxes[..., :2] - self.places) / TYPICAL, boxes[..., 2:]], 2)
        return Targets(positive / cells.clamp_min(1), negative, boxes, views.sure.gather(1, nearest))

    def _losses(self, views: Views) -> tuple[Tensor, Tensor]:
        share, negative, target, sure = targets = self._targets(views)
        with self.autocast():
            cells = self.model.dense(views.crops)
        logits, faces = cells.logits.flatten(1), share.sum().clamp_min(1)
        chance = logits.sigmoid()
        focal = 2 * share * (1 - chance) * F.softplus(-logits) + negative * chance.square() * F.softplus(logits)
        boxes = self.model.regress(cells.features.flatten(2).mT)
        shift, size, turn = torch.where(share[..., None] > 0, boxes - target, 0).split(2, 2)
        shift = shift.abs().sum(2) / target[..., 2:4].mean(2).exp().clamp_min(0.1)
        loss = (focal + share * (2 * shift + size.abs().sum(2) + 1.5 * _turn_loss(turn, sure))).sum() / faces
        if self.model.verifier is not None:
            loss = loss + self._verifier_loss(
                self.model.verifier, views, cells.logits.detach(), boxes.detach(), targets
            )
        mistakes = self.mce(cells.distances.flatten(2).mT, (share > 0).long())
        return loss, ((share * mistakes).sum() + (negative * mistakes).topk(3, 1).values.sum() / 3) / faces

    def _verifier_loss(
        self, verifier: Verifier, views: Views, logits: Tensor, boxes: Tensor, targets: Targets
    ) -> Tensor:
        """On the search's own boxes: at random cells of objects, and at the batch's most confident false peaks."""
        count = (len(views.crops) + 1) // 2
        peaks = (logits == F.max_pool2d(logits, 3, 1, 1)).flatten(1)
        false = logits.flatten(1).masked_fill(~(peaks & targets.negative), -1e4).flatten().topk(count).indices
        chosen = torch.cat([Random(count, logits.device).pick(targets.share.flatten().cumsum(0)), false])
        face, negative = targets.share.flatten()[chosen] > 0, targets.negative.flatten()[chosen]
        shift, size, turn = boxes.flatten(0, 1)[chosen].split(2, 1)
        random = Random(len(chosen), logits.device)
        size = (size.mean(1).clamp(-2, 2) + random.normal(0.06)).exp() * TYPICAL
        centre = self.places[chosen % len(self.places)] + shift * TYPICAL + (SIDE - 1) / 2
        centre[:, 1] += chosen // len(self.places) * SIDE  # in one tall picture, which needs less padding than many
        degrees = torch.atan2(turn[:, 1], turn[:, 0]).rad2deg() + random.normal(9)
        degrees = torch.where(random.chance(0.15), random.uniform(0, 360), degrees)
        mirrored = random.chance(0.5)
        frames = stretch(similarity(size, degrees, centre + random.normal(0.03, 2) * size[:, None]), size**0, mirrored)
        crops = verifier.cut(Pyramid.build([views.crops.flatten(0, 2)[None, None]]), torch.zeros_like(chosen), frames)
        with self.autocast():
            evidence, turn = verifier(crops)
        up = targets.boxes.flatten(0, 1)[chosen, 4:]
        left = (torch.atan2(up[:, 1], up[:, 0]) - degrees.deg2rad()) * torch.where(mirrored, -1, 1)
        # These false peaks are easier than those met in use, so a verifier learns to ask for more. But only as far as
        # it can tell them from objects: until then, it must leave the search's scores as they are.
        skill = ((evidence[:count].mean() - evidence[count:].mean()).detach().relu() / 4).tanh()
        losses = opinion_loss(evidence + PRIOR + 2 * skill.square(), turn, face, left, targets.sure.flatten()[chosen])
        return (losses * (face | negative)).sum() / count
