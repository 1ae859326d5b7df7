"""Training beside the peers: 12 points from 100 faces, and a plain GLVQ fit. Rewrites the tables of docs/training.md.

TORCHFACE_DATA=... TORCHFACE_PEERS=... python benchmarks/own_labels.py [points | vectors]
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from contest import labels_of
from report import DOCS, check, figure, rewrite, table
from timing import peer_job, seconds
from torch import Tensor

from torchface import metrics, read_image
from torchface.io.labels import Labels
from torchface.points import ALL_70, EYE_CORNERS, eye_axis, indices
from torchface.train import Options, fit_glvq, train_landmarker

PAGE = DOCS / "training.md"
TWELVE = (
    *EYE_CORNERS,
    *("right_brow_2", "left_brow_2", "nose_tip", "chin"),
    *("right_mouth_corner", "left_mouth_corner", "upper_lip", "lower_lip"),
)
CHEEKS = ("right_cheek", "left_cheek")


def _chosen(labels: Labels, names: tuple[str, ...]) -> Labels:
    """A cheek is the mean of the outer eye corner, the nose wing and a jaw point. No shipped model has seen it."""
    around = [
        indices(ALL_70, [f"{side}_eye_outer", f"{side}_nose_wing", f"{side}_jaw_3"]) for side in ("right", "left")
    ]
    wanted = indices(ALL_70 + CHEEKS, names)
    photos = [
        replace(p, points=torch.cat([p.points, p.points[:, around].mean(2)], 1)[:, wanted]) for p in labels.photos
    ]
    return replace(labels, names=names, photos=photos)


def _dlib(train: Labels, test: Labels, folder: Path) -> tuple[Tensor, float]:
    root = ElementTree.Element("dataset")
    images = ElementTree.SubElement(root, "images")
    for photo in train.photos:
        left, top, right, bottom = photo.boxes[0].round().int().tolist()
        place = {"left": left, "top": top, "width": right - left + 1, "height": bottom - top + 1}
        image = ElementTree.SubElement(images, "image", file=str(photo.path))
        box = ElementTree.SubElement(image, "box", {key: str(value) for key, value in place.items()})
        for number, (x, y) in enumerate(photo.points[0].round().int().tolist()):
            ElementTree.SubElement(box, "part", name=f"{number:02}", x=str(x), y=str(y))
    ElementTree.ElementTree(root).write(folder / "train.xml")
    (folder / "test.json").write_text(json.dumps([(str(p.path), p.boxes[0].tolist()) for p in test.photos]))
    answer = peer_job("dlib_training", folder)
    return torch.tensor(answer["points"]).float(), answer["seconds"]


def _ours(train: Labels, test: Labels, folder: Path, embedding: str | None) -> tuple[Tensor, float]:
    start, options = (
        time.perf_counter(),
        Options(steps=10**6, minutes=1.9, device="cpu", overwrite=True, progress=False),
    )
    model = train_landmarker(train, folder / "model.safetensors", options, embedding=embedding)
    taken = time.perf_counter() - start
    return torch.cat([model(read_image(photo.path), photo.boxes).points for photo in test.photos]), taken


def points() -> None:
    whole, common, rows = labels_of("300w-train"), labels_of("300w-common"), []
    hundred = replace(whole, photos=whole.photos[::20][:100])
    eyes = eye_axis(torch.cat([photo.points for photo in common.photos]), ALL_70).norm(dim=1)
    train, test = (_chosen(labels, TWELVE + CHEEKS) for labels in (hundred, common))
    truth, errors = torch.cat([photo.points for photo in test.photos]), []
    trainers: dict[str, Callable[..., tuple[Tensor, float]]] = {
        "dlib's `train_shape_predictor`, default options": _dlib,
        "`--embedding default`": partial(_ours, embedding="default"),
        "From nothing": partial(_ours, embedding=None),
    }
    for name, trainer in trainers.items():
        with tempfile.TemporaryDirectory() as folder:
            found, taken = trainer(train, test, Path(folder))
        each = 100 * (found - truth).norm(dim=2) / eyes[:, None]
        errors.append([metrics.capped_mean(part.mean(1)) for part in each.split(len(TWELVE), 1)])
        rows.append([name, f"{taken:.0f} s", *map(figure, errors[-1])])
    check("error on 12 points, as a share of dlib's", errors[1][0] / errors[0][0], at_most=0.5)
    rewrite(PAGE, "points", table(["Trainer", "Time", "12 points", "2 cheek points"], rows))


def _problems() -> Iterator[tuple[str, Tensor, Tensor, int]]:
    from sklearn.datasets import load_digits

    generator = torch.Generator().manual_seed(0)
    cluster = torch.randint(20, (7000,), generator=generator)
    centres, noise = (torch.randn(count, 200, generator=generator) for count in (20, 7000))
    yield "5,000×200, 20 prototypes", 0.3 * centres[cluster] + noise, cluster % 2, 10
    x, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(x), generator=generator)
    yield "Digits, 1,283×64, 20 prototypes", torch.tensor(x).float()[order] / 16, torch.tensor(labels)[order], 2


def _prototorch(x: Tensor, labels: Tensor, per_class: int) -> Callable[[Tensor], Tensor]:
    import prototorch

    torch.manual_seed(0)
    start = prototorch.initializers.SMCI((x, labels), noise=0.01)
    layer = prototorch.components.LabeledComponents([per_class] * (int(labels.max()) + 1), start)
    loss, adam = prototorch.losses.GLVQLoss(transfer_fn="sigmoid_beta"), torch.optim.Adam(layer.parameters(), 0.01)
    distance: Any = prototorch.distances.squared_euclidean_distance
    for _ in range(10):
        for rows in torch.randperm(len(x)).split(128):
            adam.zero_grad()
            prototypes, classes = layer()
            loss(distance(x[rows], prototypes), labels[rows], classes).backward()
            adam.step()
    return lambda test: layer()[1][distance(test, layer()[0]).argmin(1)]


def vectors() -> None:
    torch.set_num_threads(1)
    rows = []
    for name, every, classes, per_class in _problems():
        (x, test), (labels, answers) = (part.split(len(every) * 5 // 7) for part in (every, classes))
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "problem.npz", x=x.double(), labels=labels, test=test.double(), per_class=per_class)
            sklvq = peer_job("sklvq_fit", Path(folder))
        ours, theirs = (partial(fit, x, labels, per_class) for fit in (fit_glvq, _prototorch))
        runs = [
            (seconds(ours), ours().predict(test)),
            (seconds(theirs), theirs()(test)),
            (sklvq["seconds"], torch.tensor(sklvq["predicted"])),
        ]
        check(f"{name}, against the faster peer", min(runs[1][0], runs[2][0]) / runs[0][0], at_least=2)
        rows.append([name, *(f"{1e3 * taken:.0f} ms, {(got == answers).float().mean():.1%}" for taken, got in runs)])
    print(text := table(["Problem", "`fit_glvq`", "prototorch", "sklvq"], rows))
    rewrite(PAGE, "vectors", text)


if __name__ == "__main__":
    for part in (points, vectors):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
