"""The XML that dlib's imglab writes."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from torchface.errors import InputError
from torchface.io.labels.entries import (
    MAX_DOCUMENT_BYTES,
    Entry,
    Object,
    at,
    check_size,
    numbers,
    point_names,
    stated_size,
)


def read_dlib(path: Path) -> Iterator[Entry]:
    check_size(path, MAX_DOCUMENT_BYTES)
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip(), forbid_entities=True)
    except DefusedXmlException:
        raise InputError(f"{path}: it declares XML entities, which are never expanded") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    if root.tag != "dataset":
        raise InputError(f"{path}: not dlib's XML, whose root is <dataset>, not <{root.tag:.40}>")

    names_of = cache(point_names)
    for row, image in enumerate(root.iterfind("images/image"), 1):
        with at(where := f"{path}, image {row}"):
            entry = Entry(where, image.get("file", ""), stated_size(image.get("width"), image.get("height")))
        for number, box in enumerate(image.iterfind("box"), 1):
            with at(where := f"{entry.where}, box {number}"):
                sides = [box.get(side) for side in ("left", "top", "width", "height")]
                xywh = numbers(sides, "left, top, width and height")
                parts = box.findall("part")
                names = names_of(tuple(_plain(part.get("name", "")) for part in parts))
                points = numbers([part.get(axis) for part in parts for axis in "xy"], "a part's x and y")
            tags = (label,) if (label := box.findtext("label", "").strip()) else ()
            corners = np.concatenate([xywh[:2], xywh[:2] + xywh[2:]])
            entry.objects.append(Object(where, corners, names, points, box.get("ignore") in ("1", "true"), tags))
        yield entry


def _plain(name: str) -> str:
    """imglab's "07" and "7" are the same part."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name
