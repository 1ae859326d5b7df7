"""The recipe of checkpoints/detector.safetensors. Run search.py first.

The search network goes on learning, beside a new verifier.
"""

from dataclasses import replace

import sets
from recipe import start

from torchface.train import Options, train_detector

if __name__ == "__main__":
    output, options = start("detector", Options(steps=62_640, batch_size=64, lr=8e-4, weight_decay=0.05))
    wider = sets.wider(6.5)
    # A narrower face is a blob, and a verifier that accepted it would accept every blob.
    photos = [replace(p, ignore=p.ignore | (p.boxes[:, 2] - p.boxes[:, 0] < 17)) for p in wider.labels.photos]
    wider = replace(wider, labels=replace(wider.labels, photos=photos))
    data = [wider, sets.w300(2.6), sets.muct(0.3), sets.no_faces(1.1)]
    train_detector(data, output, options, start=output.with_name("search.safetensors"))
