import json
import shutil

import pytest
from click.testing import CliRunner

from torchface.cli import main

# Model-labelled, on the sample photo.
LABELS = """image,x1,y1,x2,y2,right_pupil_x,right_pupil_y,left_pupil_x,left_pupil_y
photos/a.jpg,178,66,270,176,203.5,101,246.5,103.5
"""


@pytest.fixture(autouse=True)
def labelled(tmp_path, sample_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    shutil.copy(sample_path, "photos/a.jpg")
    (tmp_path / "labels.csv").write_text(LABELS)


def run(*arguments):
    return CliRunner().invoke(main, ["evaluate", "labels.csv", *arguments], catch_exceptions=False)


def test_report_and_pictures_then_a_detector_in_the_same_folder(tmp_path):
    result = run("--output", "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["measures"]["error"] < 3 and list(report["points"]) == ["right_pupil", "left_pupil"]
    assert f"{report['measures']['error']:.2f}% of the box size" in result.output
    assert sorted(path.stem for path in tmp_path.glob("out/*.png")) == ["point_rates", "success", "worst_faces"]
    assert "AP            100.0" in run("--model", "detector", "--output", "out").output
    assert not list(tmp_path.glob("out/*.png"))


def test_the_labels_boxes_equal_the_same_boxes_from_a_file():
    given = run("--box-given")
    assert given.exit_code == 0 and given.output == run("--boxes", "labels.csv").output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--output", "photos"], "holds the input"),
        (["--model", "labels.csv"], "labels.csv: damaged"),
        (["--model", "detector", "--box-given"], "need a landmarker"),
    ],
)
def test_bad_input(arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 1 and cause in result.output
