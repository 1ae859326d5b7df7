"""Measure a landmarker beside dlib and MediaPipe, print which targets it meets, and rewrite docs/accuracy.md.

TORCHFACE_DATA=... TORCHFACE_PEERS=... python benchmarks/accuracy.py [SECTION ...]
"""

import time
from pathlib import Path

import accuracy_robustness as robustness
import accuracy_sets as sets
import click
import torch
from accuracy_pose import pose
from contest import Contest
from report import DOCS, rewrite

from torchface.models.landmarker import Landmarker

SECTIONS = {
    section.__name__: section
    for section in (
        *(sets.landmarks, sets.precision, sets.detector, sets.calibration, robustness.occlusion, robustness.roll),
        *(robustness.boxes, robustness.jitter, sets.skin, robustness.quality, robustness.crowding, sets.large),
        pose,
    )
}
STRIDE = 4


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--model", default="default", show_default=True, help="A shipped landmarker's name, or a checkpoint.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--stride", default=STRIDE, show_default=True, type=click.IntRange(1), help="For changed photos.")
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The page to rewrite. By default docs/accuracy.md, but only with the default model and stride.",
)
def main(sections: tuple[str, ...], model: str, device: str, stride: int, page: Path | None) -> None:
    torch.set_num_threads(1)
    if page is None and (model, stride) == ("default", STRIDE):
        page = DOCS / "accuracy.md"
    contest = Contest(Landmarker.pretrained(model).to(device), stride)
    for name in sections or SECTIONS:
        print(f"## {name}", flush=True)
        start = time.process_time()
        text = SECTIONS[name](contest)
        print(f"\n{text}\n\n({time.process_time() - start:.0f} s of CPU, without the peers)\n", flush=True)
        if page:
            rewrite(page, name, text)


if __name__ == "__main__":
    main()
