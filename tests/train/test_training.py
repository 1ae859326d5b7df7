import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner
from torchvision.ops import box_iou

import torchface
from torchface import InputError, Landmarker, read_image
from torchface.cli import main
from torchface.io.labels import Labels, Photo, read_labels
from torchface.nn import GLVQ, MCELoss
from torchface.train import (
    PAPER,
    DetectorSettings,
    LabelledSet,
    LandmarkerSettings,
    Options,
    Part,
    distil,
    draw_prototypes,
    fit_glvq,
    train_detector,
    train_landmarker,
    train_refiner,
)
from torchface.train.frames import learn_shape, mirror_partners
from torchface.train.landmark_task import LandmarkTask
from torchface.train.vectors import descend

TINY = LandmarkerSettings(crop=48, framer=False, widths=(16, 16, 16), depths=(0, 1, 1), merges=(1,), modes=2)
QUICK = Options(steps=4, batch_size=4, progress=False, device="cpu")


def miss(model, labels):
    photos = read_labels(labels).photos
    points = model([read_image(photo.path) for photo in photos], [photo.boxes for photo in photos]).points
    return float((points - torch.cat([photo.points for photo in photos])).norm(dim=2).nanmean())


@pytest.mark.parametrize("settings", [TINY, replace(PAPER, crop=70, margin=2.0, kernel=4, prototypes=3)])
def test_any_object_is_learned(triangles, tmp_path, settings, device):
    options = replace(QUICK, steps=150, batch_size=16, lr=1e-2, device=str(device))
    state = torch.get_rng_state()
    model = train_landmarker(triangles, tmp_path / "a.safetensors", options, settings=settings)
    assert torch.equal(state, torch.get_rng_state())
    assert model.names == ("tip", "left_foot", "right_foot") and model.detector is None
    assert model.partners.tolist() == [0, 2, 1] and model.reread == settings.reread
    assert miss(model, triangles) < 2.5  # the mean shape in the box misses by 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.last.safetensors", "a.safetensors"]
    sheet = draw_prototypes(model, read_labels(triangles))
    assert sheet.shape == (3, 3 * 74 + 2, 2 * settings.prototypes * 74 + 2) and sheet[:, 2:74, 2:74].float().std() > 10


def test_a_detector_is_learned(triangles, tmp_path, device):
    options = replace(QUICK, steps=500, batch_size=6, lr=1e-2, device=str(device))
    settings = DetectorSettings(widths=(16, 16, 24), depths=(0, 1, 2), merges=(1,), threshold=0.5)
    model = train_detector(triangles, tmp_path / "d.safetensors", options, settings=settings)
    overlaps = [box_iou(model(read_image(p.path)).boxes[:1], p.boxes).sum() for p in read_labels(triangles).photos]
    assert torch.stack(overlaps).median() > 0.5


def test_new_points_on_the_shipped_embedding(tmp_path):
    base = Landmarker.pretrained()
    face = base(read_image(torchface.SAMPLE))
    cheeks = torch.stack(
        [(face.point(f"{side}_jaw_2") + face.point(f"{side}_nose_wing")) / 2 for side in ("left", "right")], 1
    )
    photo = Photo(torchface.SAMPLE, face.boxes, cheeks, torch.tensor([False]), ((),))
    labels = Labels(torchface.SAMPLE, ("left_cheek", "right_cheek"), [photo] * 3)
    options = replace(QUICK, steps=80, batch_size=8, lr=2e-2)
    model = train_landmarker(labels, tmp_path / "a.safetensors", options, embedding="default")
    torch.testing.assert_close(model.finder.features.state_dict(), base.finder.features.state_dict(), atol=0, rtol=0)
    assert (model(read_image(torchface.SAMPLE)).points - cheeks).norm(dim=2).max() < 3
    assert model.info["terms"] == base.info["terms"]


def test_a_resumed_run_is_the_uninterrupted_one(triangles, tmp_path, monkeypatch):
    def run(name, **changes):
        options = replace(QUICK, **changes)
        train_landmarker(triangles, tmp_path / f"{name}.safetensors", options, settings=TINY, detector=None)
        return Landmarker.pretrained(tmp_path / f"{name}.last.safetensors").state_dict()

    whole, forward, calls = run("whole"), LandmarkTask.forward, []

    def interrupted(self, count):
        calls.append(count)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return forward(self, count)

    monkeypatch.setattr(LandmarkTask, "forward", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("parts")
    with pytest.raises(InputError, match="unfinished run"):
        run("parts", seed=1)
    torch.testing.assert_close(run("parts"), whole, atol=0, rtol=0)
    assert len(calls) == 5
    with pytest.raises(InputError, match="exists"):
        run("parts")
    assert not torch.equal(run("parts", seed=1, overwrite=True)["finder.log_gain"], whole["finder.log_gain"])


def test_two_processes_under_torchrun(triangles, tmp_path):
    arguments = ["train", str(triangles), "--steps=3", "--batch-size=2", "--device=cpu", "--detector=none", "-o"]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "torchface",
    ]
    done = subprocess.run(
        [*launch, *arguments, tmp_path / "two.safetensors"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    assert CliRunner().invoke(main, [*arguments, str(tmp_path / "one.safetensors"), "--draw-prototypes"]).exit_code == 0
    assert (tmp_path / "one.prototypes.png").exists()
    one, two = (
        Landmarker.pretrained(tmp_path / f"{name}.last.safetensors").finder.glvq.prototypes for name in ("one", "two")
    )
    assert 0 < (one - two).abs().max() < 0.1  # the same start, and the second process's batches moved it


def test_mirror_pairs():
    mean = torch.tensor([[-0.5, 0.0], [0.5, 0], [0, 0.5]])
    assert mirror_partners(["Right eye", "Left eye", "nose"], mean, None) == [1, 0, 2]
    assert mirror_partners(["a", "b", "c"], mean, [("b", "a")]) == [1, 0, 2]
    assert mirror_partners(["a", "b", "c"], mean, None) is None
    assert mirror_partners(["right_eye", "left_ear", "nose"], mean, None) is None
    assert mirror_partners(["right_eye", "left_eye", "nose"], mean, []) is None
    assert (
        mirror_partners(["right_eye", "left_eye", "mole"], mean + torch.tensor([[0, 0], [0, 0], [0.3, 0]]), None)
        is None
    )
    with pytest.raises(InputError, match="no point named d"):
        mirror_partners(["a", "b", "c"], mean, [("a", "d")])


def test_unusable_labels_stop_the_run_early(triangles, tmp_path):
    labels = read_labels(triangles)
    hidden = [
        replace(photo, points=photo.points.index_fill(1, torch.tensor([0]), torch.nan)) for photo in labels.photos
    ]
    for bad, message in [
        (replace(labels, photos=labels.photos[:1]), "two or more labelled photos"),
        ([LabelledSet(replace(labels, photos=hidden), labels)], "point tip"),
        (replace(labels, names=()), "two or more points"),
    ]:
        with pytest.raises(InputError, match=message):
            train_landmarker(bad, tmp_path / "a.safetensors", QUICK, detector=None)
    assert not list(tmp_path.iterdir())
    model = train_landmarker(replace(labels, photos=hidden), tmp_path / "a.safetensors", QUICK, settings=TINY)
    assert model.names == ("left_foot", "right_foot")


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e3])
def test_fit_glvq_beats_class_means_in_any_units(unit):
    labels = torch.arange(2000) % 2
    x = torch.randn(2000, 2) * torch.tensor([0.3, 3.0]) + labels[:, None] * torch.tensor([2.0, 2.0])
    means = torch.stack([x[labels == label].mean(0) for label in (0, 1)])
    assert (torch.cdist(x, means).argmin(1) == labels).float().mean() < 0.8
    assert (fit_glvq(x * unit, labels).predict(x * unit) == labels).float().mean() > 0.95


def test_the_learning_rule_is_autograds_step():
    glvq, x, labels = GLVQ(5, 3, 2).double(), torch.randn(9, 5, dtype=torch.float64), torch.arange(9) % 3
    prototypes = glvq.prototypes.detach().flatten(0, 1).clone()
    own = labels[:, None] == torch.arange(6) // 2
    descend(prototypes, x, torch.where(torch.stack([own, ~own], 1), 0, torch.inf), xi=3.0, rate=0.1)
    MCELoss(3.0, reduction="sum")(glvq(x), labels).backward()
    torch.testing.assert_close(prototypes, (glvq.prototypes - 0.1 * glvq.prototypes.grad).flatten(0, 1))


def test_two_points_with_no_boxes(triangles, tmp_path):
    rows = [line.split(",") for line in triangles.read_text().splitlines()]
    path = triangles.with_name("feet.csv")
    path.write_text("\n".join(",".join([row[0], *row[7:]]) for row in rows if row[-1]))
    options, settings = (
        replace(QUICK, steps=60, batch_size=16, lr=1e-2),
        replace(PAPER, crop=90, kernel=4, prototypes=2),
    )
    model = train_landmarker(path, tmp_path / "a.safetensors", options, settings=settings, detector=None)
    assert miss(model, path) < 2.5
    with pytest.raises(InputError, match="outside the crop"):
        far = [replace(p, points=p.points + 90) for p in read_labels(path).photos]
        train_landmarker(replace(read_labels(path), photos=far), tmp_path / "b.safetensors", QUICK, embedding="default")


def test_validation_points_are_matched_by_name(triangles):
    labels = read_labels(triangles)
    fewer = [replace(photo, points=photo.points[:, [2, 0]]) for photo in labels.photos]
    _, held = LabelledSet(labels, replace(labels, names=("right_foot", "tip"), photos=fewer)).split(QUICK)
    assert torch.equal(held[0].points[:, [0, 2]], labels.photos[0].points[:, [0, 2]])
    assert held[0].points[:, 1].isnan().all()
    with pytest.raises(InputError, match="none of the training points"):
        LabelledSet(labels, replace(labels, names=("a", "b", "c"))).split(QUICK)


def test_photos_with_no_object_are_not_the_validation_set(triangles, tmp_path):
    labels = read_labels(triangles)
    photos = [*labels.photos[:2], *(replace(photo, ignore=torch.tensor([True])) for photo in labels.photos[2:])]
    model = train_landmarker(
        replace(labels, photos=photos), tmp_path / "a.safetensors", QUICK, settings=TINY, detector=None
    )
    assert model.names == labels.names


def test_the_shape_reaches_as_far_as_the_labels():
    shapes = torch.tensor([[-0.5, -0.5], [0.5, -0.5], [-0.3, 0.5], [0.3, 0.5], [0, -0.5], [0.0, 0.0]]).repeat(200, 1, 1)
    shapes[:, 5, 0] = torch.linspace(-0.7, 0.7, 200)  # a nose that turns
    model = Landmarker("abcdef", TINY)
    learn_shape(model, shapes, None)
    assert model.shape(shapes[:, :, None], torch.ones(200, 6, 1)).inliers.all()


@pytest.mark.parametrize(("moved", "least", "most"), [(8, -2, 2), (70, 3, 10)])
def test_a_student_learns_from_its_teacher_unless_that_misses_the_whole_face(tmp_path, moved, least, most):
    image = read_image(torchface.SAMPLE)
    face, before = Landmarker.pretrained("large")(image), Landmarker.pretrained()
    points = face.points.clone()
    points[:, :moved, 1] += 7
    photo = Photo(torchface.SAMPLE, face.boxes, points, torch.tensor([False]), ((),))
    labels, output = Labels(torchface.SAMPLE, face.names, [photo] * 3), tmp_path / "a.safetensors"
    distil(labels, output, replace(QUICK, steps=25, lr=1e-3), student="default", teacher="large")
    after = Landmarker.pretrained(tmp_path / "a.last.safetensors")
    assert not torch.equal(*(next(model.finder.features.parameters()) for model in (before, after)))
    assert least < (after(image).points - face.points)[0, :8, 1].mean() < most


def test_a_teacher_must_match_its_student(triangles, tmp_path):
    with pytest.raises(InputError, match="teacher"):
        distil(triangles, tmp_path / "b.safetensors", QUICK, student="default", teacher="paper")


def test_a_refiner_is_learned_and_the_rest_is_kept(triangles, tmp_path, device):
    options, parts = replace(QUICK, steps=60, batch_size=16, lr=1e-2, device=str(device)), [Part(0.6, ("tip",))]
    parts.append(Part(0.6, ("left_foot",), ("right_foot",)))
    rough = train_landmarker(triangles, tmp_path / "a.safetensors", options, settings=TINY)
    options = replace(options, steps=150, lr=4e-3)
    model = train_refiner(triangles, tmp_path / "b.safetensors", options, model=tmp_path / "a.safetensors", parts=parts)
    assert model.settings.parts == tuple(parts) and miss(model, triangles) < 0.8 * miss(rough, triangles)
    assert all(torch.equal(value, model.state_dict()[name]) for name, value in rough.state_dict().items())
    with pytest.raises(InputError, match="does not label the model's point right_jaw_0"):
        train_refiner(triangles, tmp_path / "c.safetensors", options, model="default")


def test_a_detector_goes_on_from_another(triangles, tmp_path):
    train_detector(triangles, tmp_path / "d.safetensors", replace(QUICK, steps=2, lr=1e-5), start="detector")
    before, after = (torchface.Detector.pretrained(name) for name in ("detector", tmp_path / "d.last.safetensors"))
    assert 0 < (before.glvq.prototypes - after.glvq.prototypes).abs().max() < 1e-3
