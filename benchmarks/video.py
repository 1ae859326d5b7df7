"""Measure the tracker beside MediaPipe's tracking mode, on photos moved along known paths; rewrite docs/video.md.

TORCHFACE_DATA=... TORCHFACE_PEERS=... python benchmarks/video.py
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import torch
from contest import labels_of, scenes_of
from peer_client import ask_clip
from report import DOCS, check, figure, rewrite, table
from scenes import Scene, moved, noisy, resized
from torch import Tensor

from torchface import metrics
from torchface.io.labels import Labels
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces
from torchface.models.tracker import Tracker
from torchface.points import ALL_70, CORE_13
from torchface.scoring import Matches, match_faces

FRAMES, BATCH, SIZE, FACE, PEER_RANGE = 96, 32, (640, 480), 150, 80
TEST_SET, CLIPS = "300w-common", 12
PATHS = {"still": 0.0, "slow": 1.0, "fast": 4.0}
"""How fast each path is run. At 1 the face moves by up to 5 px a frame."""
PEER, OURS = "MediaPipe, tracking mode", f"`Tracker`, `min_face={PEER_RANGE}`"

Runner = Callable[[Tensor], tuple[list[Faces], float]]


def clip(scene: Scene, speed: float, seed: int) -> list[Scene]:
    """The photo swaying, rolling and zooming in a 640×480 frame, with noise of 2 grey levels."""
    phases = 2 * math.pi * torch.rand(4, generator=torch.Generator().manual_seed(seed))
    waves = (phases + 2 * math.pi * speed * torch.arange(FRAMES)[:, None] / torch.tensor([170, 130, 150, 190])).sin()
    scene, middle = resized(scene, FACE), torch.tensor(SIZE) / 2
    return [
        noisy(moved(scene, middle + torch.tensor([120 * x, 50 * y]), SIZE, 12 * roll, 1 + 0.15 * zoom), 2.0, seed=i)
        for i, (x, y, roll, zoom) in enumerate(waves.tolist())
    ]


def clips(name: str, count: int) -> Iterator[tuple[str, list[Scene]]]:
    """Each path, for `count` photos spread evenly over a set."""
    for seed, scene in enumerate(scenes_of(name, math.ceil(len(labels_of(name).photos) / count))):
        yield from ((path, clip(scene, speed, seed)) for path, speed in PATHS.items())


def runner(make: Callable[[], Callable[[Tensor], Faces]], batch: int, device: str) -> Runner:
    """Run a new tracker or model over a clip, and give each frame's faces and the time. A GPU is timed by the wall."""
    clock = time.process_time if device == "cpu" else time.perf_counter

    def run(frames: Tensor) -> tuple[list[Faces], float]:
        model, start = make(), clock()
        with torch.no_grad():
            parts = [model(part.to(device)).to("cpu") for part in frames.split(batch)]
        seconds = clock() - start
        return [found for part in parts for found in part.per_image(batch)][: len(frames)], seconds

    return run


def jitter(matches: Matches) -> Tensor:
    """How far the core points' misses move from frame to frame: the root mean square, in % of the eye distance."""
    core = [name in CORE_13 for name in matches.names]
    misses = 100 * (matches.points - matches.truth)[:, core] / matches.axis.norm(dim=-1)[:, None, None]
    return misses.diff(dim=0).square().sum(-1).nanmean().sqrt()


def measure(runners: dict[str, Runner], name: str, count: int) -> dict[str, Tensor]:
    """For each runner, (3, paths): the median clip's jitter, the mean core error, and the frames a second."""
    values: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    for path, scenes in clips(name, count):
        frames = torch.stack([scene.image for scene in scenes])
        labels = Labels(Path(), ALL_70, [scene.photo for scene in scenes])
        for who, run in runners.items():
            found, seconds = run(frames)
            matches = match_faces(labels, found, found[0].names)
            values[who, path].append(torch.tensor([jitter(matches), metrics.capped_mean(matches.errors), seconds]))
    results = {}
    for who in runners:
        jitters, errors, times = torch.stack([torch.stack(values[who, path]) for path in PATHS]).unbind(2)
        results[who] = torch.stack([jitters.nanquantile(0.5, dim=1), errors.mean(1), FRAMES / times.mean(1)])
    return results


@click.command(help=__doc__)
@click.option("--model", default="default", show_default=True, help="A shipped landmarker's name, or a checkpoint.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--set", "name", default=TEST_SET, show_default=True, help="Tune on 300w-train alone.")
@click.option("--clips", "count", default=CLIPS, show_default=True, type=click.IntRange(1), help="For each path.")
def main(model: str, device: str, name: str, count: int) -> None:
    torch.set_num_threads(1)
    default, near = (Landmarker.pretrained(model, min_face=size).to(device) for size in (None, PEER_RANGE))
    runners: dict[str, Runner] = {
        PEER: lambda frames: ask_clip("facemesh_tracking", frames, fresh=True, faces=1),
        OURS: runner(lambda: Tracker(near), BATCH, device),
        "`Tracker`, default range": runner(lambda: Tracker(default), BATCH, device),
        f"{OURS}, `every_frame`": runner(lambda: Tracker(near, every_frame=True), BATCH, device),
        f"{OURS}, a frame a call": runner(lambda: Tracker(near), 1, device),
        f"`Landmarker` on every frame, `min_face={PEER_RANGE}`": runner(lambda: near, BATCH, device),
    }
    results = measure(runners, name, count)
    for path, ratios in zip(PATHS, (results[OURS] / results[PEER]).T, strict=True):
        check(f"jitter over MediaPipe's, {path}", ratios[0], at_most=0.5)
        check(f"error over MediaPipe's, {path}", ratios[1], at_most=1)
        check(f"frame rate over MediaPipe's, {path}", ratios[2], at_least=2)
    styles = {"Jitter": ".2f", "Core error": ".2f", "Frames/s": ".0f"}
    rows = [
        [who, *(" / ".join(figure(x, style) for x in row) for row, style in zip(result, styles.values(), strict=True))]
        for who, result in results.items()
    ]
    text = table([" / ".join(PATHS).capitalize(), *styles], rows)
    print(text)
    if (model, device, name, count) == ("default", "cpu", TEST_SET, CLIPS):
        rewrite(DOCS / "video.md", "video", text)


if __name__ == "__main__":
    main()
