"""Read and write video files a frame at a time, through PyAV."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.io.atomic import atomic_path

MAX_FRAME_PIXELS = 8192 * 8192
CODECS = {".mp4": "h264", ".mov": "h264", ".mkv": "h264", ".webm": "vp9"}
_TICK = Fraction(1, 90_000)


def _pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError("video needs PyAV: pip install 'torchface[video]'") from error
    return av


class Frame(NamedTuple):
    image: Tensor
    """uint8 (3, H, W), as a player shows it: upright, with square pixels."""
    time: float
    """Seconds since the first frame."""


def _as_shown(image: Tensor, frame: Any) -> Tensor:
    """Apply the quarter turns and the mirroring of the frame's display matrix."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # It shows (x, y) at (a x + c y, b x + d y).
    if abs(b) > abs(a):
        image, a, d = image.mT, c, b
    return image.flip([dim for dim, sign in ((1, d), (2, a)) if sign < 0])


class VideoReader:
    """The `Frame`s of a video file, decoded as they are asked for. Use it in a `with` block.

    `rate` is the mean number of frames a second, and `count` the number of frames if the file states it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, av = Path(path), _pyav()
        if not self.path.is_file():
            raise InputError(f"{self.path}: no such file")
        try:
            # A name is never a URL, and a playlist never reaches the network.
            self._container = av.open(f"file:{self.path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: not a video that can be read ({error.strerror})") from error
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise InputError(f"{self.path}: there is no video in this file that can be decoded")
        self._stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        self.rate = Fraction(self._stream.average_rate or self._stream.guessed_rate or 25)
        self.count: int | None = self._stream.frames or None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        done, stretch = 0, self._stream.sample_aspect_ratio or 1
        try:
            for frame in self._container.decode(self._stream):
                time = float(done / self.rate) if frame.time is None else frame.time
                if not done:  # Every frame takes the first one's size.
                    start, width, height = time, max(1, round(frame.width * stretch)), frame.height
                    if width * height > MAX_FRAME_PIXELS:
                        raise InputError(f"{self.path}: {width}×{height} is over {MAX_FRAME_PIXELS:,} pixels a frame")
                pixels = torch.from_numpy(frame.to_ndarray(format="rgb24", width=width, height=height))
                yield Frame(_as_shown(pixels.permute(2, 0, 1), frame).contiguous(), time - start)
                done += 1
        except _pyav().FFmpegError as error:
            raise InputError(f"{self.path}: frame {done} cannot be decoded ({error.strerror})") from error
        if not done:
            raise InputError(f"{self.path}: the video has no frames")


@contextmanager
def write_video(path: str | os.PathLike[str], rate: float | Fraction = 30) -> Iterator[Callable[..., None]]:
    """Give `write(image, time=None)` for uint8 (3, H, W) frames. The file appears when the block ends without error.

    `time` is in seconds, and by default follows from `rate`. An odd width or height grows by a pixel, which players
    need. There is no sound.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with write_video(f"{folder}/clip.mp4", rate=10) as write:
    ...         for _ in range(3):
    ...             write(torch.zeros(3, 32, 48, dtype=torch.uint8))
    ...     with VideoReader(f"{folder}/clip.mp4") as video:
    ...         print([frame.time for frame in video])
    [0.0, 0.1, 0.2]
    """
    av, suffix = _pyav(), Path(path).suffix.lower()
    if suffix not in CODECS:
        raise InputError(f"{path}: a video's name must end in one of {', '.join(CODECS)}")
    if not 0 < rate < torch.inf:
        raise InputError(f"rate must be a positive number of frames a second, not {rate}")
    shape, done, last = None, 0, -1
    with atomic_path(Path(path).absolute()) as partial, av.open(partial, "w") as container:
        stream = container.add_stream(CODECS[suffix], Fraction(rate).limit_denominator(1001), {"crf": "18"})
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base = "yuv420p", _TICK

        def write(image: Tensor, time: float | None = None) -> None:
            nonlocal shape, done, last
            check_shape("image", image, *(shape or (3, "H", "W")))
            if image.dtype != torch.uint8:
                raise InputError(f"image must be uint8, not {image.dtype}")
            padding = ((0, image.shape[1] % 2), (0, image.shape[2] % 2), (0, 0))
            frame = av.VideoFrame.from_ndarray(
                np.pad(image.permute(1, 2, 0).numpy(force=True), padding, "edge"), "rgb24"
            )
            if shape is None:
                shape, codec.width, codec.height = image.shape, frame.width, frame.height
            # Times must rise even in Matroska, which counts milliseconds.
            last = max(round((done / rate if time is None else time) / _TICK), last + 90 if done else 0)
            frame.pts, frame.time_base, done = last, _TICK, done + 1
            container.mux(stream.encode(frame))

        yield write
        if not done:
            raise InputError(f"{path}: no frame was written")
        container.mux(stream.encode())
