"""The recipe of checkpoints/detector.safetensors: a verifier for the search network. Run search.py first."""

from dataclasses import replace

import sets
from recipe import start

from torchface.train import Options, train_detector

if __name__ == "__main__":
    output, options = start("detector", Options(steps=7207, batch_size=32, lr=5e-3))
    wider = sets.wider(5)
    # A narrower face is a blob, and a verifier that accepted it would accept every blob.
    photos = [replace(p, ignore=p.ignore | (p.boxes[:, 2] - p.boxes[:, 0] < 17)) for p in wider.labels.photos]
    wider = replace(wider, labels=replace(wider.labels, photos=photos))
    data = [wider, sets.w300(2), sets.muct(0.4), sets.no_faces(2.2)]
    train_detector(data, output, options, search=output.with_name("search.safetensors"))
