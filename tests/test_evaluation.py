"""Scoring, evaluation and plots, with models whose answers are set, so that every figure is known."""

import json
import sys
from dataclasses import replace

import pytest
import torch

from torchface import plots
from torchface.errors import InputError
from torchface.evaluation import evaluate
from torchface.io.images import write_image
from torchface.io.labels import Labels, Photo
from torchface.models.results import Faces
from torchface.points import ALL_70

BOX = torch.tensor([[10.0, 10.0, 60.0, 60.0]])
SHAPE = torch.rand(1, 70, 2, generator=torch.Generator().manual_seed(0)) * 50 + 10
SHAPE[0, [36, 39, 42, 45, 68, 69]] = torch.tensor([[x, 25.0] for x in (20, 30, 40, 50, 25, 45)])  # Eyes 20 apart.


class Scripted(torch.nn.Module):
    """Answers the photo whose pixels are `i` with a face for each (shift, score) in `script[i]`."""

    def __init__(self, script, names=ALL_70):
        super().__init__()
        self.script, self.names, self.threshold, self.detector = script, names, 0.5, None

    def forward(self, images, boxes=None, roll=None):
        self.call = {"boxes": boxes, "training": self.training}
        rows = [(i, *face) for i, image in enumerate(images) for face in self.script[image[0, 0, 0]]]
        index, shift, score = torch.tensor([row for row in rows if row[2] >= self.threshold]).view(-1, 3).T
        points = SHAPE[:, : len(self.names)] + shift[:, None, None] * torch.tensor([1.0, 0.0])
        sure = torch.ones(points.shape[:2])
        return Faces(BOX + shift[:, None], score, 0 * score, index.long(), points, sure, sure.bool(), self.names)


@pytest.fixture
def labelled(tmp_path):
    def make(count, names=ALL_70):
        photos = []
        for i in range(count):
            write_image(path := tmp_path / f"{i}.png", torch.full((1, 70, 70), i, dtype=torch.uint8))
            tags = (("odd",) if i % 2 else (),)
            photos.append(Photo(path, BOX, SHAPE[:, : len(names)], torch.tensor([False]), tags))
        return Labels(tmp_path, names, photos)

    return make


SCRIPT = [[(30, 0.9), (0.5, 0.8)], [(3, 0.9)], [], [(200, 0.9)]]


def test_the_nearest_result_is_scored_and_a_missing_one_counts_25(labelled):
    result = evaluate(Scripted(SCRIPT), labelled(4))
    error, nme = (2.5 + 15 + 25 + 25) / 4, (50 / 30 + 10 + 25 + 25) / 4
    expected = {"faces": 4, "not_found": 2, "core_error": error, "error": error, "success": 25, "nme_68": nme}
    assert result.measures == pytest.approx(expected | {"pupil_rate": 25})
    report = json.loads(json.dumps(result.as_dict(), allow_nan=False))
    assert [face["error"] for face in report["faces"]] == pytest.approx([2.5, 15, None, None])
    assert report["tags"]["odd"]["core_error"] == pytest.approx(20)
    assert report["points"]["chin"] == pytest.approx({"error": error, "success": 25})


def test_own_points_go_by_box_size_and_given_boxes_keep_their_rows(labelled):
    model = Scripted([[(1, 1)], [(200, 1)]], ("a", "b"))
    result = evaluate(model, labelled(2, ("a", "b", "c")), box_given=True)
    assert (result.matches.unit, result.matches.names) == ("box size", ("a", "b"))
    assert result.measures == pytest.approx({"faces": 2, "not_found": 0, "error": (2 + 25) / 2, "success": 50})
    assert all(torch.equal(boxes, BOX) for boxes in model.call["boxes"])
    assert model.training and not model.call["training"]


def test_offsets_removed_over_several_batches(labelled):
    assert evaluate(Scripted([[(3, 1)]] * 40), labelled(40), offsets_removed=True).measures["core_error"] < 1e-3


def test_boxes_alone_give_ap_with_the_threshold_lowered(labelled):
    model = Scripted([])
    model.detector = Scripted([[(0, 0.9), (200, 0.6)], [(0, 0.1), (200, 0.05)]], ())
    measures = evaluate(model, labelled(2, ())).measures
    assert measures == pytest.approx({"faces": 2, "ap": 50 * (1 + 2 / 3), "recall": 50, "false_alarms": 1})
    assert model.detector.threshold == 0.5


def test_no_faces_give_false_alarms(labelled):
    labels = labelled(2, ())
    photos = [Photo(photo.path, BOX[:0], photo.points[:0], photo.ignore[:0], ()) for photo in labels.photos]
    detector = Scripted([[(0, 0.9), (5, 0.6)], [(0, 0.1)]], ())
    assert evaluate(detector, replace(labels, photos=photos)).measures == {"faces": 0, "false_alarms": 2}


def test_bad_input(labelled):
    with pytest.raises(InputError, match="labels a, b, and the model has none"):
        evaluate(Scripted(SCRIPT), labelled(1, ("a", "b")))
    with pytest.raises(InputError, match="no detector"):
        evaluate(Scripted(SCRIPT), labelled(1, ()))
    with pytest.raises(InputError, match="threshold"):
        evaluate(Scripted(SCRIPT), labelled(1), threshold=float("nan"))


def test_plots_show_the_measures(labelled):
    result = evaluate(Scripted(SCRIPT), labelled(4))
    bars = plots.plot_point_rates({"run": result.matches}).axes[0].patches
    assert [bar.get_height() for bar in bars] == [25] * 70
    curve = plots.plot_success_curve({"run": result.matches}).axes[0].lines[0].get_ydata()
    assert [float(curve[i]) for i in (20, 100, 200)] == [0, 25, 50]
    titles = [axes.get_title() for axes in plots.plot_worst_faces(result.labels, result.matches, 3).axes]
    assert titles == ["2.png\nnot found", "3.png\nnot found", "1.png\n15.0%"]


def test_plots_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(InputError, match=r"torchface\[plot\]"):
        plots.new_figure(1, 1)
