"""Check the entries of a label file against each other and against the images, and make tensors of them."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from torchface.errors import InputError
from torchface.io.images import image_size
from torchface.io.labels.entries import MAX_OBJECTS, MAX_POINTS, Entry, Object, at, final_names
from torchface.io.labels.types import Labels, Photo

MAX_TOTAL_POINTS = 250_000_000


def assemble(source: Path, entries: Iterable[Entry], folder: Path, *, need_images: bool) -> Labels:
    """Without `need_images`, a photo that cannot be opened is left for the caller to report."""
    photos: dict[Path, list[Object]] = {}
    sizes: dict[Path, tuple[int, int] | None] = {}
    layouts: dict[tuple[str, ...], None] = {}
    for entry in entries:
        with at(entry.where):
            path = _locate(entry.image, folder)
            if path not in photos:
                photos[path], sizes[path] = [], _size(path, need_images)
            _check_size(path, entry.size, sizes[path])
            photos[path] += entry.objects
            if len(photos[path]) > MAX_OBJECTS:
                raise InputError(f"over the limit of {MAX_OBJECTS:,} objects in one photo")
        for item in entry.objects:
            layouts.setdefault(item.names)
            with at(item.where):
                _complete(item, sizes[path])
    if not photos:
        raise InputError(f"{source}: no labelled photos in it")

    fullest_first = sorted(layouts, key=len, reverse=True)
    names = final_names(list(dict.fromkeys(name for layout in fullest_first for name in layout)))
    count = sum(map(len, photos.values()))
    if len(names) > MAX_POINTS or count * len(names) > MAX_TOTAL_POINTS:
        raise InputError(
            f"{source}: {count:,} objects of {len(names):,} points is over the limit of "
            f"{MAX_POINTS:,} points each, or of {MAX_TOTAL_POINTS:,} in all"
        )
    order = {name: k for k, name in enumerate(names)}
    columns = {layout: np.array([order[name] for name in layout], dtype=int) for layout in layouts}
    result = [_photo(path, objects, columns, len(names)) for path, objects in photos.items()]
    if count and all(_within_unit_square(photo) for photo in result):
        raise InputError(f"{source}: every coordinate is in 0..1; they must be in pixels")
    return Labels(source, tuple(names.values()), result)


def _locate(name: str, folder: Path) -> Path:
    if not name.strip() or "\0" in name:
        raise InputError("the image's name is missing")
    portable = name.strip().replace("\\", "/")
    for path in (folder / name, folder / portable, folder / "images" / portable):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return Path(os.path.realpath(path.parent), path.name)
    return folder / name


def _size(path: Path, needed: bool) -> tuple[int, int] | None:
    try:
        return image_size(path)
    except InputError as error:
        if not needed:
            return None
        if any("\udc80" <= letter <= "\udcff" for letter in str(path)):
            raise InputError(f"{error}; the name is not UTF-8, so save the labels as UTF-8") from None
        raise


def _check_size(path: Path, stated: tuple[float, ...] | None, size: tuple[int, int] | None) -> None:
    if stated is None or size is None or stated == size:
        return
    cause = "the photo was resized after it was labelled, or is another one"
    if stated[::-1] == size:
        cause = "coordinates must refer to the upright image, after its EXIF rotation"
    raise InputError(f"{path} is {size[0]}×{size[1]}, but its stated size is {stated[0]:g}×{stated[1]:g}: {cause}")


def _complete(item: Object, size: tuple[int, int] | None) -> None:
    """Check one object, and give it a box if it has none."""
    item.points = points = item.points.reshape(-1, 2)
    points[(points == -1).all(1)] = np.nan
    missing = np.isnan(points)
    if (half := missing[:, 0] != missing[:, 1]).any():
        raise InputError(f"the point {item.names[half.argmax()]} has only one of x and y")
    seen = points[~missing[:, 0]]
    if item.box is None:
        if not len(seen) or (seen == seen[0]).all():
            raise InputError("an object needs a box, or two different points")
        low, high = seen.min(0), seen.max(0)
        flat = (low == high) * np.float32(0.5)
        item.box = np.concatenate([low - flat, high + flat])
    x1, y1, x2, y2 = item.box.tolist()
    box = f"the box ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})"
    if x2 < x1 or y2 < y1:
        raise InputError(f"{box} is inverted")
    if item.ignore:
        return
    if x2 == x1 or y2 == y1:
        raise InputError(f"{box} is empty")
    if size and (x2 < -0.5 or y2 < -0.5 or x1 > size[0] or y1 > size[1]):
        raise InputError(f"{box} lies outside the {size[0]}×{size[1]} image")


def _photo(path: Path, objects: list[Object], columns: dict[tuple[str, ...], np.ndarray], count: int) -> Photo:
    points = np.full((len(objects), count, 2), np.nan, dtype=np.float32)
    for row, item in zip(points, objects, strict=True):
        row[columns[item.names]] = item.points
    roll = [item.roll for item in objects]
    return Photo(
        path,
        boxes=torch.from_numpy(np.array([item.box for item in objects], dtype=np.float32).reshape(-1, 4)),
        points=torch.from_numpy(points),
        ignore=torch.tensor([item.ignore for item in objects], dtype=torch.bool),
        tags=tuple(item.tags for item in objects),
        roll=torch.tensor(roll, dtype=torch.float32) if roll and None not in roll else None,
    )


def _within_unit_square(photo: Photo) -> bool:
    """Whether the boxes or the points look like fractions of the image's size."""
    points = photo.points[photo.points.isfinite()]
    return bool((photo.boxes.abs() <= 1.5).all() or (len(points) and (points.abs() <= 1.5).all()))
