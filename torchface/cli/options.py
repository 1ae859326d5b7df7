"""The arguments and options that several commands take."""

import math
from pathlib import Path

import click
import torch

from torchface.devices import choose_device
from torchface.errors import InputError
from torchface.models.landmarker import Landmarker


def _device(ctx: click.Context, param: click.Parameter, name: str) -> torch.device:
    try:
        return choose_device(name)
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _finite(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a width")
    return value


inputs_argument = click.argument("inputs", nargs=-1, type=click.Path(exists=True, readable=False, path_type=Path))
model_option = click.option(
    "--model",
    default="default",
    show_default=True,
    metavar="NAME",
    help='"default", "large", "paper" or a checkpoint file.',
)
boxes_option = click.option(
    "--boxes",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Take the faces' boxes from this label file, and run no detector.",
)
device_option = click.option(
    "--device",
    default="auto",
    show_default=True,
    callback=_device,
    metavar="NAME",
    help="cpu, cuda, cuda:1, ...; auto takes a CUDA card if there is one.",
)
min_face_option = click.option(
    "--min-face",
    type=click.FloatRange(min=0, min_open=True),
    callback=_finite,
    metavar="PIXELS",
    help="Skip narrower faces, for speed.  [default: 20, or a hundredth of the photo's long side if that is more]",
)


def load_model(model: str, min_face: float | None, device: torch.device) -> Landmarker:
    """The landmarker that `--model`, `--min-face` and `--device` ask for. A GPU works in full float32."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    return Landmarker.pretrained(model, min_face=min_face).to(device)
