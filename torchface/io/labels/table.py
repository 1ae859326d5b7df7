"""CSV, as programs and spreadsheets save it: a row a face."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from torchface.errors import InputError
from torchface.io.labels.entries import Entry, Object, at, lines, numbers, point_names, stated_size

BOX = ("x1", "y1", "x2", "y2")
_OPTIONAL = ("image_width", "image_height", "roll")
_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TITLE_LINES = 100


def read_csv(path: Path) -> Iterator[Entry]:
    text = lines(path)
    head = list(islice(text, _TITLE_LINES))
    start, separator = _find_header(path, head)
    rows = csv.reader(chain(head[start:], text), delimiter=separator, skipinitialspace=True)
    try:
        header = next(rows)
        with at(f"{path}, line {start + 1}"):
            table = _Table(header, separator)
        for row in rows:
            if row != header and any(cell.strip() for cell in row):
                with at(where := f"{path}, line {start + rows.line_num}"):
                    entry = table.entry(where, row)
                if entry:
                    yield entry
    except csv.Error as error:
        raise InputError(f"{path}, line {start + rows.line_num}: not valid CSV: {error}") from None


def _key(cell: str) -> str:
    return "_".join(cell.lstrip("\ufeff'").lower().split())


def _find_header(path: Path, head: list[str]) -> tuple[int, str]:
    for start, line in enumerate(head):
        for separator in ",;\t|":
            keys = [_key(cell.strip().strip('"')) for cell in line.split(separator)]
            if "image" in keys and any(key in BOX or key.endswith(("_x", "_y")) for key in keys):
                return start, separator
    raise InputError(f"{path}: no header with the column image, and x1,y1,x2,y2 or <name>_x,<name>_y")


class _Table:
    """The meaning of each column, and the decimal mark that the rows have used so far."""

    def __init__(self, header: list[str], separator: str) -> None:
        keys = [_key(cell) for cell in header]
        self.names = point_names(dict.fromkeys(key[:-2] for key in keys if key.endswith(("_x", "_y"))))
        self.axes = [f"{name}_{axis}" for name in self.names for axis in "xy"]
        needed = ["image", *self.axes, *(BOX if set(BOX) & set(keys) else ())]
        known = {*needed, *_OPTIONAL, "error"}
        self.columns: dict[str, int] = {}
        for column, key in enumerate(keys):
            if key in known and self.columns.setdefault(key, column) != column:
                raise InputError(f"two columns are named {key}")
        if absent := [key for key in needed if key not in self.columns]:
            raise InputError(f"the column {absent[0]} is missing")
        self.width = max(column for column, key in enumerate(keys) if key) + 1
        self.least = max(self.columns[key] for key in needed) + 1
        self.separator = separator
        self.mark = ""

    def entry(self, where: str, row: list[str]) -> Entry | None:
        cells = {key: row[column] for key, column in self.columns.items() if column < len(row)}
        if cells.get("error", "").strip().lower() not in _BLANK:
            return None
        box, points, (width, height, roll) = (
            [self._number(key, cells.get(key, "")) for key in keys] for keys in (BOX, self.axes, _OPTIONAL)
        )
        entry = Entry(where, cells.get("image", ""), stated_size(width, height))
        has_box = box != [None] * 4
        if not has_box and all(value is None for value in points):
            return entry
        if len(row) < self.least or any(cell.strip() for cell in row[self.width :]):
            raise InputError(f"the row has {len(row)} cells, but the header has {self.width}")
        corners = numbers(box, "x1, y1, x2, y2") if has_box else None
        flat = numbers(points, "the points", gaps=True)
        entry.objects.append(Object(where, corners, self.names, flat, roll=roll))
        return entry

    def _number(self, key: str, cell: str) -> float | None:
        if (text := cell.strip().lower().replace("−", "-")) in _BLANK:
            return None
        mark = "," if "," in text else "." if "." in text else self.mark
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = np.nan
        if not np.isfinite(number):
            raise InputError(f"{key}: {cell!r:.40} is not a number")
        if mark != self.mark:
            thousands = self.separator != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
            if self.mark or thousands:
                raise InputError(f"{key}: {cell!r:.40} is ambiguous; use one decimal mark and no thousands separator")
            self.mark = mark
        return number
