"""`torchface video`: follow the faces of a video file."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import click
import torch
from torch import Tensor
from tqdm import tqdm

from torchface.batching import bounded
from torchface.cli import options, printable
from torchface.draw import draw_faces
from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.labels import read_boxes
from torchface.io.results import face_records
from torchface.io.video import Frame, VideoReader, write_video
from torchface.models.results import Tracks
from torchface.models.tracker import Tracker

_BATCH_FRAMES = 32
_BATCH_PIXELS = 1 << 25
_PATH = click.Path(dir_okay=False, path_type=Path)


def _frames(reader: VideoReader, errors: list[InputError]) -> Iterator[Frame]:
    """The frames up to any damage, which is added to `errors`."""
    try:
        yield from reader
    except InputError as error:
        errors.append(error)


def _tracked(
    frames: Iterator[Frame], tracker: Tracker, boxes: Tensor | None, device: torch.device
) -> Iterator[tuple[Frame, Tracks]]:
    for batch in bounded(frames, lambda frame: frame.image[0].numel(), _BATCH_FRAMES, _BATCH_PIXELS):
        tracks, boxes = tracker([frame.image.to(device) for frame in batch], boxes).to("cpu"), None
        yield from zip(batch, tracks.per_image(len(batch)), strict=True)


def _first_boxes(file: Path, source: Path) -> Tensor:
    if (listed := read_boxes(file).get(source.resolve())) is None:
        raise InputError(f"{file} has no boxes for {source}")
    return listed.boxes[~listed.ignore]


@click.command(short_help="Follow the faces of a video file.")
@click.argument("source", metavar="VIDEO", type=_PATH)
@click.option("--output", "-o", type=_PATH, help="Write the results to this .jsonl file, a line a frame.")
@click.option("--draw", type=_PATH, help="Write the video with its faces drawn: .mp4, .mov, .mkv or .webm.")
@click.option("--detect-every", default=32, show_default=True, metavar="FRAMES", help="How soon a new face is found.")
@click.option("--patience", default=30, show_default=True, metavar="FRAMES", help="How long a lost face keeps its id.")
@click.option("--smoothing", default=1.0, show_default=True, help="How much to steady the points; 0 for not at all.")
@click.option("--every-frame", is_flag=True, help="Run the model on each frame, and interpolate none.")
@options.model_option
@options.boxes_option
@options.min_face_option
@options.device_option
def video(
    source: Path,
    output: Path | None,
    draw: Path | None,
    detect_every: int,
    patience: int,
    smoothing: float,
    every_frame: bool,
    model: str,
    boxes: Path | None,
    min_face: float | None,
    device: torch.device,
) -> None:
    """Follow the faces of VIDEO, with landmarks and an identity for each. It needs torchface[video].

    --boxes gives the faces of the first frame, under the video's name.
    """
    inputs = [os.path.realpath(path) for path in (source, boxes, model) if path]
    if taken := [path for path in (output, draw) if path and os.path.realpath(path) in inputs]:
        raise InputError(f"{taken[0]}: it is an input, which is never overwritten")
    if output and output.suffix.lower() != ".jsonl":
        raise InputError(f"{output}: --output must end in .jsonl; --draw takes a video's name")
    landmarker, first = options.load_model(model, min_face, device), _first_boxes(boxes, source) if boxes else None
    if boxes:
        landmarker.detector = None
    tracker = Tracker(
        landmarker, detect_every=detect_every, patience=patience, smoothing=smoothing, every_frame=every_frame
    )
    errors: list[InputError] = []
    with ExitStack() as stack:
        reader = stack.enter_context(VideoReader(source))
        partial = stack.enter_context(atomic_path(output)) if output else None
        lines = stack.enter_context(partial.open("w", encoding="utf-8")) if partial else None
        write = stack.enter_context(write_video(draw, reader.rate)) if draw else None
        results = _tracked(_frames(reader, errors), tracker, first, device)
        bar = stack.enter_context(tqdm(results, total=reader.count, unit=" frames", leave=False, disable=None))
        for number, (frame, tracks) in enumerate(bar):
            identities = tracks.track_id.tolist()
            if lines:
                faces = [{"track_id": i, **face} for i, face in zip(identities, face_records(tracks), strict=True)]
                lines.write(json.dumps({"frame": number, "time": round(frame.time, 6), "faces": faces}) + "\n")
            if write:
                write(draw_faces(frame.image, tracks, labels=list(map(str, identities))), frame.time)
        if not tracker.frames:
            raise errors[0]
    click.echo(f"Frames: {tracker.frames:,}. Tracks: {tracker.identities:,}.")
    saved = " and ".join(str(path) for path in (output, draw) if path)
    click.echo(printable(f"Wrote {saved}") if saved else "Nothing was saved: add --output faces.jsonl, or --draw.")
    if errors:
        raise errors[0]
