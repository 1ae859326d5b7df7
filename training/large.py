"""The recipe of checkpoints/large.safetensors. Run default.py first.

The teacher learns the faces that it misses, takes the default model's shape, framer and refiner, and reads every face
twice.
"""

from dataclasses import replace

from recipe import start
from sets import weighted
from wild import every_set

from torchface import Landmarker
from torchface.train import Options, distil, train_refiner

if __name__ == "__main__":
    output, options = start("large", Options(steps=4000, batch_size=32, lr=3e-4, weight_decay=0.05))
    names = "teacher", "default", "large.joined", "large.maps"
    teacher, default, joined, maps = (output.with_name(f"{name}.safetensors") for name in names)
    data, small = every_set(output.parent, options), Landmarker.pretrained(default)

    def join(model: Landmarker) -> None:
        model.settings = replace(model.settings, parts=small.settings.parts, reach=small.settings.reach)
        model.reread = 1.0
        model.shape, model.framer, model.refiner = small.shape, small.framer, small.refiner
        model.save(joined)

    join(Landmarker.pretrained(teacher))
    join(distil(weighted(data, 4, 1, 2.5, 4), maps, options, student=joined, teacher=teacher))
    mix = replace(options, steps=1, lr=1e-9, minutes=None)  # validation fits it
    train_refiner(weighted(data, 6, 2.4, 1, 1), output, mix, model=joined)
