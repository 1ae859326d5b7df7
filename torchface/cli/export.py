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
def export(output: Path, model: str, min_face: float | None, with_boxes: bool) -> None:
    """Write the whole job, photos to points, to the ONNX file OUTPUT."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx")
    export_onnx(load_model(model, min_face, torch.device("cpu")), output, boxes=with_boxes)
    click.echo(f"Wrote {output}")
