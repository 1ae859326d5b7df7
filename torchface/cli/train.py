"""`torchface train`."""

import os
from pathlib import Path
from typing import Any

import click

from torchface.errors import InputError
from torchface.io.images import write_image
from torchface.io.labels import read_labels
from torchface.train import PAPER, LabelledSet, Options, draw_prototypes, train_detector, train_landmarker

_LABELS = click.Path(path_type=Path)


def _pairs(ctx: click.Context, param: click.Parameter, text: str | None) -> list[tuple[str, ...]] | None:
    if text is None:
        return None
    pairs = [] if text == "none" else [tuple(name.strip() for name in pair.split(":")) for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise click.BadParameter("write pairs as a:b,c:d, or none")
    return pairs


@click.command(context_settings={"show_default": True})
@click.argument("labels", type=_LABELS)
@click.option(
    "--output", "-o", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .safetensors file."
)
@click.option("--task", type=click.Choice(["landmarks", "detector"]), default="landmarks")
@click.option(
    "--features", type=click.Choice(["embedding", "gradients"]), help="Learned (the default), or the paper's."
)
@click.option(
    "--embedding", metavar="MODEL", help='Keep the networks of this model, such as "default": learn prototypes alone.'
)
@click.option(
    "--detector", metavar="MODEL", help='A detector, or "none".  [default: the shipped one, if it finds the objects]'
)
@click.option(
    "--mirror", metavar="A:B,...", callback=_pairs, help='Points that swap in a mirror, or "none".  [default: by name]'
)
@click.option(
    "--images", type=click.Path(exists=True, file_okay=False), help="The folder that the labels' names start from."
)
@click.option("--validation-labels", type=_LABELS, help="Validate on these, and hold nothing out.")
@click.option("--validation", default=Options.validation, help="The share of photos held out.")
@click.option("--steps", default=Options.steps)
@click.option("--minutes", type=float, help="Speed the schedule up to end within this time.")
@click.option("--batch-size", default=Options.batch_size)
@click.option("--lr", default=Options.lr)
@click.option("--seed", default=Options.seed)
@click.option("--device", help="cpu, cuda, cuda:1, ...  [default: a CUDA card if there is one]")
@click.option("--mixed-precision/--no-mixed-precision", default=None, help="bfloat16.  [default: on a GPU]")
@click.option(
    "--draw-prototypes", "picture", is_flag=True, help="Also write OUTPUT's prototypes as a picture beside it."
)
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT, and an unfinished run with other settings.")
def train(
    labels: Path,
    output: Path,
    task: str,
    features: str | None,
    embedding: str | None,
    detector: str | None,
    mirror: list[tuple[str, str]] | None,
    images: str | None,
    validation_labels: Path | None,
    picture: bool,
    **options: Any,
) -> None:
    """Train a landmarker or a detector on LABELS, a label file or a labelled folder.

    The same command resumes a run that was stopped. Under torchrun it trains on several GPUs or machines.
    """
    if task == "detector" and (features or embedding or detector or mirror is not None or picture):
        raise InputError("--features, --embedding, --detector, --mirror and --draw-prototypes are for landmarks")
    held_out = read_labels(validation_labels, images=images) if validation_labels else None
    data = LabelledSet(read_labels(labels, images=images), held_out)
    leader = os.environ.get("RANK", "0") == "0"
    if leader:
        click.echo("If this run is stopped, the same command resumes it.", err=True)
    if task == "detector":
        info = train_detector([data], output, Options(**options)).info
    else:
        detector = {None: "auto", "none": None}.get(detector, detector)
        settings = PAPER if features == "gradients" else None
        model = train_landmarker(
            [data], output, Options(**options), settings=settings, embedding=embedding, detector=detector, mirror=mirror
        )
        info = model.info
        if picture and leader:
            write_image(output.with_suffix(".prototypes.png"), draw_prototypes(model, data.labels))
    if leader:
        click.echo(f"Wrote {output}: step {info['steps']}, validation error {info['validation_error']:.3f}")
