"""The second stage of the default landmarker: it learns from the large one. Run student.py first."""

from recipe import start
from student import labelled_sets

from torchface.train import Options, distil

if __name__ == "__main__":
    output, options = start("distilled", Options(steps=22_000, batch_size=64, lr=5e-4, weight_decay=0.05))
    student, teacher = (output.with_name(f"{name}.safetensors") for name in ("student", "teacher"))
    distil(labelled_sets(teacher, options), output, options, student=student, teacher=teacher)
