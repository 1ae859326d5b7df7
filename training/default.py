"""The recipe of checkpoints/default.safetensors."""

import sets
from recipe import start

from torchface.train import Options, train_landmarker

if __name__ == "__main__":
    output, options = start("default", Options(steps=100_000, batch_size=192, lr=3e-3))
    train_landmarker([sets.w300(3), sets.muct(1)], output, options, detector=None)
