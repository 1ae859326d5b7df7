"""The recipe of checkpoints/detector.safetensors: a verifier for the search. Run searched.py first."""

from doubts import Doubts
from recipe import start
from resnet import Teacher, Verification
from sets import weighted
from turning import boxed_sets

from torchface import Detector
from torchface.train import Options
from torchface.train.detection import scenes_for
from torchface.train.loop import fit, seeded
from torchface.train.run import Run

if __name__ == "__main__":
    output, options = start("detector", Options(steps=28_000, batch_size=192, lr=3e-3, weight_decay=0.05))
    data = weighted(boxed_sets(output.parent), 6, 1.8, 0.2, 1, 1.2)
    run = Run(output, data, options, ())
    source = output.with_name("searched.safetensors")
    model, lax = (Detector.pretrained(source, threshold=least).to(run.device) for least in (None, 0.4))
    with seeded(options.seed, run.device):
        training, validation = scenes_for(data, run)
        doubts = Doubts(lax, training, 4 * options.steps), Doubts(lax, validation, options.steps // 4)
        teacher = Teacher().to(run.device)
        teacher.learn(doubts[0], options.steps // 5)
        task = Verification(model, teacher, *doubts).to(run.device)
    fit(task, run)
