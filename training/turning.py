"""Faces turned further aside, up or down than their photos show. Few labelled training faces are past 45° of yaw.

Each labelled point gets a depth, and the photo is laid over the surface through them and seen from a new angle.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from sets import clear_wider, muct, no_faces, w300, wider_boxes
from torch import Tensor

from torchface import Landmarker, read_image, write_image
from torchface.io.labels import Labels, Photo
from torchface.models.glance import point_frames
from torchface.models.pose import yaw_and_pitch
from torchface.nn.affine import bounds, invert, reflect, transform, zoom
from torchface.nn.pyramid import Pyramid
from torchface.nn.shape import ShapeModel
from torchface.points import ALL_70, indices
from torchface.train import LabelledSet
from torchface.train.augment import ticks
from torchface.train.frames import mirror_partners

MIRROR = [(name, name.replace("right", "left")) for name in ALL_70 if "right" in name]
"""Turned faces all look to the right, so a shape model must be told that they can be mirrored."""
SIDE, MARGIN = 256, 2.2
"""A picture's pixels and frames."""
MILLIMETRE = 1 / 145
"""In frames."""
# Places that no one labels. Each is on the line through two points, this far along it, and is this many millimetres
# behind the first of them.
_UNLABELLED = [
    ("nose_wing", "jaw_2", 0.15, 13),
    ("nose_wing", "jaw_2", 0.5, 24),
    ("nose_wing", "jaw_2", 0.8, 44),
    ("eye_inner", "nose_wing", 0.5, -6),
    ("mouth_corner", "jaw_4", 0.5, 13),
    *((f"brow_{n}", "nose_wing", up, back) for n in (0, 2, 4) for up, back in ((-0.6, 10), (-1.4, 55))),
    *((f"jaw_{n}", "eye_inner", -0.25, 40) for n in (0, 2, 4, 6, 7)),
]


def relief(points: Tensor) -> Tensor:
    """Each point's distance to the side and behind the eyes `(K, 2)`, from how upright `points` move with yaw."""
    yaw = yaw_and_pitch(points, ALL_70)[0].deg2rad()
    across = points[..., 0] - points[:, 36:48, 0].mean(1, keepdim=True)
    return torch.linalg.lstsq(torch.stack([yaw.cos(), -yaw.sin()], 1), across).solution.T


def _with_unlabelled(points: Tensor, solid: Tensor) -> tuple[Tensor, Tensor]:
    both = torch.cat([points, solid], 1)
    for side in ("left", "right"):
        for first, second, along, behind in _UNLABELLED:
            start, end = both[indices(ALL_70, [f"{side}_{first}", f"{side}_{second}"])]
            depth = start[3:] + behind * MILLIMETRE
            both = torch.cat([both, torch.cat([start.lerp(end, along)[:3], depth])[None]])
    return both[:, :2], both[:, 2:]


def _spread(points: Tensor, values: Tensor, places: Tensor) -> Tensor:
    """`values` `(K,)` at `points`, interpolated at `places` `(..., 2)`. Far from the points it levels out."""
    system = F.pad(torch.cdist(points, points) - 0.004 * torch.eye(len(points)), (0, 1, 0, 1), value=1)
    system[-1, -1] = 0
    weights = torch.linalg.solve(system, F.pad(values, (0, 1)))
    return torch.cdist(places, points) @ weights[:-1] + weights[-1]


def _slide(picture: Tensor, points: Tensor, moves: Tensor) -> Tensor:
    """Move each pixel of `(H, W)` along its row as `points` move. Where two meet, the one from the left is seen."""
    coarse, line, fine = (ticks(size, picture.device) * MARGIN for size in (SIDE // 2, SIDE, 2 * SIDE))
    grid = torch.stack(torch.meshgrid(coarse, coarse, indexing="xy"), 2)
    moved = line + F.interpolate(_spread(points, moves, grid)[None, None], SIDE, mode="bilinear")[0, 0]
    after = torch.searchsorted(moved.cummax(1).values, fine.repeat(SIDE, 1)).clamp(1, SIDE - 1)
    low, high = moved.gather(1, after - 1), moved.gather(1, after)
    source = after - 1 + ((fine - low) / (high - low).clamp_min(1e-6)).clamp(0, 1)
    # Past the row's end, its last pixels repeat to and fro. They are background.
    band, beyond = SIDE // 5, (fine - moved.amax(1, keepdim=True)) * (SIDE / MARGIN)
    source = torch.where(beyond > 0, SIDE - 1 - band + (beyond % (2 * band) - band).abs(), source)
    left = source.long().clamp_max(SIDE - 2)
    return picture.gather(1, left).lerp(picture.gather(1, left + 1), source - left).unflatten(1, (-1, 2)).mean(2)


def turn(picture: Tensor, points: Tensor, solid: Tensor, yaw: Tensor, more: Tensor, nod: Tensor) -> tuple[Tensor, ...]:
    """A face that looks `yaw` radians to the right, turned `more` that way and `nod` down; and its points."""
    points, solid = _with_unlabelled(points, solid)
    aside, behind = solid.unbind(1)
    behind = behind - 25 * MILLIMETRE  # from the axis of the turn
    down = points[:, 1] * (nod.cos() - 1) - behind * nod.sin()
    towards = torch.tensor([1.0, 1.0 if nod > 0 else -1.0])  # a nod hides what is under the chin and the nose
    flips = [] if nod > 0 else [0]
    picture = _slide(picture.flip(flips).T, (points * towards).flip(1), down * towards[1]).T.flip(flips)
    behind = behind * nod.cos() + points[:, 1] * nod.sin()
    points = points + F.pad(down[:, None], (1, 0))
    right = points[:, 0] * (more.cos() - 1) - (aside * yaw.sin() + behind * yaw.cos()) * more.sin()
    turned = points[: len(ALL_70)] + F.pad(right[: len(ALL_70), None], (0, 1))
    # Labellers put the far side of the jaw on the outline, which is by now the cheek's.
    inward = F.pad(points[9:17, :1] - points[27:36, 0].max() - 8 * MILLIMETRE, (0, 1)).clamp_min(0)
    cheek = points[9:17, None] - torch.linspace(0, 1, 12)[:, None] * inward[:, None]
    turned[9:17, 0] = (cheek[..., 0] + _spread(points, right, cheek)).amax(1)
    return _slide(picture, points, right), turned


def _photos(labels: Labels, shape: ShapeModel, solid: Tensor, copies: int, folder: Path) -> Sequence[Photo]:
    photos, partners = [], mirror_partners(ALL_70, shape.mean, None)
    for photo in labels.photos:
        points, known = shape.complete(photo.points[:1]), photo.points[0].isfinite()
        frame = point_frames(shape.mean, points, 1.0)
        yaw = yaw_and_pitch(points, ALL_70)[0][0]
        if yaw < 0:
            frame, points, known, yaw = reflect(frame), points[:, partners], known[partners], -yaw
        pyramid = Pyramid.build([read_image(photo.path, grey=True)[None]])
        picture = pyramid.crop(torch.zeros(1, dtype=torch.long), zoom(frame, MARGIN), SIDE)[0, 0]
        for copy in range(copies + int(yaw > 20) * copies):  # the less a face must turn, the truer it looks
            more, nod = torch.empty(()).uniform_(10, min(50, 78 - float(yaw))), (torch.randn(()) * 11).clamp(-22, 22)
            angles = torch.stack([yaw, more, nod]).deg2rad()
            pixels, moved = turn(picture, transform(invert(frame), points)[0], solid, *angles)
            path, moved = folder / f"{photo.path.stem}-{copy}.png", (moved[None] / MARGIN + 0.5) * SIDE - 0.5
            write_image(path, pixels[None])
            whole = wider_boxes(replace(photo, path=path, boxes=bounds(moved), points=moved))
            photos.append(replace(whole, points=moved.where(known, torch.nan)))
    return photos


def turned(labelled: LabelledSet, shape: ShapeModel, folder: Path) -> LabelledSet:
    """Turned copies of a set with one face a photo, written to `folder`."""
    assert labelled.validation is not None
    points = shape.complete(torch.cat([photo.points for photo in labelled.labels.photos]))
    upright = transform(invert(point_frames(shape.mean, points, 1.0)), points)
    solid = relief(torch.cat([upright, upright[:, mirror_partners(ALL_70, shape.mean, None)] * torch.tensor([-1, 1])]))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        training, validation = (
            replace(labels, photos=_photos(labels, shape, solid, copies, folder))
            for labels, copies in ((labelled.labels, 2), (labelled.validation, 1))
        )
    return LabelledSet(training, validation, complete=False)


def boxed_sets(runs: Path) -> list[LabelledSet]:
    """What the detector's last stages learn from: WIDER, 300-W, MUCT, faceless scenes and 300-W's turned copies."""
    plain, shape = w300(1), Landmarker.pretrained(runs / "teacher.safetensors").shape
    return [clear_wider(1), plain, muct(1), no_faces(1), turned(plain, shape, runs / "turned")]
