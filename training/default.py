"""The recipe of checkpoints/default.safetensors: a refiner for the distilled model. Run distilled.py first."""

from recipe import start
from student import labelled_sets

from torchface.train import Options, train_refiner

if __name__ == "__main__":
    output, options = start("default", Options(steps=84_000, batch_size=224, lr=3e-3))
    model, teacher = (output.with_name(f"{name}.safetensors") for name in ("distilled", "teacher"))
    train_refiner(labelled_sets(teacher, options), output, options, model=model)
