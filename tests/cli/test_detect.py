import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import ExifTags, Image

import torchface
from torchface.cli import main
from torchface.io.labels import read_labels


def detect(*arguments):
    return CliRunner().invoke(main, ["detect", *map(str, arguments)], catch_exceptions=False)


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def portrait(sample_path):
    with Image.open(sample_path) as image:
        return image.resize((512, 512)).crop((112, 0, 336, 256))


@pytest.fixture(autouse=True)
def album(tmp_path, monkeypatch, portrait):
    """The working folder holds in/x/a.jpg and in/y/a.jpg with a face each, and in/wall.png with none."""
    monkeypatch.chdir(tmp_path)
    for name, image in (("x", portrait), ("y", portrait.transpose(Image.Transpose.FLIP_LEFT_RIGHT))):
        Path("in", name).mkdir(parents=True)
        image.save(f"in/{name}/a.jpg", quality=95)
    Image.new("RGB", (90, 70), "grey").save("in/wall.png")


def test_the_sample_gives_the_librarys_points_and_a_picture(device):
    result = detect("--sample", "--output", "faces.jsonl", "--draw", "drawn", "--device", device)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "1 face in 1 photo")
    expected = torchface.Landmarker.pretrained()(torchface.read_image(torchface.SAMPLE, grey=True))
    ((face,),) = (record["faces"] for record in records("faces.jsonl"))
    assert tuple(face["points"]) == expected.names
    torch.testing.assert_close(torch.tensor([list(face["points"].values())]), expected.points, atol=0.06, rtol=0)
    x, y = (round(value) for value in face["points"]["nose_tip"])
    change = torchface.read_image("drawn/astronaut.jpg").float() - torchface.read_image(torchface.SAMPLE)
    assert change[:, y, x].abs().max() > 30 > change[:, 400:].abs().max()


def test_the_same_face_however_the_photo_was_saved(portrait):
    Path("forms").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    portrait.transpose(Image.Transpose.ROTATE_90).save("forms/turned.jpg", exif=exif, quality=95)
    portrait.convert("CMYK").save("forms/cmyk.jpg", quality=95)
    portrait.convert("RGBA").save("forms/alpha.png")
    portrait.quantize().save("forms/palette.png")
    Image.fromarray(np.array(portrait.convert("L")).astype(np.uint16) * 257).save("forms/deep.png")
    portrait.save("forms/misnamed.JPG", format="PNG")
    assert detect("forms", "-o", "out.jsonl").exit_code == 0
    points = torch.cat([photo.points for photo in read_labels("out.jsonl").photos])
    assert len(points) == 6 and (points - points[0]).norm(dim=2).mean(1).max() < 1


@pytest.mark.parametrize("output", [["o.jsonl"], ["o.csv"], ["o.json"], ["o", "--format", "pts"]])
def test_one_bad_file_is_reported_and_the_rest_are_done(output):
    Path("in/x/bad.jpg").write_bytes(Path("in/x/a.jpg").read_bytes()[:2000])
    result = detect("in", "-o", *output)
    assert result.exit_code == 1
    assert "bad.jpg" in result.stderr and "truncated" in result.stderr and len(result.stderr.splitlines()) == 1
    assert "2 faces in 4 photos (1 with no face, 1 failed)" in result.stdout
    labels = read_labels(output[0])
    assert labels.names == torchface.points.ALL_70
    assert [len(photo.boxes) for photo in labels.photos] == [0, 1, 1]
    again = detect("in", "-o", *output)
    assert again.exit_code == 1 and "1 failed, 3 done by an earlier run" in again.stdout


def test_outputs_inside_the_input_are_not_read_back():
    before = contents("in")
    assert detect("in", "-o", "in/faces.jsonl").exit_code == 0
    results = Path("in/faces.jsonl").read_bytes()
    for extra in (["--draw", "in/drawn"], ["--draw", "in/drawn"], []):
        assert "2 faces in 3 photos" in detect("in", "-o", "in/faces.jsonl", *extra).stdout
    assert Path("in/faces.jsonl").read_bytes() == results
    assert Path("in/drawn/x/a.jpg").read_bytes() != Path("in/drawn/y/a.jpg").read_bytes()
    assert before.items() <= contents("in").items()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in --draw in", "must not be overwritten"),
        ("in --draw in/x", "did not write"),
        ("--draw in/x/a.jpg in/y/a.jpg", "name a folder"),
        ("in -o in/x/a.jpg --format csv --overwrite", "--draw FOLDER"),
        ("in --boxes boxes.csv -o boxes.csv --overwrite", "never overwritten"),
        ("in -o boxes.csv", "--overwrite"),
        ("in -o in --format csv", "plain file"),
        ("in -o faces.txt", "--format"),
        ("in -o boxes.csv/o.jsonl", "boxes.csv"),
        ("absent", "does not exist"),
        ("empty", "no photos in empty"),
        ("", "at least one photo"),
        ("in --model boxes.csv", "checkpoint"),
        ("in --device cuda:99", "cannot be used"),
        ("in --min-face nan", "not a width"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(arguments, cause):
    Path("boxes.csv").write_text("image,x1,y1,x2,y2\nin/x/a.jpg,60,50,170,180\n")
    Path("empty").mkdir()
    before = contents(".")
    result = detect(*arguments.split())
    assert result.exit_code != 0 and cause in result.stderr
    assert contents(".") == before


def test_other_settings_need_overwrite():
    detect("in", "-o", "o.jsonl")
    result = detect("in", "-o", "o.jsonl", "--min-face", 400)
    assert result.exit_code == 1 and "other settings (min_face)" in result.stderr
    assert "0 faces in 3 photos" in detect("in", "-o", "o.jsonl", "--min-face", 400, "--overwrite").stdout
    assert len(records("o.jsonl")) == 3


def test_given_boxes(device):
    Path("boxes.csv").write_text("image;x1;y1;x2;y2\nin/x/a.jpg;60;50;170;180\nin/x/a.jpg;0;0;30;30\nin/wall.png\n")
    result = detect("in", "--boxes", "boxes.csv", "-o", "o.jsonl", "--device", device)
    assert result.exit_code == 1 and "a.jpg: the --boxes file does not list it" in result.stderr
    boxes = {record["image"]: [face["box"] for face in record["faces"]] for record in records("o.jsonl")}
    assert boxes == {"in/x/a.jpg": [[60, 50, 170, 180], [0, 0, 30, 30]], "in/wall.png": [], "in/y/a.jpg": []}
    assert "2 faces in 2 photos" in detect("--boxes", "boxes.csv").stdout


def test_given_boxes_keep_their_roll(portrait):
    portrait.rotate(180).save("turned.png")
    Path("first.jsonl").write_text('{"image": "turned.png", "faces": [{"box": [54, 76, 164, 206], "roll": 175}]}')
    assert detect("--boxes", "first.jsonl", "-o", "second.jsonl").exit_code == 0
    first, second = (read_labels(name).photos[0] for name in ("first.jsonl", "second.jsonl"))
    image = torchface.read_image("turned.png", grey=True)
    expected = torchface.Landmarker.pretrained()(image, [first.boxes], roll=175)
    torch.testing.assert_close(second.points, expected.points, atol=0.01, rtol=0)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_gives_one_line_and_keeps_the_work(monkeypatch, code):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        result = detect("in", "-o", "o.csv")
    assert (result.exit_code, result.stderr) == (1, f"Error: {Path('o.csv').resolve()}: {os.strerror(code)}\n")
    assert "3 done by an earlier run" in detect("in", "-o", "o.csv").stdout


def many(count):
    for number in range(count):
        os.link("in/x/a.jpg", f"in/{number}.jpg")
    return sorted([*(f"in/{number}.jpg" for number in range(count)), "in/wall.png", "in/x/a.jpg", "in/y/a.jpg"])


def test_a_killed_run_resumes():
    names, output = many(200), Path("o.jsonl")
    with subprocess.Popen([sys.executable, "-m", "torchface", "detect", "in", "-o", output]) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size):
            time.sleep(0.005)
        process.kill()
    assert 0 < output.read_bytes().count(b"\n") < len(names)
    assert "done by an earlier run" in detect("in", "-o", output).stdout
    assert sorted(record["image"] for record in records(output)) == names


def test_two_processes_share_the_work():
    detect("in/x", "-o", "o.csv")
    names = many(12)
    command = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command += ["-m", "torchface", "detect", "in", "-o", "o.csv", "--draw", "drawn", "--device", "cpu"]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("14 faces in 15 photos") == 1
    photos = read_labels("o.csv").photos
    assert sorted(str(photo.path.relative_to(Path.cwd())) for photo in photos) == names
    assert sum(len(photo.boxes) for photo in photos) == 14
    assert sorted(os.listdir()) == ["drawn", "in", "o.csv", "o.csv.progress"]  # noqa: PTH208
