"""Train a detector on labelled boxes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.io.labels import Photo
from torchface.models.detector import TYPICAL, Detector
from torchface.models.settings import DetectorSettings
from torchface.nn.embedding import add_norms, fold_norms
from torchface.nn.glvq import glvq_confidence
from torchface.nn.mce import MCELoss
from torchface.nn.pyramid import Pyramid
from torchface.points import EYE_CORNERS, indices
from torchface.train.augment import ticks
from torchface.train.loop import Task, fit, seeded
from torchface.train.options import Data, LabelledSet, Options, describe, labelled_sets
from torchface.train.run import Run
from torchface.train.scenes import NOWHERE, SIDE, Scenes, Views
from torchface.train.store import pack, reduce


def train_detector(
    labels: Data, output: Source, options: Options | None = None, *, settings: DetectorSettings | None = None
) -> Detector:
    """Train, or resume, and return the detector that did best on validation, which is saved at `output`.

    Roll is learned from the eye corners where they are labelled. Other objects are taken to be about upright.
    """
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, settings)
    splits = [labelled.split(options.validation, options.seed) for labelled in sets]
    groups = [split[part] for part in (0, 1) for split in splits]
    if not any((~photo.ignore).any() for group in groups[: len(sets)] for photo in group):
        raise InputError(f"{sets[0].labels.source}: no training photo has a box")

    def prepare(photo: Photo, image: Tensor) -> tuple[Photo, Tensor]:
        return reduce(photo, image, 2000 / max(image.shape))

    every = [photo for group in groups for photo in group]
    pyramid, photos, sizes = pack(every, prepare, run.best.parent, run.device, options.progress)
    with seeded(options.seed, run.device):
        model = Detector(settings)
        model.info = describe(sets, {})
        add_norms(model)
        task = DetectionTask(model.to(run.device), *_scenes(pyramid, photos, sizes, sets, [*map(len, groups)]))
        task.start_prototypes()
    fit(task, run)
    return Detector.pretrained(run.best)


def _scenes(
    pyramid: Pyramid, photos: list[Photo], sizes: Tensor, sets: Sequence[LabelledSet], counts: list[int]
) -> tuple[Scenes, Scenes]:
    """The training and validation scenes. `counts` is the photos of each set in the first, then in the second."""
    table, objects, anchors, shares, first = [], [], [], [], 0
    groups = [group for group, count in enumerate(counts) for _ in range(count)]
    for number, (photo, group) in enumerate(zip(photos, groups, strict=True)):
        labelled = sets[group % len(sets)]
        low, high = photo.boxes.split(2, 1)
        roll = torch.full((len(low),), torch.nan)
        if set(EYE_CORNERS) <= set(names := labelled.labels.names):
            right, left = photo.points[:, indices(names, EYE_CORNERS)].unflatten(1, (2, 2)).mean(2).unbind(1)
            roll = torch.atan2(*(left - right).flip(1).unbind(1))
        objects.append(torch.cat([(low + high) / 2, high - low, roll[:, None], photo.ignore[:, None]], 1))
        table.append([first, len(low), *map(int, sizes[number].tolist()), labelled.complete])
        counted = (~photo.ignore).nonzero()[:, 0].tolist()
        # The faces of a crowd share a view, so each counts for less.
        anchors += [(number, first + row, group) for row in counted]
        shares += [len(counted) ** -0.6 for _ in counted]
        if labelled.complete:
            anchors.append((number, -1, group))
            shares.append(0.5)
        first += len(low)
    objects.append(torch.tensor([[NOWHERE, NOWHERE, 30, 30, torch.nan, 1]]))
    device = pyramid.table.device
    places, weights = torch.tensor(anchors, device=device), torch.tensor(shares, device=device)
    totals = torch.zeros(len(counts), device=device).index_add(0, places[:, 2], weights)
    weights *= (weights.new_tensor([labelled.weight for labelled in sets] * 2) / totals)[places[:, 2]]
    common = pyramid, torch.tensor(table, device=device), torch.cat(objects).to(device), max(row[1] for row in table)
    training = places[:, 2] < len(sets)
    one, other = (Scenes(*common, places[rows, :2], weights[rows]) for rows in (training, ~training))
    return one, other


class DetectionTask(Task):
    def __init__(self, model: Detector, training: Scenes, validation: Scenes) -> None:
        super().__init__()
        self.model, self.scenes, self.validation, self.pyramid = model, training, validation, training.pyramid
        self.mce = MCELoss(3.0, 15.0, reduction="none").to(training.anchors.device)

    @torch.no_grad()
    def start_prototypes(self) -> None:
        views = self.scenes.views(64)
        positive = self._targets(views)[0] > 0
        self.model.glvq.init_from_data(
            self.model.embed(views.crops).movedim(1, 3).flatten(0, 2), positive.flatten().long()
        )

    def forward(self, count: int) -> Tensor:
        loss, mistakes = self._losses(self.scenes.views(count))
        return loss + 0.1 * mistakes

    def validate(self) -> tuple[float, Detector]:
        """The loss, without the term that ξ changes, on the same views of the held-out photos each time."""
        losses = [self._losses(self.validation.views(32))[0] for _ in range(32 if self.pyramid.pixels.is_cuda else 6)]
        return float(torch.stack(losses).mean()), fold_norms(self.model)

    def _targets(self, views: Views) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each cell `(N, cells, ...)`: its weight as a positive, whether it is a negative, its box, and if its roll is sure."""
        stride = self.model.features.stride
        line = ticks(SIDE // stride, views.crops.device) * SIDE
        x, y = (part.flatten() for part in torch.meshgrid(line, line, indexing="xy"))
        size = views.sizes.prod(2, keepdim=True).sqrt()
        gap = torch.hypot(views.centres[..., :1] - x, views.centres[..., 1:] - y)  # (N, G, cells)
        ratio, nearest = (gap / (0.17 * size).clamp_min(0.75 * stride)).min(1)
        too_large = size > 170
        counts = ~views.ignore & (size[..., 0] >= 16) & (size[..., 0] <= 120)
        positive = (ratio < 1) & counts.gather(1, nearest)
        unclear = (gap < (torch.where(counts[..., None], 0.3, 0.6) * size).clamp_min(1.25 * stride)) & ~too_large
        # Inside a labelled face there is no other, even where the photo's other faces have no labels.
        background = views.labelled[:, stride // 2 :: stride, stride // 2 :: stride].flatten(1) | (
            gap < 0.55 * size
        ).any(1)
        cells = torch.zeros_like(size[..., 0]).scatter_add(1, nearest, positive.float()).gather(1, nearest)
        boxes = torch.cat([views.centres, (views.sizes / TYPICAL).log(), views.up], 2)
        boxes = boxes.gather(1, nearest[..., None].expand(-1, -1, 6))
        boxes = torch.cat([(boxes[..., :2] - torch.stack([x, y], 1)) / TYPICAL, boxes[..., 2:]], 2)
        return positive / cells.clamp_min(1), background & ~unclear.any(1), boxes, views.sure.gather(1, nearest)

    def _losses(self, views: Views) -> tuple[Tensor, Tensor]:
        share, negative, target, sure = self._targets(views)
        with self.autocast():
            distances, boxes = (part.flatten(2).mT for part in self.model.dense(views.crops))
        logits = glvq_confidence(distances) * self.model.log_gain.exp()
        chance, faces = logits.sigmoid(), share.sum().clamp_min(1)
        focal = 2 * share * (1 - chance) * F.softplus(-logits) + negative * chance.square() * F.softplus(logits)
        miss = torch.where(share[..., None] > 0, boxes - target, 0)
        shift, size, turn = miss.split(2, 2)
        shift = shift.abs().sum(2) / target[..., 2:4].mean(2).exp().clamp_min(0.1)
        # An unlabelled roll is only near 0, so small misses cost little there.
        turn = (turn.square().sum(2) + torch.where(sure, 1e-3, 0.15)).sqrt()
        loss = (focal + share * (2 * shift + size.abs().sum(2) + 1.5 * turn)).sum() / faces
        mistakes = self.mce(distances, (share > 0).long())
        return loss, ((share * mistakes).sum() + (negative * mistakes).topk(3, 1).values.sum() / 3) / faces
