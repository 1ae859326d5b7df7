"""iBUG .pts: a file a face, with coordinates that count from 1."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from torchface.errors import InputError
from torchface.io.images import SUFFIXES
from torchface.io.labels.entries import Entry, Object, at, check_size, expect, lines, numbers, point_names, stated_size
from torchface.io.labels.jsonl import records

INDEX = "pts-index.jsonl"
"""Where `detect` lists the photos of the .pts files that it writes, which need not lie beside them."""
MAX_PTS_BYTES = 2**20


def read_pts(files: list[Path], index: Path | None, *, whole: bool) -> Iterator[Entry]:
    """With `whole`, photos of the index that have no .pts file come too, as photos with no face."""
    listed: dict[Path, Entry] = {}
    names: tuple[str, ...] = ()
    for where, record in records(index) if index else ():
        assert index
        with at(where):
            entry = Entry(
                where, str(index.parent / record["image"]), stated_size(record.get("width"), record.get("height"))
            )
            if "pts" in record:
                listed[index.parent / expect(record["pts"], str, '"pts"')] = entry
            if not names and (faces := expect(record.get("faces"), list, '"faces"')):
                names = point_names(expect(expect(faces[0], dict, "a face").get("points"), dict, '"points"'))
    if whole:
        yield from listed.values()

    images_in = cache(_images)
    first = index if names else None
    for file in files:
        points = _points(file)
        with at(file):
            if first is None:
                first, names = file, point_names(range(len(points)))
            if len(points) != len(names):
                raise InputError(f"{len(points)} points, but {first} has {len(names)}")
            known = listed.get(file.with_name(file.stem.rpartition(".")[0] or file.name))
            image = known.image if known else str(_beside(file, images_in(file.parent)))
        yield Entry(str(file), image, known.size if known else None, [Object(str(file), None, names, points)])


def _points(path: Path) -> np.ndarray:
    check_size(path, MAX_PTS_BYTES)
    stated, opened, points = None, False, []
    for row, line in enumerate(lines(path), 1):
        line = line.strip()
        if not opened:
            if match := re.match(r"n_points\s*:?\s*(\d{1,9})\b", line, re.IGNORECASE):
                stated = int(match[1])
            opened = line.endswith("{")
        elif line == "}":
            break
        elif line:
            points.append(numbers(line.split(), f"{path}, line {row}", 2, gaps=True))
    else:
        raise InputError(f"{path}: not a whole .pts file, which has its points between {{ and }}")
    if not points or stated not in (None, len(points)):
        raise InputError(f"{path}: n_points is {stated}, but {len(points)} points follow")
    array = np.stack(points)
    array[(array == -1).all(1)] = np.nan
    return array - 1


def _images(folder: Path) -> dict[str, list[Path]]:
    """The images of a folder, under their names with and without the suffix."""
    found: dict[str, list[Path]] = {}
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        if (path := folder / name).suffix.lower() in SUFFIXES:
            for key in (path.name, path.stem):
                found.setdefault(key, []).append(path)
    return found


def _beside(file: Path, images: dict[str, list[Path]]) -> Path:
    """The image of a.pts is a.jpg. So is that of a.jpg.2.pts and of a_2.pts, which hold further faces."""
    found = images.get(file.stem) or images.get(re.sub(r"[._]\d+$", "", file.stem))
    if not found:
        raise InputError(f"no image named {file.stem} beside it")
    if len(found) > 1:
        raise InputError(f"it could belong to {found[0].name} or to {found[1].name}; name it {found[0].name}.pts")
    return found[0]
