"""The output of one `detect` run: what is done already, what is added, and the finished file."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.images import SUFFIXES
from torchface.io.labels.pts import INDEX
from torchface.io.outputs import output_path
from torchface.io.results.formats import pts_text, write_coco, write_csv
from torchface.io.results.journal import FINISHED, Journal, Record
from torchface.io.walk import Source, files_under

FORMATS = ("jsonl", "csv", "coco", "pts")
_EXPORTS = {"csv": write_csv, "coco": write_coco}


class Archive:
    """The results at `output`, for the photos under `root`.

    One process enters `writing`. Inside it every process calls `resume`, and then `add` for each photo that it does.
    The first calls `finish` when all have.
    """

    def __init__(self, output: Path, kind: str, settings: dict[str, Any], root: Path, rank: int = 0) -> None:
        self.output, self.kind, self.rank = Path(os.path.realpath(output)), kind, rank
        self.folder = self.output if kind == "pts" else self.output.parent
        if output.exists() and not (output.is_dir() if kind == "pts" else output.is_file()):
            raise InputError(f"{output}: must be a {'folder' if kind == 'pts' else 'plain file'} for {kind} results")
        # Names are relative, so that photos and results can move together, unless the two have nothing in common.
        related = root.parts[:2] == self.folder.parts[:2]
        self.root = Path(os.path.relpath(root, self.folder)) if related else root
        name = INDEX if kind == "pts" else self.output.name + (".progress" if kind in _EXPORTS else "")
        if kind == "pts":  # Under another root, other photos would get the same names.
            settings = {**settings, "input folder": self.root.as_posix()}
        self.journal = Journal(self.folder / name, settings)
        self._known: dict[str, tuple[Any, int]] = {}
        self._repeated = False

    @contextmanager
    def writing(self, overwrite: bool) -> Iterator[None]:
        """Keep other runs out, and mend what a killed run left. Only `overwrite` discards anything."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / f".{self.journal.path.name}.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.output}: another run is writing it") from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.output)) from error
        try:
            self._prepare(overwrite)
            yield
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def resume(self) -> None:
        """Learn what earlier runs did."""
        if not self.journal.path.exists():
            raise InputError(f"{self.output}: every process must see the same output folder")
        for record in self._photos():
            self._known[record["image"]] = (record.get("bytes"), len(record["faces"]))

    def done(self, source: Source) -> int | None:
        """The number of faces on record for this photo, unless it is new, failed, or has changed in size since."""
        size, faces = self._known.get(self._name(source), (None, 0)) if self._known else (None, 0)
        return faces if size is not None and size == _file_size(source) else None

    def add(self, source: Source, width: int, height: int, faces: list[Record]) -> None:
        record: Record = {"width": width, "height": height, "bytes": _file_size(source), "faces": faces}
        if self.kind == "pts":
            record["pts"] = output_path(self.output, source, "").relative_to(self.output).as_posix()
            for number in count(1):
                path = output_path(self.output, source, f".{number}.pts")
                if number <= len(faces):
                    with atomic_path(path) as partial:
                        partial.write_text(pts_text(faces[number - 1]))
                elif path.exists():  # Of a photo that has changed.
                    path.unlink()
                else:
                    break
        self._append(source, record)

    def add_error(self, source: Source, error: str) -> None:
        """Put a failure on record, unless that would replace a result."""
        if self._known.get(self._name(source), (None, 0))[0] is None:
            self._append(source, {"error": error.removeprefix(f"{source.path}: "), "faces": []})

    def finish(self, names: Sequence[str], shared: int = 0) -> None:
        """`shared` is the number of photos, if several processes did them."""
        if (shared or self._repeated) and self.journal.tidy() < shared:
            raise InputError(f"{self.output}: results are missing; every process must see the same output folder")
        if write := _EXPORTS.get(self.kind):
            with atomic_path(self.output) as partial:
                with partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                    write(file, self._photos, names)
                self._check_unedited()
                self.journal.append({"exported": digest(partial)})
            self.journal.append(FINISHED)

    def _prepare(self, overwrite: bool) -> None:
        if self.kind in _EXPORTS and not self.output.exists():  # Deleting a finished output is a way to start again.
            overwrite = overwrite or self.journal.finished()
        if self.kind == "pts" and (overwrite or not self.journal.files()):
            for path in files_under(self.output, (".pts",)):
                if re.sub(r"\.\d+\.pts$", "", path.name).lower().endswith(SUFFIXES):
                    if not overwrite:
                        raise InputError(f"{path}: exists already; choose another --output, or pass --overwrite")
                    path.unlink()
        if overwrite:
            for path in [*reversed(self.journal.files()), *([self.output] if self.kind in _EXPORTS else [])]:
                path.unlink(missing_ok=True)
        self.journal.tidy()
        if self.kind in _EXPORTS:
            self._check_unedited()
        if not self.journal.path.exists():
            self.journal.path.touch()

    def _check_unedited(self) -> None:
        if self.output.exists() and digest(self.output) not in (record.get("exported") for record in self.journal):
            raise InputError(
                f"{self.output}: exists, and was edited or is not from this command; "
                "choose another --output, or pass --overwrite to replace it"
            )

    def _photos(self) -> Iterator[Record]:
        return (record for record in self.journal if "image" in record)

    def _name(self, source: Source) -> str:
        if self.root.is_absolute():
            return source.path.as_posix()
        return os.path.relpath(source.path, self.folder).replace(os.sep, "/")

    def _append(self, source: Source, record: Record) -> None:
        name = self._name(source)
        self._repeated = self._repeated or name in self._known
        self.journal.append({"image": name, **record}, self.rank)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _file_size(source: Source) -> int | None:
    try:
        return source.path.stat().st_size
    except OSError:
        return None
