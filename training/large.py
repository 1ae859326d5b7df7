"""The recipe of checkpoints/large.safetensors: the teacher, with the default model's framer and refiner.

Run default.py first.
"""

from dataclasses import replace

from recipe import start
from student import labelled_sets

from torchface import Landmarker
from torchface.train import Options, train_refiner

if __name__ == "__main__":
    output, options = start("large", Options(steps=10, batch_size=192, lr=1e-6))  # to fit the mix, in validation
    teacher, default, joined = (output.with_name(f"{name}.safetensors") for name in ("teacher", "default", "joined"))
    model, small = Landmarker.pretrained(teacher), Landmarker.pretrained(default)
    model.settings = replace(model.settings, parts=small.settings.parts)
    model.framer, model.refiner = small.framer, small.refiner
    model.save(joined)
    train_refiner(labelled_sets(teacher, options), output, options, model=joined)
