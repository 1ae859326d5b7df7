"""Train a detector on labelled boxes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.io.checkpoint import Source
from torchface.io.labels import Photo
from torchface.models.detector import Detector
from torchface.models.settings import DetectorSettings
from torchface.models.verifier import Verifier
from torchface.nn.embedding import add_norms
from torchface.nn.pyramid import Pyramid
from torchface.points import eye_axis, has_eyes
from torchface.train.detection_task import DetectionTask
from torchface.train.loop import fit, seeded
from torchface.train.options import Data, LabelledSet, Options, describe, labelled_sets
from torchface.train.run import Run
from torchface.train.scenes import NOWHERE, Scenes
from torchface.train.store import pack, reduce


def train_detector(
    labels: Data,
    output: Source,
    options: Options | None = None,
    *,
    settings: DetectorSettings | None = None,
    start: Source | None = None,
) -> Detector:
    """Train, or resume, and return the detector that did best on validation, which is saved at `output`.

    Roll is learned from the eye corners where they are labelled. Other objects are taken to be about upright.
    `start` is a detector that goes on learning, and gets a verifier if it has none. Lower `lr` to about 0.0003 for it.
    """
    options, sets = options or Options(), labelled_sets(labels)
    run = Run(output, sets, options, (settings, str(start)))
    if start is not None and settings is not None:
        raise InputError(f"start fixes the settings: {start}")
    base = None if start is None else Detector.pretrained(start).requires_grad_()
    scenes = scenes_for(sets, run)
    with seeded(options.seed, run.device):
        model = Detector(settings) if base is None else base
        model.info = describe(sets, model.info)
        if base is None:
            add_norms(model)
        elif base.verifier is None:
            model.settings, model.verifier = replace(base.settings, verifier=True), Verifier()
            add_norms(model.verifier)
        task = DetectionTask(model.to(run.device), *scenes)
        if base is None:
            task.start_prototypes()
    fit(task, run)
    return Detector.pretrained(run.best)


def scenes_for(sets: Sequence[LabelledSet], run: Run) -> tuple[Scenes, Scenes]:
    """Decode the photos, and give the training and the validation scenes."""
    splits = [labelled.split(run.options) for labelled in sets]
    groups = [split[part] for part in (0, 1) for split in splits]
    if not any((~photo.ignore).any() for group in groups[: len(sets)] for photo in group):
        raise InputError(f"{sets[0].labels.source}: no training photo has a box")

    def prepare(photo: Photo, image: Tensor) -> tuple[Photo, Tensor]:
        return reduce(photo, image, 2000 / max(image.shape))

    every = [photo for group in groups for photo in group]
    return _scenes(*pack(every, prepare, run.best.parent, run.device, run.options.progress), sets, [*map(len, groups)])


def _scenes(
    pyramid: Pyramid, photos: list[Photo], sizes: Tensor, sets: Sequence[LabelledSet], counts: list[int]
) -> tuple[Scenes, Scenes]:
    """`counts` is the photos of each set for training, and then for validation."""
    table, objects, anchors, shares, first = [], [], [], [], 0
    groups = [group for group, count in enumerate(counts) for _ in range(count)]
    for number, (photo, group) in enumerate(zip(photos, groups, strict=True)):
        labelled = sets[group % len(sets)]
        low, high = photo.boxes.split(2, 1)
        roll = torch.full((len(low),), torch.nan)
        if has_eyes(names := labelled.labels.names):
            roll = torch.atan2(*eye_axis(photo.points, names).flip(1).unbind(1))
        objects.append(torch.cat([(low + high) / 2, high - low, roll[:, None], photo.ignore[:, None]], 1))
        table.append([first, len(low), *map(int, sizes[number].tolist()), labelled.complete])
        counted = (~photo.ignore).nonzero()[:, 0].tolist()
        # The faces of a crowd share a view, so each counts for less.
        anchors += [(number, first + row, group) for row in counted]
        shares += [len(counted) ** -0.6 for _ in counted]
        if labelled.complete:
            anchors.append((number, -1, group))
            shares.append(0.2)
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
