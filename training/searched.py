"""The second stage of the detector's search network. Run search.py first."""

import sets
from recipe import start

from torchface.train import Options, train_detector

if __name__ == "__main__":
    output, options = start("searched", Options(steps=62_640, batch_size=64, lr=8e-4, weight_decay=0.05))
    data = [sets.clear_wider(6.5), sets.w300(2.6), sets.muct(0.3), sets.no_faces(1.1)]
    train_detector(data, output, options, start=output.with_name("search.safetensors"))
