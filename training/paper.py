"""The recipe of checkpoints/paper.safetensors: Morishita and Imaoka's model, on the 13 core points."""

from dataclasses import replace

import sets
from recipe import start

from torchface.io.labels import Labels
from torchface.points import CORE_13, indices
from torchface.train import PAPER, LabelledSet, Options, train_landmarker


def core_labels(labels: Labels) -> Labels:
    core = indices(labels.names, CORE_13)
    return replace(labels, names=CORE_13, photos=[replace(p, points=p.points[:, core]) for p in labels.photos])


def core(labelled: LabelledSet) -> LabelledSet:
    assert labelled.validation is not None
    return replace(labelled, labels=core_labels(labelled.labels), validation=core_labels(labelled.validation))


if __name__ == "__main__":
    output, options = start("paper", Options(steps=12_000, batch_size=64, lr=1e-2))
    train_landmarker([core(sets.w300(3)), core(sets.muct(2))], output, options, settings=PAPER, detector=None)
