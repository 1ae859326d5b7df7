import json
import shutil

import pytest
import torch
from click.testing import CliRunner

from torchface.cli import main
from torchface.io.images import read_image, write_image
from torchface.models.alignment import align
from torchface.models.landmarker import Landmarker


@pytest.fixture(autouse=True)
def photos(tmp_path, sample_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("in/x", "in/y"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(sample_path, f"{folder}/a.jpg")


def run(*arguments):
    return CliRunner().invoke(main, ["align", "in", *arguments], catch_exceptions=False)


def test_crops_matrices_and_a_bad_photo(tmp_path, sample_path):
    (tmp_path / "in/bad.jpg").write_text("no photo")
    write_image("in/blank.png", torch.zeros(1, 64, 64))
    for _ in range(2):  # The second run does not read the first one's crops.
        result = run("--output", "in/crops")
        assert result.exit_code == 1 and "bad.jpg" in result.output and "Photos: 3." in result.output
    bad, blank, first, second = map(json.loads, (tmp_path / "in/crops/crops.jsonl").read_text().splitlines())
    assert "not an image" in bad["error"] and blank["faces"] == []
    assert [line["faces"][0]["crop"] for line in (first, second)] == ["x/a.jpg.1.png", "y/a.jpg.1.png"]
    image = read_image(sample_path)
    expected = align(image, Landmarker.pretrained()(image))
    torch.testing.assert_close(torch.tensor(first["faces"][0]["matrix"]), expected.matrix[0], atol=1, rtol=0)
    assert (read_image("in/crops/x/a.jpg.1.png").float() - expected.crops[0]).abs().mean() < 3


def test_own_template(tmp_path):
    (tmp_path / "t.json").write_text('{"right_pupil": [20, 30], "left_pupil": [44, 30]}')
    assert run("-o", "out", "--template", "t.json", "--size", "64", "--format", "jpg").exit_code == 0
    assert read_image("out/x/a.jpg.1.jpg").shape == (3, 64, 64)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not JSON"), ("[1]", "JSON object"), ('{"ear": [1, 2], "chin": [3, 4]}', "named ear")]
)
def test_a_bad_template_is_refused_before_anything_is_written(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)
    result = run("-o", "out", "--template", "t.json")
    assert result.exit_code == 1 and "t.json" in result.output and cause in result.output
    assert not (tmp_path / "out").exists()


def test_the_input_folder_is_no_output():
    assert "holds the input" in run("-o", "in").output
