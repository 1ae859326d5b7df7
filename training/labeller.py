"""The slow landmarker that labels WIDER's faces. Run teacher.py first."""

import dino
from recipe import start
from sets import weighted
from wild import with_turned

from torchface.train import Options
from torchface.train.run import Run

if __name__ == "__main__":
    output, options = start("labeller", Options(steps=2100, batch_size=16, lr=2e-3))
    data = weighted(with_turned(output.parent, options), 4.5, 0.7, 3.5)
    dino.train(data, Run(output, data, options, ())).save(output)
