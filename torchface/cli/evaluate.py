"""`torchface evaluate`: measure a model on a labelled set."""

import json
from contextlib import suppress
from pathlib import Path

import click
import torch

from torchface import evaluation, metrics, plots
from torchface.cli import options, printable
from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.labels import read_labels
from torchface.io.outputs import claim_folder
from torchface.io.walk import Photos
from torchface.models.detector import Detector

_LINES = {
    "faces": "Faces         {:,}",
    "not_found": "Not found     {:,}",
    "core_error": "Core error    {:.2f}% of the {unit}",
    "error": "All points    {:.2f}% of the {unit}",
    "success": "Success       {:.1f}% of faces under {threshold:g}%",
    "nme_68": "NME-68        {:.2f}",
    "pupil_rate": "Pupil rate    {:.1f}%",
    "ap": "AP            {:.1f} at IoU 0.4",
    "recall": "Recall        {:.1f}%",
    "false_alarms": "False alarms  {:,}",
}
_PICTURES = ("point_rates.png", "success.png", "worst_faces.png")


def _load(model: str, min_face: float | None, device: torch.device) -> torch.nn.Module:
    with suppress(InputError):  # If it is no landmarker either, that error says why.
        return Detector.pretrained(model, min_face=min_face).to(device)
    return options.load_model(model, min_face, device)


def _write(result: evaluation.Evaluation, folder: Path, title: str) -> None:
    with atomic_path(folder / "report.json") as partial:
        partial.write_text(json.dumps(result.as_dict(), indent=1, allow_nan=False) + "\n", encoding="utf-8")
    for name in _PICTURES:  # An earlier run's would pass for this one's.
        (folder / name).unlink(missing_ok=True)
    if (matches := result.matches) is not None:
        figures = (
            plots.plot_point_rates({title: matches}, result.threshold),
            plots.plot_success_curve({title: matches}),
            plots.plot_worst_faces(result.labels, matches),
        )
        for name, figure in zip(_PICTURES, figures, strict=True):
            with atomic_path(folder / name) as partial:
                figure.savefig(partial)


@click.command(short_help="Measure a model on a labelled set.")
@click.argument("labels", type=click.Path(path_type=Path))
@options.model_option
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write report.json, two plots and a sheet of the worst faces here. The pictures need torchface[plot].",
)
@click.option("--images", type=click.Path(path_type=Path), metavar="FOLDER", help="Where the labels' photos are.")
@click.option("--box-given", is_flag=True, help="Hand the model the labels' own boxes, and run no detector.")
@options.boxes_option
@click.option("--offsets-removed", is_flag=True, help="Take out each point's median miss first, to compare models.")
@click.option("--threshold", default=metrics.SUCCESS, show_default=True, help="A face succeeds under this error, in %.")
@options.min_face_option
@options.device_option
def evaluate(
    labels: Path,
    model: str,
    output: Path | None,
    images: Path | None,
    box_given: bool,
    boxes: Path | None,
    offsets_removed: bool,
    threshold: float,
    min_face: float | None,
    device: torch.device,
) -> None:
    """Measure a model on LABELS: a label file or a labelled folder.

    Labelled points give errors and success rates. Boxes alone, or a detector as --model, give average precision.
    Photos with no faces give false alarms.
    """
    labelled, network = read_labels(labels, images=images), _load(model, min_face, device)
    if output:
        claim_folder(output, Photos([labelled.source, *filter(None, [boxes]), *(one.path for one in labelled.photos)]))
    result = evaluation.evaluate(
        network,
        labelled,
        box_given=box_given,
        boxes=boxes,
        offsets_removed=offsets_removed,
        threshold=threshold,
        progress=True,
    )
    unit = "" if result.matches is None else result.matches.unit
    click.echo(f"Photos        {len(labelled.photos):,}")
    for name, value in result.measures.items():
        click.echo(_LINES[name].format(value, unit=unit, threshold=threshold))
    if output:
        _write(result, output, Path(model).stem)
        click.echo(printable(f"Wrote {output}"))
