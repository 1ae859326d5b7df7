import json

import av
import pytest
import torch
from click.testing import CliRunner

from torchface.cli import main
from torchface.io.images import read_image
from torchface.io.video import VideoReader, write_video


@pytest.fixture(autouse=True)
def clip(tmp_path, sample_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = read_image(sample_path)
    with write_video("clip.mp4", 20) as write:
        for step in range(10):
            write(
                image[:, :240, 60 + 3 * step : 380 + 3 * step] if step < 8 else torch.zeros_like(image[:, :240, :320])
            )


def run(*arguments):
    return CliRunner().invoke(main, ["video", *arguments], catch_exceptions=False)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_results_for_every_frame_and_a_drawn_video(tmp_path):
    assert run("clip.mp4", "--output", "out.jsonl", "--draw", "out.mp4").exit_code == 0
    frames = lines(tmp_path / "out.jsonl")
    assert [(line["frame"], line["time"]) for line in frames] == [(i, i / 20) for i in range(10)]
    assert [[face["track_id"] for face in line["faces"]] for line in frames] == [[0]] * 8 + [[]] * 2
    noses = torch.tensor([line["faces"][0]["points"]["nose_tip"][0] for line in frames[:8]])
    torch.testing.assert_close(noses.diff(), torch.full((7,), -3.0), atol=0.5, rtol=0)
    with VideoReader("out.mp4") as drawn, VideoReader("clip.mp4") as plain:
        changed = [bool((a.image.int() - b.image).abs().max() > 100) for a, b in zip(drawn, plain, strict=True)]
    assert changed == [True] * 8 + [False] * 2


def test_given_boxes_start_the_tracks(tmp_path):
    (tmp_path / "boxes.csv").write_text("image,x1,y1,x2,y2\nclip.mp4,118,66,210,176\n")
    assert run("clip.mp4", "--boxes", "boxes.csv", "-o", "out.jsonl").exit_code == 0
    frames = lines(tmp_path / "out.jsonl")
    assert frames[0]["faces"][0]["box"] == pytest.approx([118, 66, 210, 176], abs=0.02)
    assert [len(line["faces"]) for line in frames] == [1] * 8 + [0] * 2


def test_the_frames_before_damage_are_kept(tmp_path):
    with av.open("clip.mp4") as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    with (tmp_path / "clip.mp4").open("r+b") as file:
        file.seek(last)
        file.write(b"\xff" * 8)
    result = run("clip.mp4", "-o", "out.jsonl")
    assert result.exit_code == 1 and "clip.mp4: frame" in result.output
    assert 5 <= len(lines(tmp_path / "out.jsonl")) < 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--draw", "./clip.mp4"], "overwritten"), (["--draw", "link.mp4"], "overwritten"), (["-o", "a.csv"], ".jsonl")],
)
def test_bad_outputs(tmp_path, arguments, cause):
    (tmp_path / "link.mp4").symlink_to("clip.mp4")
    before = (tmp_path / "clip.mp4").read_bytes()
    result = run("clip.mp4", *arguments)
    assert result.exit_code == 1 and cause in result.output
    assert (tmp_path / "clip.mp4").read_bytes() == before
