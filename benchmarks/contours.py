"""Measure `ContourLocalizer`, print which targets it meets, and rewrite the tables of docs/contours.md.

TORCHFACE_DATA=... python benchmarks/contours.py [portraits] [guided]
"""

from collections.abc import Iterable
from dataclasses import dataclass

import click
import torch
from accuracy_sets import faceless_test_half
from contest import scenes_of
from report import DOCS, check, figure, rewrite, table
from scenes import Scene, rolled
from torch import Tensor
from torchvision.ops import box_iou

from torchface.io.images import read_image
from torchface.models.contours import ContourLocalizer, Contours
from torchface.models.contours.outlines import JAW, LEFT_EYE, MOUTH, RIGHT_EYE
from torchface.models.contours.result import fill_polygons
from torchface.models.landmarker import Landmarker
from torchface.nn.affine import bounds
from torchface.points import ALL_70, EYE_CORNERS, eye_axis, indices

LIPS = ("right_mouth_corner", "left_mouth_corner", "upper_lip", "lower_lip")
BROWS = [name for name in ALL_70 if "brow" in name]


def distances(points: Tensor, curves: Tensor) -> Tensor:
    """(N, K) from (N, K, 2) points to the nearest segment of (N, P, 2) closed curves."""
    offsets, segments = points[:, :, None] - curves[:, None], (curves.roll(-1, 1) - curves)[:, None]
    along = ((offsets * segments).sum(3) / segments.square().sum(3).clamp_min(1e-9)).clamp(0, 1)
    return (offsets - along[..., None] * segments).norm(dim=3).amin(2)


def encloses(curves: Tensor, points: Tensor) -> Tensor:
    """(N,) whether all (N, K, 2) points lie inside (N, P, 2) curves."""
    return fill_polygons(curves[:, None] - points[:, :, None], 1, 1).flatten(1).all(1)


def polygon_iou(first: Tensor, second: Tensor, side: int = 200) -> Tensor:
    """(N,) for (N, P, 2) and (N, Q, 2) polygons, on a grid that spans each pair."""
    low, high = bounds(torch.cat([first, second], 1))[:, None].split(2, 2)
    a, b = (fill_polygons((polygon - low) / (high - low) * side - 0.5, side, side) for polygon in (first, second))
    return (a & b).sum((1, 2)) / (a | b).sum((1, 2))


@dataclass
class Scored:
    """One row of `contours` for each of (N, 70, 2) labelled faces. Shares are in percent; a face not found fails."""

    contours: Contours
    truth: Tensor

    def named(self, *names: str) -> Tensor:
        return self.truth[:, indices(ALL_70, names)]

    @property
    def unit(self) -> Tensor:
        return eye_axis(self.truth, ALL_70).norm(dim=1)

    def share(self, hits: Tensor) -> float:
        return float(100 * (hits & self.contours.found)[self.unit.isfinite()].float().mean())

    def features(self) -> list[float]:
        """Nose, mouth and both eyes found."""
        eyes, boxes = self.named(*EYE_CORNERS).unflatten(1, (2, 2)).mean(2), self.contours.boxes()
        tip, subnasal = self.named("nose_tip", "subnasal").unbind(1)
        tip = tip.where(tip.isfinite(), subnasal.lerp(eyes.mean(1), 0.2))
        centres = boxes[:, 2:].unflatten(2, (2, 2)).mean(2)
        return [
            self.share((self.contours.nose_tip - tip).norm(dim=1) <= 0.2 * self.unit)
            if tip.isfinite().any()
            else torch.nan,
            self.share(box_iou(boxes[:, 1], bounds(self.named(*LIPS))).diagonal() >= 0.4),
            self.share((centres - eyes).norm(dim=2).amax(1) <= 0.15 * self.unit),
        ]

    def face(self) -> float:
        """The contour passes by the chin, goes no lower than that allows, and encloses eyes and mouth."""
        chin, face = self.named("chin"), self.contours.face
        if chin.isnan().all():
            return torch.nan
        near = distances(chin, face)[:, 0] <= 0.25 * self.unit
        off_neck = face[..., 1].amax(1) - chin[:, 0, 1] <= 0.25 * self.unit
        return self.share(near & off_neck & encloses(face, self.named(*EYE_CORNERS, *LIPS)))

    def jaw(self) -> float:
        """Mean distance in eye distances, each face capped at 0.25, which a face not found counts."""
        errors = distances(self.truth[:, JAW], self.contours.face).mean(1) / self.unit
        return float(errors.where(self.contours.found, 0.25).clamp(max=0.25).mean())

    def overlaps(self) -> list[float]:
        """Mean IoU of the mouth and of the eyes with the labelled polygons; 0 for a face not found."""
        pairs = zip(self.contours.polygons()[:, 1:].unbind(1), (MOUTH, RIGHT_EYE, LEFT_EYE), strict=True)
        mouth, right, left = (polygon_iou(curve, self.truth[:, part]) * self.contours.found for curve, part in pairs)
        return [float(mouth.mean()), float((right + left).mean() / 2)]


def percents(values: Iterable[float]) -> list[str]:
    return [figure(value, ".1f", "%") for value in values]


def portraits() -> str:
    """Without landmarks."""
    imm = list(scenes_of("imm"))
    people = sorted({scene.photo.path.name[:2] for scene in imm})
    imm = [scene for scene in imm if {"neutral", "happy", "free"} & set(scene.photo.tags[0])]
    tuned = [scene for scene in imm if scene.photo.path.name[:2] in people[:10]]
    others = [scene for scene in imm if scene.photo.path.name[:2] in people[10:]]
    muct = [scene for scene in scenes_of("muct-test") if "frontal" in scene.photo.tags[0]]
    parts = {"No template": {"template": False}, "Snakes at their start": {"snakes": False}}
    parts["Neither"] = {"template": False, "snakes": False}
    sets = (
        ("`imm`, other ten people", others, parts, (93, 93, 88, 85)),
        ("`muct-test`, frontal", muct, parts, (87, 87, 76)),
        ("`bioid`", list(scenes_of("bioid")), {}, ()),
        ("`imm`, ten people tuned on", tuned, {}, ()),
        ("`muct-portraits`, tuned on", list(scenes_of("muct-portraits")), {}, ()),
    )
    rows = []
    for name, scenes, variants, targets in sets:
        truth = torch.cat([scene.photo.points[:1] for scene in scenes])
        for variant, settings in {"": {}, **variants}.items():
            scored = Scored(ContourLocalizer(**settings)([scene.image for scene in scenes]), truth)
            values = [*scored.features(), scored.face()]
            rows.append([f"– {variant}" if variant else f"{name} ({len(scenes):,})", *percents(values)])
            for part, value, target in zip(("nose", "mouth", "eyes", "face"), values, targets, strict=False):
                if not variant:
                    check(f"{name}: {part}", value, at_least=target)
    faceless = [read_image(photo.path) for photo in faceless_test_half().photos]
    alarms = figure(100 * ContourLocalizer()(faceless).found.float().mean(), ".0f", "%")
    text = table(["Photos", "Nose", "Mouth", "Both eyes", "Face"], rows)
    return f"{text}\n\n`found` is True on {alarms} of {len(faceless)} scenes with no face."


def _guide(model: Landmarker, scenes: Iterable[Scene]) -> tuple[Scored, Scored]:
    """The start curves and the snakes, for the face nearest to each scene's labelled one."""
    localizers, truth = (ContourLocalizer(snakes=False), ContourLocalizer()), []
    rows: list[list[dict[str, Tensor]]] = [[], []]
    for scene in scenes:
        faces, points = model(scene.image), scene.photo.points[:1]
        found = len(faces) > 0
        faces = faces if found else model(scene.image, boxes=scene.photo.boxes[:1])  # a row to mark as not found
        distance, number = (faces.points - points[:, indices(ALL_70, faces.names)]).norm(dim=2).nanmean(1).min(0)
        nearest, found = faces[number], found and bool(distance < scene.width)  # further off, it is another face
        truth.append(points)
        for localizer, row in zip(localizers, rows, strict=True):
            contours = localizer(scene.image, nearest)
            row.append(contours._tensors() | {"found": contours.found & found})
    start, end = (Contours(**{key: torch.cat([face[key] for face in row]) for key in row[0]}) for row in rows)
    return Scored(start, torch.cat(truth)), Scored(end, torch.cat(truth))


def guided() -> str:
    """From the landmarks of both shipped models."""
    rows = []
    for model, roll in (("default", 0), ("default", 30), ("paper", 0)):
        scenes = (rolled(scene, roll) if roll else scene for scene in scenes_of("300w-common"))
        start, end = _guide(Landmarker.pretrained(model), scenes)
        name, features = f"`{model}`" + f", rolled by {roll}°" * bool(roll), end.features()
        before, after = ([scored.jaw(), *scored.overlaps()] for scored in (start, end))
        if model == "default":
            for part, value, target in zip(("nose", "mouth", "eyes"), features, (99, 98, 98), strict=True):
                check(f"{name}: {part}", value, at_least=target)
            check(f"{name}: jaw", after[0], at_most=0.06)
        check(
            f"{name}: gain in IoU", (sum(after[1:]) - sum(before[1:])) / 2, at_least=0 if model == "default" else 1e-4
        )
        brows = end.share(encloses(end.contours.face, end.named(*BROWS[2:-2])))
        changes = [f"{first:.3f} → {last:.3f}" for first, last in zip(before, after, strict=True)]
        rows.append([name, int((~end.contours.found).sum()), *percents([*features, brows]), *changes])
    header = ["Landmarks", "Faces missed", "Nose", "Mouth", "Both eyes", "Forehead", "Jaw", "Mouth IoU", "Eye IoU"]
    return table(header, rows)


SECTIONS = {"portraits": portraits, "guided": guided}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@torch.no_grad()
def main(sections: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    for name in sections or SECTIONS:
        text = SECTIONS[name]()
        print(f"\n{text}\n", flush=True)
        rewrite(DOCS / "contours.md", name, text)


if __name__ == "__main__":
    main()
