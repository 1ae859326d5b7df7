"""The losses and the validation of a landmarker."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.models.candidates import Maps
from torchface.models.glance import point_frames
from torchface.models.landmarker import Landmarker
from torchface.nn.affine import scale_of
from torchface.nn.embedding import fold_norms
from torchface.nn.mce import MCELoss
from torchface.points import eye_axis, has_eyes
from torchface.train.augment import Random, apply, similarity
from torchface.train.faces import Jitter, Objects, Views, unsteadiness
from torchface.train.loop import Task

AFTER_FRAMER = Jitter(shift=0.028, log_size=0.045, degrees=5.5)
BOX_ALONE = Jitter(shift=0.04, log_size=0.075, degrees=7)
ANY_BOX = Jitter(shift=0.11, log_size=0.17, degrees=20)


def errors_of(model: Landmarker, objects: Objects) -> Tensor:
    """`(N,)`: the mean error of each object's labelled points, in frames, with its box given."""
    pieces = zip(objects.index.split(32), objects.box_frames.split(32), strict=True)
    points = torch.cat([model.locate(objects.pyramid, *piece)[1] for piece in pieces])
    distance = (points - objects.points).norm(dim=2) / scale_of(objects.frames)[:, None]
    return (distance * objects.known).sum(1) / objects.known.sum(1)


class LandmarkTask(Task):
    """Train the parameters of `model` that require gradients."""

    steadiness = 0.0
    """The weight of answering alike on the two halves of a lesson that comes from `Views.twice`."""

    def __init__(self, model: Landmarker, training: Objects, validation: Objects) -> None:
        super().__init__()
        self.model, self.objects, self.validation = model, training, validation
        self.pyramid = training.pyramid
        self.learned = model.settings.features == "embedding"
        self.mce = MCELoss(5.0, 30.0, reduction="none").to(training.index.device)
        self.near = 0.045
        """A point this near its label, in frames, is right: a tenth of the eye distance, or about that."""
        if has_eyes(model.names):
            eyes = eye_axis(training.points, model.names).norm(dim=1)
            self.near = 0.1 * float((eyes / scale_of(training.frames)).median())

    def views(self, objects: Objects, count: int, covered: float = 0.35) -> Views:
        settings = self.model.settings
        jitter = AFTER_FRAMER if settings.framer else BOX_ALONE
        views = objects.views(count, objects.frames, jitter, settings.crop, settings.margin)
        return objects.spoil(views, settings.margin, covered)

    @torch.no_grad()
    def start_prototypes(self) -> None:
        """Start each point's prototypes from the features at that point, and from those at random cells."""
        finder, kernel = self.model.finder, self.model.settings.kernel
        samples, labels = [], []
        for _ in range(12):
            views = self.views(self.objects, 32, covered=0)
            patches = F.unfold(finder.embed(views.crops), kernel).mT  # (N, cells, D)
            side = round(patches.shape[1] ** 0.5)
            cell = (views.points / finder.pitch + (side - 1) / 2).round().clamp(0, side - 1).long()
            true = cell[..., 1] * side + cell[..., 0]
            for cells, label in ((true, 1), (torch.randint_like(true, side * side), 0)):
                samples.append(patches.gather(1, cells[..., None].expand(-1, -1, patches.shape[2])))
                labels.append(torch.full_like(cells, label))
        finder.glvq.init_from_data(torch.cat(samples), torch.cat(labels))

    def lesson(self, count: int) -> Views:
        """A batch to learn from."""
        return self.views(self.objects, count, covered=0.35 if self.learned else 0)

    def forward(self, count: int) -> Tensor:
        views = self.lesson(count)
        with self.autocast():
            maps = self.model.finder(views.crops)
        loss = self._map_loss(maps, views)
        framer = self.model.framer
        if framer is not None and framer.regressor.weight.requires_grad:
            views = self.objects.views(count, self.objects.box_frames, ANY_BOX, framer.crop, framer.margin)
            views = self.objects.spoil(views, framer.margin, 0.3)
            true = point_frames(self.model.shape.mean, views.points, self.model.settings.frame_scale)
            with self.autocast():
                guess = framer.look(views.crops)[1]
            size = scale_of(true)[:, None]
            target = torch.cat([true[..., 2], size.log(), true[..., 0] / size], 1)
            loss = loss + 3 * F.smooth_l1_loss(guess, target, beta=0.02, reduction="none").sum(1).mean()
        return loss

    def _map_loss(self, maps: Maps, views: Views) -> Tensor:
        finder = self.model.finder
        ticks = finder.ticks(maps.confidence)
        x, y = views.points[..., None, None].unbind(2)
        across, down = (ticks - x) / finder.pitch, (ticks[:, None] - y) / finder.pitch  # from the label, in cells
        apart = (across.square() + down.square()).flatten(2)
        nearest, cell = apart.min(2)
        counted = (views.known & (nearest < 2)).float()
        # Each point counts alike, however rarely it is labelled, up to a limit.
        weights = counted / counted.sum(0).clamp_min(len(counted) / 2) / counted.shape[1]
        mistakes = self._mistakes(maps, across, down, cell, views.covered)
        if not self.learned:  # MCE alone moves the paper's prototypes; the other terms then only set the gain
            maps = maps._replace(confidence=maps.confidence.detach())
        logits = maps.confidence.flatten(2) * finder.log_gain.exp()
        shares = (apart / -0.4).softmax(2)
        entropy = (shares * (shares.clamp_min(1e-9).log() - logits.log_softmax(2))).sum(2)
        points, logit = finder.read(maps, torch.stack([cell, logits.argmax(2)], 1))
        error = ((points - views.points[:, None]).square().sum(3) + 1e-6).sqrt()
        dx, dy = (0, 0) if maps.offsets is None else maps.offsets.chunk(2, 1)
        misses = (((across + dx).square() + (down + dy).square()) * finder.pitch**2 + 1e-6).sqrt()
        each_cell = (misses.flatten(2) * shares).sum(2)
        right = ~views.covered & (error[:, 1] < self.near)
        doubt = F.binary_cross_entropy_with_logits(logit[:, 1], right.float(), reduction="none")
        placing = 40 * error[:, 0] + 10 * each_cell + 0.5 * entropy
        if self.steadiness:
            placing = placing + self.steadiness * unsteadiness(points[:, 0] - views.points, 0.001)
        placing = placing * (1 - 0.5 * views.covered)
        return (weights * (placing + (0.7 * doubt + 0.1 * mistakes if self.learned else 10 * mistakes))).sum()

    def _mistakes(self, maps: Maps, across: Tensor, down: Tensor, cell: Tensor, covered: Tensor) -> Tensor:
        """MCE `(N, K)` on the label's cell, and on a random and the most confident cell outside the exception area."""
        random, pitch = Random(len(cell), cell.device), self.model.finder.pitch
        half = max(0.06 / pitch, 1.3)
        area = similarity(random.log_uniform(0.7, 1.3) / half, random.uniform(0, 90), random.uniform(-0.2, 0.2, 2))
        u, v = apply(area, *(part.flatten(2) for part in torch.broadcast_tensors(across, down)))
        exception = u.abs().maximum(v.abs()) < 1
        confidence = maps.confidence.detach().flatten(2)
        negatives = [
            choice.masked_fill(exception, -2).argmax(2) for choice in (torch.rand_like(confidence), confidence)
        ]
        cells = torch.stack([cell, *negatives], 2)
        distances = maps.distances.flatten(3).gather(3, cells[:, :, None].expand(-1, -1, 2, -1)).mT
        losses = self.mce(distances, F.pad((~covered).long()[..., None], (0, 2)))
        return losses[..., 0] + losses[..., 1:].mean(2)

    def validate(self) -> tuple[float, Landmarker]:
        """The mean error in % of the frame, each object capped at 10, with boxes given."""
        model, held = self.calibrated(), self.validation[:2000]
        error = errors_of(model, held).clamp_max(0.1)
        return 100 * float((error * held.weights).sum() / held.weights.sum()), model

    def calibrated(self) -> Landmarker:
        """The model to save. Its confidence is the chance that a held-out point is in view and right."""
        model, logits, right = fold_norms(self.model), [], []
        for _ in range(16):
            views = self.views(self.validation, 32)
            maps = model.finder(views.crops)
            points, logit = model.finder.read(maps, maps.confidence.flatten(2).argmax(2)[:, None])
            logits.append(logit[:, 0][views.known])
            right.append((~views.covered & ((points[:, 0] - views.points).norm(dim=2) < self.near))[views.known])
        x, y = F.pad(torch.cat(logits)[:, None], (0, 1), value=1).cpu().double(), torch.cat(right).cpu().double()
        line, ridge = x.new_zeros(2), torch.eye(2).to(x)
        for _ in range(15):  # Platt scaling, by Newton's method
            chance = (x @ line).sigmoid()
            line -= torch.linalg.solve(x.T * (chance * (1 - chance)) @ x + ridge, x.T @ (chance - y) + line)
        line[0].clamp_(min=0.05)  # a higher peak is never less confident
        model.finder.calibration.copy_(line)
        return model
