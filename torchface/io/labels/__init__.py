"""Read labelled sets: COCO, iBUG .pts, dlib XML, CSV and the JSON Lines of `torchface detect`."""

import os
from pathlib import Path

from torchface.errors import InputError
from torchface.io.labels.assemble import assemble
from torchface.io.labels.coco import read_coco
from torchface.io.labels.dlib import read_dlib
from torchface.io.labels.jsonl import read_jsonl
from torchface.io.labels.pts import INDEX, read_pts
from torchface.io.labels.table import read_csv
from torchface.io.labels.types import Labels, Photo, box_arguments
from torchface.io.walk import files_under

__all__ = ["Labels", "Photo", "box_arguments", "read_boxes", "read_labels"]

_READERS = {".json": read_coco, ".jsonl": read_jsonl, ".xml": read_dlib, ".csv": read_csv, ".tsv": read_csv}


def read_labels(path: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None) -> Labels:
    """Read and check a label file or a labelled folder.

    A photo's name is relative to the folder `images`: by default the label file's own, or the `images` folder in it.
    """
    return _read(Path(path), images, need_images=True)


def read_boxes(path: str | os.PathLike[str]) -> dict[Path, Photo]:
    """The photos of a label file under their resolved paths, for a command's `--boxes`. They need not be readable."""
    return {Path(os.path.realpath(photo.path)): photo for photo in _read(Path(path), None, need_images=False).photos}


def _read(path: Path, images: str | os.PathLike[str] | None, *, need_images: bool) -> Labels:
    try:
        folder = path.resolve(strict=True) if path.is_dir() else path.parent.resolve(strict=True)
        source, files = _contents(folder) if path.is_dir() else (path, [folder / path.name])
        if not source.is_dir() and not source.is_file():
            raise InputError(f"{source}: no such file or folder")
        if source.is_dir() or source.suffix.lower() == ".pts":
            index = next((above / INDEX for above in (folder, *folder.parents) if (above / INDEX).is_file()), None)
            entries = read_pts(files, index, whole=source.is_dir() and index == folder / INDEX)
        elif reader := _READERS.get(source.suffix.lower()):
            entries = reader(source)
        else:
            raise InputError(f"{source}: a label file's name ends in {', '.join(_READERS)} or .pts")
        return assemble(source, entries, Path(images).resolve() if images else folder, need_images=need_images)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


def _contents(folder: Path) -> tuple[Path, list[Path]]:
    """A folder's labels: the file named `labels`, else its .pts files, else its only label file."""
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in _READERS and path.name[0] != ".")
    named = [path for path in files if path.stem.lower() == "labels"]
    if not named and (points := list(files_under(folder, (".pts",)))):
        return folder, points
    if len(files := named or files) > 1:
        raise InputError(f"{folder}: several label files ({', '.join(path.name for path in files):.200}); name one")
    if not files:
        raise InputError(f"{folder}: no labels in it ({', '.join(_READERS)} or .pts)")
    return files[0], []
