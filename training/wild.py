"""The sets that the landmarkers' last stages learn from: the labelled faces, turned copies, and WIDER's."""

from pathlib import Path

import dino
import sets
import torch
from student import labelled_sets
from turning import MIRROR, turned

from torchface import Landmarker
from torchface.devices import choose_device
from torchface.io.checkpoint import Source
from torchface.train import LabelledSet, Options
from torchface.train.frames import learn_shape


def with_turned(runs: Path, options: Options) -> list[LabelledSet]:
    """300-W and MUCT, filled in by the teacher, and 300-W's turned copies."""
    w300, muct, _ = labelled_sets(runs / "teacher.safetensors", options)
    shape = Landmarker.pretrained(runs / "teacher.safetensors").shape
    return sets.weighted([w300, muct, turned(w300, shape, runs / "turned")], 5, 1.5, 1.8)


def every_set(runs: Path, options: Options) -> list[LabelledSet]:
    """Those, and WIDER's faces with the labeller's points."""
    model = dino.load(runs / "labeller.safetensors").to(choose_device(options.device))
    return [*with_turned(runs, options), dino.labelled(sets.wider(2.7), model)]


def reshaped(source: Source, data: list[LabelledSet], output: Path) -> Path:
    """Save a copy of a landmarker whose shape model also follows the poses in `data`."""
    model = Landmarker.pretrained(source)
    strides = zip(data, (1, 4, 3, 1), strict=True)  # the studio's and the turned faces are much alike
    points = torch.cat([photo.points for labelled, stride in strides for photo in labelled.labels.photos[::stride]])
    learn_shape(model, points[points.isfinite().all(2).sum(1) > 40], MIRROR)
    model.save(output)
    return output
