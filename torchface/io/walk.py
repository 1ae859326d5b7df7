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
    seen, above = set(roots), {parent for root in roots for parent in root.parents}
    folders, links = list(reversed(roots)), list[Path]()

    def is_new(folder: Path) -> bool:
        if (real := folder.resolve()) in seen or os.path.exists(folder / MARKER):  # noqa: PTH110 (it never raises)
            return False
        seen.add(real)
        return True

    while folders or links:
        # Links wait until last, so that a folder that can be reached both ways goes by its own name.
        if folders:
            folder = folders.pop()
        elif (folder := links.pop()).resolve() in above or not is_new(folder):
            continue
        names, below, linked = [], [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        below.append(folder / entry.name)
                    elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 (it never raises)
                        linked.append(folder / entry.name)
                    elif entry.name.lower().endswith(suffixes):
                        names.append(entry.name)
        except OSError:
            yield folder
            continue
        yield from (folder / name for name in sorted(names))
        folders += filter(is_new, sorted(below, reverse=True))
        links += sorted(linked, reverse=True)
