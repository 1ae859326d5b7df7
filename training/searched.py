"""The second stage of the detector's search network. Run search.py and teacher.py first."""

from recipe import start
from sets import weighted
from turning import boxed_sets

from torchface.train import Options, train_detector

if __name__ == "__main__":
    output, options = start("searched", Options(steps=92_000, batch_size=64, lr=8e-4, weight_decay=0.05))
    data = weighted(boxed_sets(output.parent), 6.5, 2.1, 0.3, 1.1, 0.8)
    train_detector(data, output, options, start=output.with_name("search.safetensors"))
