"""The sections of docs/accuracy.md that change photos of 300w-common, or the boxes given with them."""

import math
from collections.abc import Callable

import torch
from accuracy_sets import faceless_test_half
from contest import EVERYONE, OURS, PEERS, Contest, by_name, growth, label_boxes, matches_of, scenes_of, summary
from peer_client import ask
from report import check, figure, table
from scenes import Scene, blurred, covered, cut, moved, noisy, resized, rolled, touching
from torch import Tensor
from torchvision.ops import box_iou

from torchface import metrics
from torchface.io.images import read_image
from torchface.points import CORE_13, indices
from torchface.scoring import Matches

STEPS = 12


def _core(matches: Matches, values: Tensor) -> Tensor:
    return values[:, indices(matches.names, CORE_13[:4] + CORE_13[6:])]  # 300w-common does not label the pupils.


def occlusion(contest: Contest) -> str:
    """An eye or the mouth under a patch."""
    sources, clean, rows = faceless_test_half().photos, contest.on_sample(), []
    for part, skin in (("mouth", False), ("mouth", True), ("eye", False), ("eye", True)):
        parts = ("mouth", "mouth") if part == "mouth" else ("right_eye", "left_eye")
        made = [
            covered(scene, parts[i % 2], read_image(sources[i % len(sources)].path), skin, seed=i)
            for i, scene in enumerate(contest.sample)
        ]
        runs, hidden = contest.from_photo(scene for scene, _ in made), torch.stack([mask for _, mask in made])
        grown = {}
        for who, run in runs.items():
            visible = ~by_name(run, hidden)
            grown[who] = growth(run.point_errors[visible], clean[who].point_errors[visible])
        ours, name = runs[OURS], f"{part.capitalize()}, {'skin-coloured' if skin else 'scene'} patch"
        found = ours.errors.isfinite()
        under, supplied = by_name(ours, hidden)[found], 100.0 * ~ours.inliers[found]
        auroc = metrics.auroc(ours.confidence[found], ~under)
        check(f"{name}: AUROC", auroc, at_least=0.95)
        check(f"{name}: growth of the visible points' error in %", grown[OURS], at_most=10)
        shares = (100.0 * found, supplied[under], supplied[~under])
        cells = [figure(auroc, ".3f"), *(figure(share.mean(), ".1f", "%") for share in shares)]
        rows.append([name, *cells, *(figure(grown[who], "+.0f", "%") for who in EVERYONE)])
    header = ["Covered", "AUROC", "Faces found", "Covered points marked", "Visible points marked"]
    return table([*header, *(f"Error growth, {who}" for who in EVERYONE)], rows)


def roll(contest: Contest) -> str:
    """The whole circle in steps of 15 degrees."""
    rows, rates, every = [], [], list(scenes_of("300w-common"))
    for degrees in range(-165, 181, 15):
        runs = contest.from_photo(rolled(scene, degrees) for scene in contest.sample)
        whole = matches_of(contest.model, [rolled(scene, degrees) for scene in every]).errors
        rows.append([f"{degrees}°", summary(whole), *(summary(runs[who].errors) for who in EVERYONE)])
        rates.append(metrics.success(whole))
    check("success at the worst roll", min(rates), at_least=98)
    return table(["Roll", f"{OURS}, all {len(every)} photos", *EVERYONE], rows)


def _peer_boxes(scenes: list[Scene], peer: str) -> Tensor:
    """(N, 4): the peer's box on each labelled face, or NaN."""
    boxes = torch.full((len(scenes), 4), torch.nan)
    for row, scene in enumerate(scenes):
        found = ask(peer, scene.image).boxes
        overlap = box_iou(found, scene.photo.boxes[:1])[:, 0]
        if (overlap > 0.3).any():
            boxes[row] = found[overlap.argmax()]
    return boxes


def boxes(contest: Contest) -> str:
    """Boxes of other kinds, against each model's own detector."""
    tight = label_boxes(contest.sample)
    wider = tight - torch.tensor([0, 0.3, 0, 0]) * (tight[:, 3:] - tight[:, 1:2])
    centre, size = (wider[:, :2] + wider[:, 2:]) / 2, wider[:, 2:] - wider[:, :2]
    angle = 2 * math.pi * torch.rand(len(tight), generator=torch.Generator().manual_seed(0))
    shifted = centre + 0.15 * size * torch.stack([angle.cos(), angle.sin()], 1)
    kinds = {
        "dlib's": _peer_boxes(contest.sample, "dlib_detector"),
        "MediaPipe's": _peer_boxes(contest.sample, "blazeface"),
        "Tight round the points": tight,
        "WIDER's kind": wider,
    }
    for scale in (0.8, 1.0, 1.3):
        half = scale * size / 2
        kinds[f"WIDER's kind, shifted 15%, × {scale}"] = torch.cat([shifted - half, shifted + half], 1)
    own, rows = contest.on_sample(), []
    upright = own[OURS].axis[:, 1].abs() < own[OURS].axis[:, 0]
    for name, given in kinds.items():
        used = given.isfinite().all(1) & upright
        runs = contest.box_given([scene for scene, keep in zip(contest.sample, used, strict=True) if keep], given[used])
        grown = {who: growth(run.errors, own[who].errors[used]) for who, run in runs.items()}
        check(f"change of the error in %, box: {name}", grown[OURS].abs(), at_most=5)
        rows.append([name, int(used.sum()), *(figure(value, "+.1f", "%") for value in grown.values())])
    return table(["Box", "Faces", OURS, "dlib"], rows)


def jitter(contest: Contest) -> str:
    """The core points' scatter about the true motion, while a noisy photo moves by quarter pixels."""
    photos, scatter = contest.sample[::3], {}
    runs = contest.from_photo(
        noisy(moved(scene, scene.centre + step / 4, (scene.image.shape[2], scene.image.shape[1])), 2.0, seed=step)
        for scene in photos
        for step in range(STEPS)
    )
    for who, run in runs.items():
        misses = _core(run, 100 * (run.points - run.truth) / run.axis.norm(dim=-1)[:, None, None])
        scatter[who] = misses.unflatten(0, (-1, STEPS)).var(1).sum(-1).mean(-1).sqrt()
    found = torch.stack(list(scatter.values())).isfinite().all(0)
    check("jitter over MediaPipe's", scatter[OURS][found].mean() / scatter["MediaPipe"][found].mean(), at_most=0.5)
    rows = [
        [name, *(figure(reduce(scatter[who][found]), ".3f") for who in EVERYONE)]
        for name, reduce in (("Mean", torch.mean), ("Median", torch.median))
    ]
    return table([f"Scatter, {int(found.sum())} photos", *EVERYONE], rows)


def quality(contest: Contest) -> str:
    """Small, dark and blurred faces."""
    changes: dict[str, Callable[[Scene], Scene]] = {
        "Unchanged": lambda scene: scene,
        "48 px wide": lambda scene: resized(scene, 48),
        "32 px wide": lambda scene: resized(scene, 32),
        "24 px wide": lambda scene: resized(scene, 24),
        "A quarter of the light, noise σ = 3": lambda scene: noisy(scene, 3.0, seed=0, gain=0.25),
        "A tenth of the light, noise σ = 3": lambda scene: noisy(scene, 3.0, seed=0, gain=0.1),
        "Blurred, σ = 4% of the eye distance": lambda scene: blurred(scene, 0.04),
        "Blurred, σ = 8% of the eye distance": lambda scene: blurred(scene, 0.08),
    }
    runs = {name: contest.from_photo(map(change, contest.sample)) for name, change in changes.items()}
    return table(
        ["Face", *EVERYONE], ([name, *(summary(run[who].errors) for who in run)] for name, run in runs.items())
    )


def crowding(contest: Contest) -> str:
    """Faces cut by the frame, scored on the core points that are left in it, and faces that touch."""
    rows = []
    for side, share in {"left": 0.25, "right": 0.25, "top": 0.1, "bottom": 0.25}.items():
        scenes = [cut(scene, side, share) for scene in contest.sample]
        limits = torch.tensor([scene.image.shape[:0:-1] for scene in scenes])[:, None] - 1
        cells = []
        for run in contest.from_photo(scenes).values():
            inside = ((run.truth >= 0) & (run.truth <= limits)).all(-1)
            cells.append(summary(_core(run, run.point_errors.where(inside, torch.nan)).nanmean(1)))
        rows.append([f"{share:.0%} cut off at the {side}", *cells])
    pairs = contest.from_photo(map(touching, contest.sample[::2], contest.sample[1::2]))
    rows.append(["Two faces, cheek to cheek", *(summary(run.errors) for run in pairs.values())])
    return table(["Face", OURS, *PEERS], rows)
