"""Markdown tables, their places in a page of docs/, and the targets that their figures are held to."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchface.io.atomic import atomic_path

DOCS = Path(__file__).parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: object, style: str = ".2f", unit: str = "") -> str:
    """A number or a one-element tensor as a cell's text. NaN, for what could not be measured, is a dash."""
    number = float(value)  # type: ignore[arg-type]
    return "–" if math.isnan(number) else f"{number:{style}}{unit}"


def check(name: str, value: object, *, at_most: float | None = None, at_least: float | None = None) -> None:
    """Print whether a figure meets its target."""
    number = float(value)  # type: ignore[arg-type]
    met = (at_most is None or number <= at_most) and (at_least is None or number >= at_least)
    target = f"<= {at_most:g}" if at_most is not None else f">= {at_least:g}"
    print(f"{'met   ' if met else 'MISSED'} {name}: {number:.4g} (target {target})")


def rewrite(page: Path, section: str, text: str) -> None:
    """Put `text` between the lines `<!-- section -->` and `<!-- /section -->` of `page`."""
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    old = page.read_text(encoding="utf-8")
    new, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{text}\n{end}", old, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{page} must have the lines {start} and {end} once.")
    with atomic_path(page) as partial:
        partial.write_text(new, encoding="utf-8")
