"""`torchface align`: an aligned crop of every face."""

import json
from pathlib import Path

import click
import torch

from torchface.cli import options
from torchface.cli.faces import find_faces
from torchface.cli.index import write_index
from torchface.errors import InputError
from torchface.io.images import read_image, write_image
from torchface.io.labels import read_boxes
from torchface.io.outputs import claim_folder, output_path
from torchface.io.walk import Photos, Source
from torchface.models import alignment
from torchface.models.results import Faces

INDEX = "crops.jsonl"
_MAX_TEMPLATE_BYTES = 1 << 20


def _read_template(path: Path) -> dict[str, list[float]]:
    if path.stat().st_size > _MAX_TEMPLATE_BYTES:
        raise InputError(f"{path}: over the limit of {_MAX_TEMPLATE_BYTES:,} bytes for a template")
    try:
        template = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error})") from error
    if not isinstance(template, dict):
        raise InputError(f'{path}: a template is a JSON object such as {{"chin": [56, 104], ...}}')
    return template


@click.command(short_help="Write an aligned crop of every face.")
@options.inputs_argument
@click.option("--output", "-o", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="For the crops.")
@click.option("--size", default=112, show_default=True, type=click.IntRange(1, alignment.MAX_SIDE), metavar="PIXELS")
@click.option(
    "--template",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Where the points go, in the crop's pixels: {\"NAME\": [X, Y], ...}.  [default: ArcFace's five points]",
)
@click.option("--format", "suffix", type=click.Choice(["png", "jpg", "webp"]), default="png", show_default=True)
@click.option("--repeat-edge", is_flag=True, help="Fill what lies outside the photo with its edge, not black.")
@options.model_option
@options.boxes_option
@options.min_face_option
@options.device_option
def align(
    inputs: tuple[Path, ...],
    output: Path,
    size: int,
    template: Path | None,
    suffix: str,
    repeat_edge: bool,
    model: str,
    boxes: Path | None,
    min_face: float | None,
    device: torch.device,
) -> None:
    """Write an aligned crop of every face in INPUTS, which are photos and folders.

    The first face of trip/a.jpg becomes FOLDER/trip/a.jpg.1.png. FOLDER/crops.jsonl has a line for each photo, with
    its crops and the matrices from their pixels back to the photo's.
    """
    photos, landmarker = Photos(inputs), options.load_model(model, min_face, device)
    places, given = _read_template(template) if template else None, read_boxes(boxes) if boxes else None
    try:
        alignment.resolve_template(places, landmarker.names, (size, size))
    except InputError as error:
        raise InputError(f"{template or 'the default template'}: {error}") from error
    claim_folder(output, Photos([*inputs, *filter(None, [template, boxes])]))

    def write_crops(source: Source, _: torch.Tensor, faces: Faces) -> list[dict[str, object]]:
        if not len(faces):
            return []
        crops, matrix = alignment.align(read_image(source.path), faces, size, template=places, repeat_edge=repeat_edge)
        paths = [output_path(output, source, f".{number + 1}.{suffix}") for number in range(len(faces))]
        for path, crop in zip(paths, crops, strict=True):
            write_image(path, crop)
        rows = zip(paths, faces.scores.tolist(), matrix.tolist(), strict=True)
        return [{"crop": str(path.relative_to(output)), "score": score, "matrix": back} for path, score, back in rows]

    write_index(output / INDEX, find_faces(landmarker, photos, device, given), write_crops, "Crops", inputs)
