"""The first stage of the detector: its search network."""

import sets
from recipe import start

from torchface.train import DetectorSettings, Options, train_detector

if __name__ == "__main__":
    output, options = start("search", Options(steps=30_160, batch_size=128, lr=3e-3))
    data = [sets.wider(6), sets.w300(2.4), sets.muct(0.6), sets.no_faces(0.6)]
    train_detector(data, output, options, settings=DetectorSettings(verifier=False))
