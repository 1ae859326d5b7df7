"""The JSON Lines that `torchface detect` writes: a line a photo."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from torchface.errors import InputError
from torchface.io.labels.entries import Entry, Object, at, expect, lines, numbers, parse_json, point_names, stated_size

VERSION = 1


def records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and content. Photos that `detect` could not read are left out."""
    for row, line in enumerate(lines(path), 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        with at(where := f"{path}, line {row}"):
            record = expect(parse_json(line), dict, "a line")
            if record.get("version", VERSION) not in (VERSION, str(VERSION)):
                raise InputError(f"format version {record['version']!r:.20}; this torchface reads version {VERSION}")
            expect(record.get("image"), str, '"image"')
        if not record.get("error"):
            yield where, record


def read_jsonl(path: Path) -> Iterator[Entry]:
    names_of = cache(point_names)
    for line, record in records(path):
        with at(line):
            entry = Entry(line, record["image"], stated_size(record.get("width"), record.get("height")))
            faces = expect(record.get("faces"), list, '"faces"')
        for number, face in enumerate(faces, 1):
            with at(where := f"{line}, face {number}"):
                named = expect(expect(face, dict, "a face").get("points") or {}, dict, '"points"')
                flat = []
                for name, point in named.items():
                    if point is not None and not (isinstance(point, list) and len(point) == 2):
                        raise InputError(f"the point {name:.40} must be [x, y] or null, not {point!r:.40}")
                    flat += point or [None, None]
                box = None if face.get("box") is None else numbers(face["box"], '"box"', 4)
                roll = None if face.get("roll") is None else float(numbers([face["roll"]], '"roll"')[0])
                points = numbers(flat, '"points"', gaps=True)
                entry.objects.append(Object(where, box, names_of(tuple(named)), points, roll=roll))
        yield entry
