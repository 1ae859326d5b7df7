"""The sections of docs/accuracy.md that use the test sets as they are."""

from dataclasses import replace
from itertools import pairwise

import torch
from contest import EVERYONE, OURS, Contest, label_boxes, labels_of, scenes_of, summary
from kornia.color import rgb_to_lab
from peer_client import ask
from report import check, figure, table
from scenes import cheek_colour

from torchface import Landmarker, metrics
from torchface.evaluation import evaluate
from torchface.io.images import read_image
from torchface.io.labels.types import Labels
from torchface.scoring import box_measures

# The most error and the least success allowed: as labelled, then with offsets removed.
TARGETS = {
    "300w-common": ((2.9, 99.8), None),
    "bioid": ((3.4, 99.8), (2.3, 100)),
    "muct-test": ((3.0, 99.8), (2.5, 100)),
    "wflw-hard": ((9.8, 66), (7.5, 80)),
    "imm": (None, None),
}
# Each peer's detector, its default threshold, and the lowered one for AP.
DETECTORS: dict[str, tuple[str, dict[str, int], float, float]] = {
    "dlib HOG": ("dlib_detector", {}, 0.0, -1.0),
    "dlib HOG, upsampled once": ("dlib_detector", {"upsample": 1}, 0.0, -1.0),
    "MediaPipe BlazeFace, short range": ("blazeface", {}, 0.5, 0.1),
    "MediaPipe BlazeFace, full range": ("blazeface", {"full_range": True}, 0.5, 0.1),
}


def landmarks(contest: Contest) -> str:
    """Core error and success on each set, from the photo."""
    rows = []
    for name, targets in TARGETS.items():
        labelled = contest.on_set(name)
        levelled = {who: matches.without_offsets() for who, matches in labelled.items()}
        for way, runs, target in zip(("as labelled", "offsets removed"), (labelled, levelled), targets, strict=True):
            rows.append([f"`{name}`", way, len(runs[OURS]), *(summary(runs[who].errors) for who in EVERYONE)])
            if target:
                check(f"core error, {name}, {way}", metrics.capped_mean(runs[OURS].errors), at_most=target[0])
                check(f"success, {name}, {way}", metrics.success(runs[OURS].errors), at_least=target[1])
    return table(["Set", "Labels", "Faces", *EVERYONE], rows)


def precision(contest: Contest) -> str:
    """NME-68 with the box given, and the pupil rate."""
    scenes = list(scenes_of("300w-common"))
    given = contest.box_given(scenes, label_boxes(scenes))
    nme = {who: matches.measures().get("nme_68", torch.nan) for who, matches in given.items()}
    check("NME-68, 300w-common, box given", nme[OURS], at_most=3.1)
    rows = [["NME-68, `300w-common`, box given", *(figure(nme.get(who, torch.nan)) for who in EVERYONE)]]
    labelled = contest.on_set("bioid")
    levelled = {who: matches.without_offsets() for who, matches in labelled.items()}
    for way, runs, target in (("as labelled", labelled, 92), ("offsets removed", levelled, 96)):
        rates = {who: matches.measures()["pupil_rate"] for who, matches in runs.items()}
        check(f"pupil rate, bioid, {way}", rates[OURS], at_least=target)
        rows.append([f"Pupil rate, `bioid`, {way}", *(figure(rates[who], ".1f", "%") for who in EVERYONE)])
    return table(["Measure", *EVERYONE], rows)


def large(contest: Contest) -> str:
    """The large model on the same sets."""
    model, rows = Landmarker.pretrained("large").to(contest.model.shape.mean.device), []
    for name in TARGETS:
        labelled = evaluate(model, labels_of(name)).matches
        assert labelled is not None
        both = labelled, labelled.without_offsets()
        rows.append([f"`{name}`", *(summary(matches.errors) for matches in both)])
        if name == "bioid":
            rows.append(["Pupil rate, `bioid`", *(figure(each.measures()["pupil_rate"], ".1f", "%") for each in both)])
    nme = evaluate(model, labels_of("300w-common"), box_given=True).measures["nme_68"]
    check("NME-68 of the large model, box given", nme, at_most=2.87)
    return table(
        ["Set", "As labelled", "Offsets removed"], [*rows, ["NME-68, `300w-common`, box given", figure(nme), "–"]]
    )


def faceless_test_half() -> Labels:
    """The photos of no-faces with even ids. The ids count up from 1 in the file's order."""
    labels = labels_of("no-faces")
    return replace(labels, photos=labels.photos[1::2])


def detector(contest: Contest) -> str:
    """AP on wider-val, and false alarms where there is no face."""
    crowds, empty = labels_of("wider-val"), faceless_test_half()
    ap, alarms = evaluate(contest.model, crowds).measures["ap"], evaluate(contest.model, empty).measures["false_alarms"]
    check("detector AP, wider-val", ap, at_least=75)
    check("false alarms, test half of no-faces", alarms, at_most=3)
    rows = [[OURS, figure(ap, ".1f"), alarms]]
    for name, (peer, options, default, lowered) in DETECTORS.items():
        found, wrong = (
            box_measures(
                labels,
                (ask(peer, read_image(photo.path), threshold=threshold, **options) for photo in labels.photos),
                default,
            )
            for labels, threshold in ((crowds, lowered), (empty, default))
        )
        rows.append([name, figure(found["ap"], ".1f"), wrong["false_alarms"]])
    return table(["Detector", "AP, `wider-val`", f"False alarms in {len(empty.photos)} photos"], rows)


def calibration(contest: Contest) -> str:
    """How often a point of a given confidence is right, and how well confidence tells the wrong ones."""
    edges, columns = [0.0, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0], {}
    for name in ("wflw-hard", "300w-common", "bioid", "muct-test"):
        matches = contest.on_set(name)[OURS]
        errors, found = matches.point_errors, matches.errors.isfinite()
        confidence, right = matches.confidence[errors.isfinite()], errors[errors.isfinite()] < metrics.SUCCESS
        bins = torch.bucketize(confidence, torch.tensor(edges[1:-1]), right=True)
        cells = [
            f"{figure(100 * right[bins == i].float().mean(), '.1f', '%')} of {int((bins == i).sum()):,}"
            for i in range(len(edges) - 1)
        ]
        points = metrics.auroc(confidence, right)
        faces = metrics.auroc(matches.confidence[found].mean(1), matches.errors[found] < metrics.SUCCESS)
        columns[f"`{name}`"] = [*cells, figure(points, ".3f"), figure(faces, ".3f")]
        if name == "wflw-hard":
            check("AUROC of confidence for a point's error over 10%, wflw-hard", points, at_least=0.85)
    names = [*(f"{low:g} to {high:g}" for low, high in pairwise(edges)), "AUROC, points", "AUROC, faces"]
    return table(["Confidence", *columns], zip(names, *columns.values(), strict=True))


def skin(contest: Contest) -> str:
    """The error on muct-test in five groups of equal size, by the lightness of the cheeks."""
    colours = torch.stack([cheek_colour(scene) for scene in scenes_of("muct-test")])
    lightness = rgb_to_lab(colours[..., None, None] / 255)[:, 0].flatten()
    errors = {who: matches.without_offsets().errors for who, matches in contest.on_set("muct-test").items()}
    rows = []
    for group in lightness.argsort(stable=True).tensor_split(5):
        span = f"{lightness[group].min():.0f} to {lightness[group].max():.0f}"
        rows.append([span, len(group), *(summary(errors[who][group]) for who in EVERYONE)])
    return table(["Cheek lightness L*", "Faces", *EVERYONE], rows)
