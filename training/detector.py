"""The recipe of checkpoints/detector.safetensors: a verifier for the search. Run searched.py and teacher.py first."""

from dataclasses import replace

import sets
from doubts import Doubts
from recipe import start
from resnet import Teacher, Verification
from turning import turned

from torchface import Detector, Landmarker
from torchface.train import Options
from torchface.train.detection import scenes_for
from torchface.train.loop import fit, seeded
from torchface.train.run import Run

if __name__ == "__main__":
    output, options = start("detector", Options(steps=28_000, batch_size=192, lr=3e-3, weight_decay=0.05))
    runs, w300 = output.parent, sets.w300(1.8)
    aside = turned(w300, Landmarker.pretrained(runs / "teacher.safetensors").shape, runs / "turned")
    data = [sets.clear_wider(6), w300, sets.muct(0.2), sets.no_faces(1), replace(aside, weight=1.2)]
    run = Run(output, data, options, ())
    source = runs / "searched.safetensors"
    model, lax = (Detector.pretrained(source, threshold=least).to(run.device) for least in (None, 0.4))
    with seeded(options.seed, run.device):
        training, validation = scenes_for(data, run)
        doubts = Doubts(lax, training, 4 * options.steps), Doubts(lax, validation, options.steps // 4)
        teacher = Teacher().to(run.device)
        teacher.learn(doubts[0], options.steps // 5)
        task = Verification(model, teacher, *doubts).to(run.device)
    fit(task, run)
