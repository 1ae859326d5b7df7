"""The recipe of checkpoints/default.safetensors. Run large.py first."""

import sets
import torch
from filling import filled
from recipe import start

from torchface import Landmarker
from torchface.train import Options, train_landmarker

if __name__ == "__main__":
    output, options = start("default", Options(steps=100_000, batch_size=192, lr=3e-3))
    teacher = Landmarker.pretrained(output.with_name("large.safetensors"))
    teacher.to(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    data = [filled(labelled, teacher) for labelled in (sets.w300(6), sets.muct(2.2), sets.wider(1.8))]
    train_landmarker(data, output, options, detector=None)
