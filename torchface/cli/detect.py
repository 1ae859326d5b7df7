"""`torchface detect`: the landmarks of every photo in some files and folders."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import torch
from tqdm import tqdm

from torchface import SAMPLE
from torchface.cli import printable
from torchface.cli.faces import Failed, Found, find_faces, report
from torchface.cli.options import (
    boxes_option,
    device_option,
    inputs_argument,
    load_model,
    min_face_option,
    model_option,
)
from torchface.cli.team import Team, join_team
from torchface.draw import draw_faces
from torchface.errors import InputError
from torchface.io.checkpoint import locate
from torchface.io.images import SUFFIXES, read_image, write_image
from torchface.io.labels import Photo, read_boxes
from torchface.io.outputs import claim_folder, picture_path
from torchface.io.results import FORMATS, Archive, digest, face_records
from torchface.io.walk import Photos, Source
from torchface.models.landmarker import Landmarker
from torchface.models.results import Faces

_KINDS = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco"}
_COUNTS = ("photos", "faces", "faceless", "failed", "earlier")
_PATH = click.Path(path_type=Path)


@click.command()
@inputs_argument
@click.option("--sample", is_flag=True, help="Run on the photo that comes with torchface.")
@click.option("-o", "--output", type=_PATH, help="Write the results: a .jsonl, .csv or .json (COCO) file.")
@click.option("--format", "kind", type=click.Choice(FORMATS), help="If the name does not say. pts fills a folder.")
@click.option("--draw", type=_PATH, metavar="FOLDER", help="Write each photo here, with its faces drawn.")
@click.option("--overwrite", is_flag=True, help="Discard the results in --output, where the default is to resume.")
@model_option
@boxes_option
@min_face_option
@device_option
def detect(
    inputs: tuple[Path, ...],
    sample: bool,
    output: Path | None,
    kind: str | None,
    draw: Path | None,
    overwrite: bool,
    model: str,
    boxes: Path | None,
    min_face: float | None,
    device: torch.device,
) -> None:
    """Find the faces and their landmarks in photos and folders.

    Stop it at any moment: the same command resumes. Under torchrun, the processes share the work.
    """
    given = read_boxes(boxes) if boxes else None
    photos = Photos([*inputs, *([SAMPLE] if sample else [])] or [photo.path for photo in (given or {}).values()])
    kind = _format(
        output,
        kind,
        [
            *photos.files,
            locate(model),
            *([boxes, *(boxes.glob("labels.*") if boxes.is_dir() else ())] if boxes else []),
        ],
    )
    landmarker = load_model(model, min_face, device)
    with ExitStack() as stack:
        team = stack.enter_context(join_team())
        if draw:
            claim_folder(draw, photos)
        mine = sum(map(team.mine, photos))
        if not team.total(mine)[0]:
            raise InputError(f"no photos in {', '.join(map(str, inputs))}")
        archive = None
        if output:
            archive = Archive(output, kind, _settings(landmarker, model, min_face, given), photos.root, team.rank)
            if not team.rank:
                stack.enter_context(archive.writing(overwrite))
            team.total()
            archive.resume()
            team.total()
        bar = stack.enter_context(tqdm(total=mine, unit=" photos", disable=True if team.rank else None, leave=False))
        job = _Job(archive, draw, bar)
        try:
            for result in find_faces(landmarker, job.remaining(photos, team), device, given):
                job.save(result)
        except KeyboardInterrupt:
            if archive:
                tqdm.write("What is done is kept: run the same command, without --overwrite, to resume.", sys.stderr)
            raise
        counts = dict(zip(_COUNTS, team.total(*(job.counts[key] for key in _COUNTS)), strict=True))
        if team.rank:
            return
        if archive:
            archive.finish(landmarker.names, counts["photos"] if team.size > 1 else 0)
    _summarise(counts, output, draw)
    if counts["failed"]:
        raise click.exceptions.Exit(1)


class _Job:
    """One process's share of the photos."""

    def __init__(self, archive: Archive | None, draw: Path | None, bar: tqdm) -> None:
        self.archive, self.draw, self.bar = archive, draw, bar
        self.counts = Counter[str]()

    def remaining(self, photos: Photos, team: Team) -> Iterator[Source]:
        for source in filter(team.mine, photos):
            faces = self.archive.done(source) if self.archive else None
            if faces is None or (self.draw and not picture_path(self.draw, source).exists()):
                yield source
            else:
                self._count(faces=faces, faceless=not faces, earlier=1)

    def save(self, result: Found[Faces] | Failed) -> None:
        source = result.source
        if self.draw and isinstance(result, Found):
            try:
                write_image(picture_path(self.draw, source), draw_faces(read_image(source.path), result.faces))
            except InputError as error:
                result = Failed(source, str(error))
        if isinstance(result, Failed):
            report(result)
            if self.archive:
                self.archive.add_error(source, result.error)
            self._count(failed=1)
            return
        if self.archive and self.archive.done(source) is None:  # Else it came again only for its picture.
            self.archive.add(source, result.image.shape[2], result.image.shape[1], face_records(result.faces))
        faces = len(result.faces)
        self._count(faces=faces, faceless=not faces)

    def _count(self, **counts: int) -> None:
        self.counts.update(photos=1, **counts)
        self.bar.update()


def _format(output: Path | None, kind: str | None, inputs: list[Path]) -> str:
    """The format of `output`, which must not be one of the `inputs`."""
    if output is None:
        if kind:
            raise click.UsageError("--format needs --output")
        return ""
    real = os.path.realpath(output)
    if Path(real).suffix.lower() in SUFFIXES:
        raise InputError(f"{output}: --output is for the numbers, and --draw FOLDER for pictures")
    if any(os.path.realpath(path) == real for path in inputs):
        raise InputError(f"{output}: it is an input, which is never overwritten")
    if not (kind := kind or _KINDS.get(output.suffix.lower())):
        raise click.UsageError(f"--output must end in {', '.join(_KINDS)}, or come with --format")
    return kind


def _settings(
    landmarker: Landmarker, model: str, min_face: float | None, given: Mapping[Path, Photo] | None
) -> dict[str, Any]:
    """All that a photo's result depends on."""
    settings: dict[str, Any] = {"model": digest(locate(model))}
    if given is None:
        detector = landmarker.detector_source
        return {**settings, "detector": detector and digest(locate(detector)), "min_face": min_face}
    checksum = hashlib.sha256()
    for photo in given.values():
        roll = None if photo.roll is None else photo.roll.tolist()
        checksum.update(repr((photo.path.name, photo.boxes[~photo.ignore].tolist(), roll)).encode())
    return {**settings, "boxes": checksum.hexdigest()[:16]}


def _summarise(counts: dict[str, int], output: Path | None, draw: Path | None) -> None:
    def some(key: str) -> str:
        return f"{counts[key]:,} {key if counts[key] != 1 else key[:-1]}"

    notes = {"faceless": "with no face", "failed": "failed", "earlier": "done by an earlier run"}
    details = ", ".join(f"{counts[key]:,} {note}" for key, note in notes.items() if counts[key])
    click.echo(f"{some('faces')} in {some('photos')}" + (f" ({details})" if details else ""))
    for label, path in (("Results", output), ("Pictures", draw)):
        if path:
            click.echo(printable(f"{label}: {path}"))
    if not output and not draw:
        click.echo("Nothing was saved: add --output faces.jsonl, or --draw FOLDER.")
