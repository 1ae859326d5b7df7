import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from torchface.errors import InputError
from torchface.io.video import VideoReader, write_video


def read_all(path):
    with VideoReader(path) as video:
        return list(video)


def corner_clip(path, prepare):
    """Three 64×32 frames that are white in their top left corner."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 25)
        stream.codec_context.width, stream.codec_context.height = 64, 32
        prepare(stream)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return pixels[..., 0]


@pytest.mark.parametrize("name", ["a.mp4", "a:b.MOV", "a.mkv", "a.webm"])
def test_colours_and_uneven_times_survive(tmp_path, name):
    times, colour = [0, 0.04, 0.2, 0.24], torch.tensor([200, 90, 30], dtype=torch.uint8)[:, None, None]
    with write_video(tmp_path / name, 25) as write:
        for time in times:
            write(colour.expand(3, 33, 47), time)
    frames = read_all(tmp_path / name)
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)
    assert frames[0].image.shape == (3, 34, 48)
    assert (frames[-1].image.int() - colour).abs().max() <= 4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_come_as_a_player_shows_them(tmp_path, turns, mirrored):
    stored = corner_clip(tmp_path / "a.mp4", lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored))
    shown = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]  # Both turn anticlockwise.
    assert np.array_equal(read_all(tmp_path / "a.mp4")[0].image[0] > 128, shown > 128)


def test_pixels_are_made_square(tmp_path):
    corner_clip(tmp_path / "a.mp4", lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(3, 2)))
    assert read_all(tmp_path / "a.mp4")[0].image.shape == (3, 32, 96)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    corner_clip(tmp_path / "a.mkv", lambda stream: stream.metadata.update(title="a summer"))
    content = (tmp_path / "a.mkv").read_bytes()
    assert b"a summer" in content
    (tmp_path / "a.mkv").write_bytes(content.replace(b"a summer", "un été !".encode("latin-1")))
    with VideoReader(tmp_path / "a.mkv") as video:
        assert len(list(video)) == 3
        assert isinstance(video.rate, Fraction) and video.rate == 25


def test_bad_files_are_named(tmp_path):
    corner_clip(tmp_path / "whole.mp4", lambda stream: None)
    contents = {"empty.mp4": b"", "text.mp4": b"hello" * 99, "cut.mp4": (tmp_path / "whole.mp4").read_bytes()[:900]}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in (*contents, "absent.mp4"):
        with pytest.raises(InputError, match=name):
            read_all(tmp_path / name)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"shape \(3, 16, 16\)"), write_video(tmp_path / "a.mp4") as write:
        write(torch.zeros(3, 16, 16, dtype=torch.uint8))
        write(torch.zeros(3, 32, 16, dtype=torch.uint8))
    with pytest.raises(InputError, match="must end in"), write_video(tmp_path / "a.txt"):
        pass
    assert not list(tmp_path.iterdir())


def test_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"torchface\[video\]"):
        VideoReader("a.mp4")
