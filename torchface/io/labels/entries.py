"""What each format's reader hands over, and the small conversions that they share."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from torchface.errors import InputError
from torchface.points import ALL_70

MAX_BYTES = 2**32
"""Of a file that is read a line at a time."""
MAX_DOCUMENT_BYTES = 2**30
"""Of a JSON or XML file, which is parsed whole."""
MAX_LINE = 2**26
MAX_OBJECTS = 10_000
"""In one photo."""
MAX_POINTS = 2_000
"""Of one object."""
MAX_COORDINATE = 1e6


@dataclass(slots=True)
class Object:
    """One labelled object. `where` is its file and row, for messages."""

    where: str
    box: np.ndarray | None
    names: tuple[str, ...]
    points: np.ndarray
    """x, y for each of `names`, flat; NaN where not labelled."""
    ignore: bool = False
    tags: tuple[str, ...] = ()
    roll: float | None = None


@dataclass(slots=True)
class Entry:
    """An image as the file names it. Several entries may name the same one."""

    where: str
    image: str
    size: tuple[float, ...] | None = None
    objects: list[Object] = field(default_factory=list)


@contextmanager
def at(where: object) -> Iterator[None]:
    """Put the file and the row in front of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path}: {path.stat().st_size:,} bytes is over the limit of {limit:,} for this format")


def lines(path: Path) -> Iterator[str]:
    """A text file's lines. Bytes that are not UTF-8 pass through, as they do in file names."""
    check_size(path, MAX_BYTES)
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for row, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if "\0" in line:
                raise InputError(f"{path}, line {row}: not UTF-8 text; save the file as UTF-8")
            if len(line) == MAX_LINE:
                raise InputError(f"{path}, line {row}: over the limit of {MAX_LINE:,} characters in a line")
            yield line


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None


def expect[T](value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "a list", "str": "text"}[kind.__name__]
        raise InputError(f"{what} is missing" if value is None else f"{what} must be {wanted}, not {value!r:.40}")
    return value


def numbers(values: Any, what: str, count: int | None = None, *, gaps: bool = False) -> np.ndarray:
    """A list of numbers, or of numbers as text, as float32. With `gaps`, None and NaN stand for a missing one."""
    if len(expect(values, list, what)) != count and count is not None:
        raise InputError(f"{what} must have {count} numbers, not {len(values)}")
    result = []
    for value in values:
        try:
            number = np.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{what}: {value!r:.40} is not a number") from None
        if isinstance(value, bool) or (number != number and not gaps):
            raise InputError(f"{what}: a number is missing" if value is None else f"{what}: {value!r} is not a number")
        if abs(number) > MAX_COORDINATE:
            raise InputError(f"{what}: {value!r:.40} is outside any image")
        result.append(number)
    return np.array(result, dtype=np.float32)


def stated_size(width: Any, height: Any) -> tuple[float, ...] | None:
    """Tools that do not know the size leave it out, or write 0."""
    size = numbers([width, height], "width and height", gaps=True)
    return tuple(size.tolist()) if (size > 0).all() else None


def point_names(names: Iterable[Any]) -> tuple[str, ...]:
    """Names in the one spelling that every format reads as: lower case, with `_` for spaces."""
    result = tuple("_".join(str(name).lower().split()) for name in names)
    if len(result) > MAX_POINTS:
        raise InputError(f"{len(result):,} points is over the limit of {MAX_POINTS:,}")
    seen = set()
    for name in result:
        if not name or not name.isprintable():
            raise InputError(f"the point name {name!r:.40} is empty or not UTF-8 text")
        if name in seen:
            raise InputError(f"two points are named {name}")
        seen.add(name)
    return result


def final_names(names: Sequence[str]) -> dict[str, str]:
    """The set's points in order, from their names in the file. Points numbered in a run of 68 or 70 are iBUG's."""
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return {name: name for name in names}
    names = sorted(names, key=int)
    ibug = len(names) in (68, 70) and [int(name) - int(names[0]) for name in names] == list(range(len(names)))
    return dict(zip(names, ALL_70 if ibug else names, strict=False))
