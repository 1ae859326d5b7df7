"""Name outputs so that they replace neither an input, nor another picture of the user's, nor each other."""

import hashlib
import os
from pathlib import Path

from torchface.errors import InputError
from torchface.io.images import SUFFIXES
from torchface.io.walk import MARKER, Photos, Source, files_under

_LONGEST_NAME = 230


def claim_folder(folder: Path, photos: Photos) -> None:
    """Make `folder` ready for pictures, and mark it so that no walk reads them back. Call it before the walk."""
    if folder.suffix.lower() in SUFFIXES or folder.is_file():
        raise InputError(f"{folder}: pictures go into a folder, so name a folder")
    real = folder.resolve()
    if any(Path(os.path.realpath(path)).is_relative_to(real) for path in photos.inputs):
        raise InputError(f"{folder}: it holds the input, which must not be overwritten; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    # The marker is looked for last, because another process of the same run may be starting to write here.
    if next(files_under(folder, SUFFIXES), None) and not (folder / MARKER).exists():
        raise InputError(f"{folder}: it holds pictures that torchface did not write; name a new or empty folder")
    (folder / MARKER).touch()


def output_path(folder: Path, source: Source, ending: str) -> Path:
    """A photo's place under `folder`, with `ending` after its whole name: `trip/a.jpg` gives `trip/a.jpg.1.png`."""
    path = folder / source.name
    if len(name := os.fsencode(path.name)) > _LONGEST_NAME:
        path = path.with_name(f"{path.name[:40]}-{hashlib.sha256(name).hexdigest()[:16]}")
    return path.with_name(path.name + ending)


def picture_path(folder: Path, source: Source) -> Path:
    """Where the one picture of a photo goes: under the photo's own name, with `.jpg` added unless JPEG or PNG."""
    if source.name.lower().endswith((".jpg", ".jpeg", ".png")):
        return folder / source.name
    ending = ".jpg"
    while os.path.lexists(f"{source.path}{ending}"):  # That neighbour's picture has the name.
        ending += ".jpg"
    return output_path(folder, source, ending)
