"""The recipe of checkpoints/default.safetensors: a refiner for the distilled model. Run distilled.py first."""

from recipe import start
from sets import weighted
from wild import every_set

from torchface.train import Options, train_refiner

if __name__ == "__main__":
    output, options = start("default", Options(steps=180_000, batch_size=224, lr=3e-3))
    data = weighted(every_set(output.parent, options), 6, 2.4, 1, 1)
    train_refiner(data, output, options, model=output.with_name("distilled.safetensors"))
