"""The JSON Lines file that lists what a command wrote for each photo."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from torchface.cli import printable
from torchface.cli.faces import Failed, report
from torchface.errors import InputError
from torchface.io.atomic import atomic_path


def write_index(
    path: Path, results: Iterable[Any], write: Callable[..., Sequence[object]], noun: str, inputs: Sequence[Path]
) -> None:
    """Record `write(*result)` for each result, which starts with its source. Exit with 1 at the end if any failed."""
    read = failed = written = 0
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as index:
        for result in tqdm(results, unit="photo", leave=False, disable=None):
            line: dict[str, object] = {"image": str(result[0].path)}
            try:
                if isinstance(result, Failed):
                    raise InputError(result.error)
                line["faces"] = records = write(*result)
                read, written = read + 1, written + len(records)
            except InputError as error:
                report(Failed(result[0], str(error)))
                line["error"], failed = str(error), failed + 1
            index.write(json.dumps(line) + "\n")
        if not read + failed:
            raise InputError(f"no photos in {', '.join(map(str, inputs))}")
    summary = f"Photos: {read:,}. {noun}: {written:,}, in {path.parent}."
    click.echo(printable(summary + f" Failed: {failed:,}." * bool(failed)))
    if failed:
        raise click.exceptions.Exit(1)
