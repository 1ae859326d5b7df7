"""Copy a finished run into checkpoints/, with half-precision filters, its terms and figures, and its detector."""

import argparse
from dataclasses import replace
from pathlib import Path

import sets

from torchface import Detector, Landmarker
from torchface.evaluation import evaluate
from torchface.io.checkpoint import SHIPPED
from torchface.train.optim import inner_weights

TERMS = "Non-commercial research use only: see LICENSE-WEIGHTS."

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="its name, up to the first dot, is the checkpoint's")
    run = parser.parse_args().run
    name = run.name.split(".")[0]
    model: Detector | Landmarker
    if name == "detector":
        model, faceless = Detector.pretrained(run), sets.read("no-faces")
        tests = {
            "wider-val": sets.read("wider-val"),
            "no-faces, even ids": replace(faceless, photos=faceless.photos[1::2]),
        }
    else:
        model = Landmarker.pretrained(run, detector="detector")
        tests = {test: sets.read(test) for test in ("300w-common", "bioid", "muct-test", "wflw-hard")}
    filters = inner_weights(model)
    for weight in filters:
        weight.copy_(weight.half())
    measured = {test: evaluate(model, labels).measures for test, labels in tests.items()}
    figures = {test: {key: round(value, 2) for key, value in each.items()} for test, each in measured.items()}
    model.info |= {"terms": TERMS, "figures": figures}
    for weight in filters:
        weight.data = weight.data.half()
    model.save(SHIPPED / f"{name}.safetensors")
    print(name, figures)
