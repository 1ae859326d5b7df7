"""The first stage of the default landmarker, on labels that the large one has filled in. Run teacher.py first."""

from pathlib import Path

import sets
from filling import filled
from recipe import start

from torchface import Landmarker
from torchface.devices import choose_device
from torchface.train import LabelledSet, Options, train_landmarker


def labelled_sets(teacher: Path, options: Options) -> list[LabelledSet]:
    model = Landmarker.pretrained(teacher, reread=0).to(choose_device(options.device))
    return [filled(labelled, model) for labelled in (sets.w300(6), sets.muct(2.2), sets.wider(1.8))]


if __name__ == "__main__":
    output, options = start("student", Options(steps=46_448, batch_size=256, lr=3e-3))
    train_landmarker(labelled_sets(output.with_name("teacher.safetensors"), options), output, options, detector=None)
