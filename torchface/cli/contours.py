"""`torchface contours`: outlines of the face, mouth and eyes."""

from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from torchface.cli import options
from torchface.cli.faces import find_faces
from torchface.cli.index import write_index
from torchface.io.atomic import atomic_path
from torchface.io.images import read_image, write_image
from torchface.io.labels import read_boxes
from torchface.io.outputs import claim_folder, output_path
from torchface.io.walk import Photos, Source
from torchface.models.contours import ContourLocalizer, Contours
from torchface.models.contours.pictures import draw_contours, draw_trace, pulse_frames, snake_frames
from torchface.models.contours.pulses import PULSES
from torchface.models.contours.result import PARTS, fill_polygons

INDEX = "contours.jsonl"
_MASK_LEVELS = (64, 128, 192, 255)
_PULSE = click.IntRange(2, PULSES)


def _record(face: Contours) -> dict[str, Any]:
    def plain(values: Tensor) -> Any:
        return values.double().round(decimals=2).tolist()

    return {
        **dict(zip(PARTS, plain(face.polygons()[0]), strict=True)),
        "nose_tip": plain(face.nose_tip[0]),
        "boxes": dict(zip(PARTS, plain(face.boxes()[0]), strict=True)),
        "pulses": dict(zip((*PARTS, "nose_tip"), face.pulse_numbers[0].tolist(), strict=True)),
    }


def _label_map(found: Contours, height: int, width: int) -> Tensor:
    """(1, H, W) grey levels. Each curve is filled in its own box, so a crowd costs no more memory than one face."""
    labels = torch.zeros(height, width, dtype=torch.uint8)
    for level, polygons in zip(_MASK_LEVELS, found.polygons().unbind(1), strict=True):
        for polygon in polygons:
            low, high = polygon.amin(0).floor().clamp_min(0), polygon.amax(0).ceil().clamp_min(0)
            (left, top), (right, bottom) = low.long().tolist(), high.long().tolist()
            if (patch := labels[top:bottom, left:right]).numel():
                patch.masked_fill_(fill_polygons(polygon - low, *patch.shape), level)
    return labels[None]


def _write_animation(path: Path, face: Contours) -> None:
    pulses, snakes = pulse_frames(face), snake_frames(face)
    first, *rest = (to_pil_image(frame) for frame in (*pulses, *snakes))
    milliseconds = [300] * len(pulses) + [80] * (len(snakes) - 1) + [1500]
    with atomic_path(path) as partial:
        first.save(partial, save_all=True, append_images=rest, duration=milliseconds, loop=0)


@click.command(short_help="Outline the face, mouth and eyes.")
@options.inputs_argument
@click.option(
    "--output", "-o", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="For the results."
)
@click.option("--portrait", is_flag=True, help="Take each photo to be one upright portrait, and use no model.")
@click.option("--draw", is_flag=True, help="Write each photo with its contours drawn, as NAME.drawn.jpg.")
@click.option("--masks", is_flag=True, help="Write NAME.mask.png: 64 face, 128 mouth, 192 right eye, 255 left eye.")
@click.option("--trace", is_flag=True, help="Write each face's pulses and snakes as a sheet, NAME.1.trace.png.")
@click.option("--animate", is_flag=True, help="Write them as an animation, NAME.1.trace.gif.")
@click.option("--face-pulse", type=_PULSE, metavar="N", help="Fix the face's pulse.  [default: chosen for each face]")
@click.option("--nose-pulse", type=_PULSE, metavar="N", help="Fix the nose's pulse, with --portrait.")
@click.option("--feature-pulse", type=_PULSE, metavar="N", help="Fix the pulse of the mouth and eyes.")
@options.model_option
@options.boxes_option
@options.min_face_option
@options.device_option
def contours(
    inputs: tuple[Path, ...],
    output: Path,
    portrait: bool,
    draw: bool,
    masks: bool,
    trace: bool,
    animate: bool,
    face_pulse: int | None,
    nose_pulse: int | None,
    feature_pulse: int | None,
    model: str,
    boxes: Path | None,
    min_face: float | None,
    device: torch.device,
) -> None:
    """Outline the face, mouth and eyes of everyone in INPUTS, which are photos and folders.

    FOLDER/contours.jsonl has a line for each photo, with its faces' polygons, boxes and nose tips in its pixels.
    """
    if portrait and (model != "default" or boxes or min_face):
        raise click.UsageError("--portrait runs no model, so it takes no --model, --boxes or --min-face")
    if nose_pulse and not portrait:
        raise click.UsageError("--nose-pulse needs --portrait: otherwise the nose tip is a landmark")
    photos, traced = Photos(inputs), trace or animate
    localizer = ContourLocalizer(face_pulse=face_pulse, nose_pulse=nose_pulse, feature_pulse=feature_pulse).to(device)
    landmarker = None if portrait else options.load_model(model, min_face, device)
    given = read_boxes(boxes) if boxes else None
    claim_folder(output, Photos([*inputs, *filter(None, [boxes])]))

    def outline(images: list[Tensor], **placed: Any) -> Contours:
        return localizer(images, None if landmarker is None else landmarker(images, **placed), trace=traced)

    def write(source: Source, image: Tensor, found: Contours) -> list[dict[str, Any]]:
        found = found[found.found]
        if draw:
            write_image(output_path(output, source, ".drawn.jpg"), draw_contours(read_image(source.path), found))
        if masks:
            write_image(output_path(output, source, ".mask.png"), _label_map(found, *image.shape[1:]))
        for number in range(len(found)):
            if trace:
                write_image(output_path(output, source, f".{number + 1}.trace.png"), draw_trace(found[number]))
            if animate:
                _write_animation(output_path(output, source, f".{number + 1}.trace.gif"), found[number])
        return [_record(found[number]) for number in range(len(found))]

    write_index(output / INDEX, find_faces(outline, photos, device, given, singly=traced), write, "Faces", inputs)
