"""Copy a finished run into checkpoints/, with half-precision filters, its terms and its detector's name."""

import argparse
from pathlib import Path

from torch import nn

from torchface import Detector, Landmarker
from torchface.io.checkpoint import SHIPPED

TERMS = "Non-commercial research use only: see LICENSE-WEIGHTS."

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="its name, up to the first dot, is the checkpoint's")
    run = parser.parse_args().run
    name = run.name.split(".")[0]
    model = Detector.pretrained(run) if name == "detector" else Landmarker.pretrained(run, detector="detector")
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.half()
    model.info["terms"] = TERMS
    model.save(SHIPPED / f"{name}.safetensors")
