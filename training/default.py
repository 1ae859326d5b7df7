"""The recipe of checkpoints/default.safetensors. Run large.py and student.py first."""

from recipe import start
from student import labelled_sets

from torchface.train import Options, train_landmarker

if __name__ == "__main__":
    output, options = start("default", Options(steps=10_478, batch_size=48, lr=6e-4, weight_decay=0.05))
    student, teacher = (output.with_name(f"{name}.safetensors") for name in ("student", "large"))
    train_landmarker(
        labelled_sets(teacher, options), output, options, embedding=student, teacher=teacher, detector=None
    )
