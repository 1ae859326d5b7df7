"""The first stage of the large landmarker, which also fills in the labels that the default one learns from."""

import sets
from recipe import start

from torchface.train import LandmarkerSettings, Options, train_landmarker

SETTINGS = LandmarkerSettings(crop=160, widths=(48, 96, 128, 160), depths=(2, 2, 3, 3), merges=(2, 2))

if __name__ == "__main__":
    output, options = start("teacher", Options(steps=19_760, batch_size=96, lr=3e-3, weight_decay=0.2))
    train_landmarker([sets.w300(3), sets.muct(1)], output, options, settings=SETTINGS, detector=None)
