import json

import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from torchface import SAMPLE, Landmarker, read_image, write_image
from torchface.cli import main
from torchface.models.contours import ContourLocalizer


def run(*arguments):
    return CliRunner().invoke(main, ["contours", *map(str, arguments)])


def lines(folder):
    return [json.loads(line) for line in (folder / "contours.jsonl").read_text().splitlines()]


@pytest.fixture
def photos(tmp_path):
    write_image(tmp_path / "in" / "a.png", read_image(SAMPLE)[:, 10:230, 110:340])
    write_image(tmp_path / "in" / "blank.png", torch.zeros(3, 30, 40))
    return tmp_path / "in"


def test_portraits_give_polygons_masks_and_pictures(photos, tmp_path):
    out = tmp_path / "out"
    result = run(photos, "-o", out, "--portrait", "--draw", "--masks", "--trace", "--animate", "--nose-pulse", 3)
    assert result.exit_code == 0, result.output
    assert "Photos: 2. Faces: 1" in result.output
    (face,), nothing = (line["faces"] for line in lines(out))
    assert nothing == []
    assert face["pulses"]["nose_tip"] == 3
    expected = ContourLocalizer(nose_pulse=3)(read_image(photos / "a.png", grey=True))
    torch.testing.assert_close(torch.tensor(face["left_eye"]), expected.left_eye[0], atol=0.02, rtol=0)
    torch.testing.assert_close(torch.tensor(face["boxes"]["mouth"]), expected.boxes()[0, 1], atol=0.02, rtol=0)

    written = {path.name: path for path in out.rglob("*.png.*")}
    labels, masks = read_image(written["a.png.mask.png"])[0], expected.masks(220, 230)[0]
    for part, mask in zip((labels > 0, labels == 128, labels == 192, labels == 255), masks, strict=True):
        assert (part != mask).sum() <= 1
    assert not read_image(written["blank.png.mask.png"]).any()
    assert read_image(written["a.png.drawn.jpg"]).shape == (3, 220, 230)
    assert read_image(written["a.png.1.trace.png"]).shape == (3, 776, 1550)
    with Image.open(written["a.png.1.trace.gif"]) as animation:
        assert animation.n_frames > 30


def test_by_default_the_landmarker_guides_every_face(photos, tmp_path):
    portrait = read_image(photos / "a.png")
    write_image(photos / "two.png", torch.cat([portrait, portrait.flip(2)], 2))
    assert run(photos / "two.png", photos / "blank.png", "-o", tmp_path / "out", "--masks", "--trace").exit_code == 0
    found = {line["image"]: line["faces"] for line in lines(tmp_path / "out")}
    image = read_image(photos / "two.png", grey=True)
    expected = ContourLocalizer()(image, Landmarker.pretrained()(image))
    assert len(expected) == 2
    mouths = torch.tensor([face["mouth"] for face in found[str(photos / "two.png")]])
    torch.testing.assert_close(mouths, expected.mouth, atol=0.05, rtol=0)
    assert found[str(photos / "blank.png")] == []


def test_a_broken_photo_is_on_record_and_the_rest_go_on(photos, tmp_path):
    (photos / "a.jpg").write_bytes(b"not a photo")
    result = run(photos, "-o", tmp_path / "out", "--portrait")
    assert result.exit_code == 1
    assert "a.jpg" in lines(tmp_path / "out")[0]["error"]
    assert [len(line["faces"]) for line in lines(tmp_path / "out")[1:]] == [1, 0]
    assert "Failed: 1" in run(photos / "a.jpg", "-o", tmp_path / "alone", "--portrait").output


def test_it_does_not_write_among_its_inputs(photos):
    result = run(photos, "-o", photos, "--portrait", "--draw")
    assert result.exit_code == 1
    assert "must not be overwritten" in result.output
    assert len(list(photos.iterdir())) == 2


@pytest.mark.parametrize("options", [("--portrait", "--model", "paper"), ("--nose-pulse", 3), ("--face-pulse", 1)])
def test_options_that_cannot_apply_are_refused(photos, tmp_path, options):
    result = run(photos, "-o", tmp_path / "out", *options)
    assert result.exit_code == 2
    assert options[0] in result.output
