"""The second stage of the default landmarker. Run student.py and labeller.py first."""

from recipe import start
from wild import every_set, reshaped

from torchface.train import Options, distil

if __name__ == "__main__":
    output, options = start("distilled", Options(steps=53_000, batch_size=64, lr=6e-4, weight_decay=0.05))
    runs = output.parent
    data = every_set(runs, options)
    student = reshaped(runs / "student.safetensors", data, runs / "student.reshaped.safetensors")
    distil(data, output, options, student=student, teacher=runs / "teacher.safetensors")
