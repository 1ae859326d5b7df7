"""The recipe of checkpoints/detector.safetensors."""

import sets
from recipe import start

from torchface.train import Options, train_detector

if __name__ == "__main__":
    output, options = start("detector", Options(steps=100_000, batch_size=96, lr=3e-3))
    train_detector([sets.wider(6), sets.w300(2.4), sets.muct(0.6), sets.no_faces(0.6)], output, options)
