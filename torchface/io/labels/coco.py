"""COCO keypoints, and COCO boxes alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchface.errors import InputError
from torchface.io.labels.entries import (
    MAX_DOCUMENT_BYTES,
    Entry,
    Object,
    at,
    check_size,
    expect,
    numbers,
    parse_json,
    point_names,
    stated_size,
)


def read_coco(path: Path) -> Iterator[Entry]:
    check_size(path, MAX_DOCUMENT_BYTES)
    with at(path):
        document = expect(parse_json(path.read_bytes()), dict, "a COCO file")
        images = expect(document.get("images"), list, 'COCO\'s "images"')
        annotations = expect(document.get("annotations"), list, 'COCO\'s "annotations"')
        annotations = [expect(item, dict, f"annotation {row}") for row, item in enumerate(annotations, 1)]
        names, others = _category(expect(document.get("categories", []), list, '"categories"'), annotations)

    entries: dict[str, Entry] = {}
    for row, image in enumerate(images, 1):
        with at(where := f"{path}, image {row}"):
            key = str(expect(image, dict, "an image").get("id"))
            if key in entries:
                raise InputError(f"a second image with the id {key}")
            name = expect(image.get("file_name"), str, '"file_name"')
            entries[key] = Entry(where, name, stated_size(image.get("width"), image.get("height")))

    for row, annotation in enumerate(annotations, 1):
        if str(annotation.get("category_id")) in others:
            continue
        with at(where := f"{path}, annotation {row}"):
            if (key := str(annotation.get("image_id"))) not in entries:
                raise InputError(f"no image has the id {key:.40}")
            if keypoints := expect(annotation.get("keypoints") or [], list, '"keypoints"'):
                names = names or point_names(range(len(keypoints) // 3))
            entries[key].objects.append(_object(where, annotation, keypoints, names))
    return iter(entries.values())


def _category(categories: list[Any], annotations: list[dict[str, Any]]) -> tuple[tuple[str, ...], set[str]]:
    """The names of the points, and the ids of the categories to leave out: those without points, if one has them."""
    used = {str(annotation.get("category_id")) for annotation in annotations}
    kinds = {str(expect(item, dict, "a category").get("id")): item for item in categories}
    kinds = {key: item for key, item in kinds.items() if key in used} or kinds
    layouts = {
        key: point_names(expect(item.get("keypoints") or [], list, '"keypoints"')) for key, item in kinds.items()
    }
    named = set(layouts.values()) - {()}
    if len(named) > 1 or (not named and len(used & set(kinds)) > 1):
        listed = ", ".join(str(item.get("name")) for item in kinds.values())
        raise InputError(f"it labels several kinds of object ({listed:.200}); keep one")
    return (named.pop(), {key for key, layout in layouts.items() if not layout}) if named else ((), set())


def _object(where: str, annotation: dict[str, Any], keypoints: list[Any], names: tuple[str, ...]) -> Object:
    points = np.empty((0, 2), dtype=np.float32)
    if keypoints:
        triples = numbers(keypoints, f'"keypoints" for {len(names)} points', 3 * len(names), gaps=True).reshape(-1, 3)
        points = np.where(triples[:, 2:] > 0, triples[:, :2], np.float32("nan"))
    box = None
    if annotation.get("bbox") and (xywh := numbers(annotation["bbox"], '"bbox"', 4)).any():
        box = np.concatenate([xywh[:2], xywh[:2] + xywh[2:]])
    tags = annotation.get("attributes") or []
    if isinstance(tags, dict):  # CVAT's form
        tags = [name if value is True else f"{name}={value}" for name, value in tags.items() if value is not False]
    tags = tuple(map(str, tags if isinstance(tags, list) else [tags]))
    ignore = any(annotation.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
    roll = float(numbers([annotation["roll"]], '"roll"')[0]) if "roll" in annotation else None
    return Object(where, box, names if keypoints else (), points, ignore, tags, roll)
