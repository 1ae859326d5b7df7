"""Find the photos in nested folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchface.errors import InputError
from torchface.io.images import SUFFIXES

MARKER = ".torchface-output"
"""A folder that holds this file holds pictures that a command wrote. A walk enters it only if it starts there."""


class Source(NamedTuple):
    path: Path
    """Absolute."""
    name: str
    """The path below the folder that all inputs share. No two photos have the same, so it names their outputs."""


class Photos:
    """The photos in these files and folders, each once, in the same order on every pass and in flat memory.

    A file that is named is taken whatever its suffix. A folder that cannot be listed comes as if it were a photo, so
    that reading it fails and is reported.
    """

    def __init__(self, inputs: Iterable[str | os.PathLike[str]]) -> None:
        paths = [Path(path) for path in inputs]
        paths = [path.resolve() if path.is_dir() else Path(os.path.realpath(path.parent), path.name) for path in paths]
        if not paths:
            raise InputError("name at least one photo or folder")
        self.inputs = list(dict.fromkeys(paths))
        self.folders = [path for path in self.inputs if path.is_dir()]
        self.files = [path for path in self.inputs if not path.is_dir()]
        self.root = Path(os.path.commonpath([*self.folders, *(path.parent for path in self.files)]))

    def __iter__(self) -> Iterator[Source]:
        start, named = len(str(self.root).rstrip(os.sep)) + 1, set(self.files)
        for path in self.files:
            yield Source(path, str(path)[start:])
        for path in _walk(self.folders, SUFFIXES):
            if not named or path not in named:
                yield Source(path, str(path)[start:])


def files_under(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """The files with one of these suffixes, at any depth, without hidden ones."""
    return _walk([folder.resolve()], suffixes)


def _walk(roots: Sequence[Path], suffixes: tuple[str, ...]) -> Iterator[Path]:
    seen = set(roots)
    folders, links = list(reversed(roots)), list[Path]()
    while folders or links:
        # Links wait until last, so that a folder that can be reached both ways goes by its own name.
        folder = (folders or links).pop()
        real = folder.resolve()
        if folder not in roots:
            if real in seen or any(root.is_relative_to(real) for root in roots if real != folder):
                continue
            if os.path.exists(folder / MARKER):  # noqa: PTH110 (Path.exists raises in a closed folder)
                continue
            seen.add(real)
        names, below = [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                        below.append(folder / entry.name)
                    elif entry.name.lower().endswith(suffixes):
                        names.append(entry.name)
        except OSError:
            yield folder
            continue
        yield from (folder / name for name in sorted(names))
        for path in sorted(below, reverse=True):
            (links if path.is_symlink() else folders).append(path)
