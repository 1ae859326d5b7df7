"""A JSON Lines file that grows by a line a photo, and survives a kill at any moment."""

import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.labels.entries import MAX_LINE
from torchface.io.labels.jsonl import VERSION

Record = dict[str, Any]

FINISHED = {"exported": "finished"}
"""Follows a CSV or COCO file's arrival in its place. A line with the file's checksum under the same key precedes it."""

_START = b'{"version":'
_CHOICE = "choose another --output, or pass --overwrite to start again"


class Journal:
    """The lines of one set of `settings`. Processes after the first write hidden shards, which `tidy` takes in."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings

    def shard(self, rank: int) -> Path:
        return self.path.with_name(f".{self.path.name}.shard-{rank}") if rank else self.path

    def files(self) -> list[Path]:
        """The journal and its shards, as far as they exist."""
        start = f".{self.path.name}.shard-"
        with os.scandir(self.path.parent) as entries:
            shards = sorted(Path(entry) for entry in entries if entry.name.startswith(start))
        return [self.path, *shards] if self.path.exists() else shards

    def append(self, record: Record, rank: int = 0) -> None:
        """Add a whole line, or on a full disk nothing."""
        line = json.dumps({"version": VERSION, **record, "settings": self.settings}, separators=(",", ":"))
        data, path = f"{line}\n".encode(), self.shard(rank)
        with path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError as error:
                file.truncate(size)
                raise OSError(error.errno, error.strerror, str(path)) from error

    def __iter__(self) -> Iterator[Record]:
        return (record for _, record in self._lines(self.path) if record)

    def finished(self) -> bool:
        """Whether the last run finished, whatever its settings."""
        last = deque(_read(self.path), maxlen=1)
        return bool(last) and b'"exported":"finished"' in last[0][:40] and self.files() == [self.path]

    def tidy(self) -> int:
        """Take in the shards, drop a line that a kill cut short, keep each photo's last line, and count the photos."""
        files, last, count, clean = self.files(), {}, 0, True
        for file in files:
            for line, record in self._lines(file):
                count += 1
                clean = clean and line.endswith(b"\n")
                if record:
                    last[record.get("image", count)] = count
        if not clean or len(last) < count or files not in ([], [self.path]):
            keep = set(last.values())
            with atomic_path(self.path) as partial, partial.open("wb") as merged:
                for number, line in enumerate((line for file in files for line in _read(file)), 1):
                    if number in keep:
                        merged.write(line.rstrip(b"\r\n") + b"\n")
        for file in files:
            if file != self.path:
                file.unlink()
        return sum(isinstance(key, str) for key in last)

    def _lines(self, path: Path) -> Iterator[tuple[bytes, Record | None]]:
        for row, line in enumerate(_read(path), 1):
            record = None
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
            text = line.strip(b"\0 \t\r\n")  # A power cut can leave zeros.
            cut_short = not line.endswith(b"\n") and len(line) < MAX_LINE and _START.startswith(text[: len(_START)])
            if record is None and (not text or cut_short):
                yield line, None
                continue
            if not _is_record(record):
                raise InputError(f"{path}, line {row}: not a result of torchface detect; mend it, {_CHOICE}")
            assert record is not None
            if record["version"] != VERSION:
                raise InputError(f"{path}: format version {record['version']!r:.20}, not {VERSION}; {_CHOICE}")
            if record["settings"] != self.settings:
                keys = sorted({*self.settings, *record["settings"]})
                changed = ", ".join(key for key in keys if record["settings"].get(key) != self.settings.get(key))
                raise InputError(f"{path}: holds results from other settings ({changed}); {_CHOICE}")
            yield line, record


def _read(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from iter(lambda: file.readline(MAX_LINE), b"")


def _is_record(record: Any) -> bool:
    if not (isinstance(record, dict) and "version" in record and isinstance(record.get("settings"), dict)):
        return False
    if "image" not in record:
        return isinstance(record.get("exported"), str)
    return isinstance(record["image"], str) and isinstance(record.get("faces"), list)
