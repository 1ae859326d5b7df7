"""`torchface export`."""

from pathlib import Path

import click
import torch

from torchface.cli.options import load_model, min_face_option, model_option
from torchface.errors import InputError
from torchface.export import export_onnx


@click.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@model_option
@min_face_option
@click.option("--with-boxes", is_flag=True, help="The graph takes the faces' boxes, and has no detector.")
@click.option("--width", type=click.IntRange(1), metavar="PIXELS", help="With --height: one size only, for speed.")
@click.option("--height", type=click.IntRange(1), metavar="PIXELS")
def export(
    output: Path, model: str, min_face: float | None, with_boxes: bool, width: int | None, height: int | None
) -> None:
    """Write the whole job, photos to points, to the ONNX file OUTPUT."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx")
    if (width is None) != (height is None):
        raise click.UsageError("--width and --height go together")
    size = (height, width) if height and width else None
    export_onnx(load_model(model, min_face, torch.device("cpu")), output, boxes=with_boxes, size=size)
    click.echo(f"Wrote {output}")
