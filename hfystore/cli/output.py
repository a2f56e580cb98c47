"""Printing. Results go to standard output and all else to standard error."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from hfystore.records import Answer, Hit

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_EXCERPT = 400  # characters


def harmless(text: str) -> str:
    """A document's escape codes must not drive the terminal. Offsets stay."""
    return _CONTROLS.sub(" ", text)


def show(text: str = "", end: str = "\n") -> None:
    print(harmless(text), end=end, flush=True)


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, default=dataclasses.asdict))


def show_table(rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut or wrapped, so that other programs can read them."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def place(hit: Hit) -> str:
    """Where a hit is: its document, page or heading, and characters."""
    parts = [
        hit.id,
        f"page {hit.page}" if hit.page else None,
        hit.heading,
        f"characters {hit.start}-{hit.end}",
    ]
    return ", ".join(filter(None, parts))


def show_hit(rank: int, hit: Hit, marks: list[tuple[int, int]], full: bool) -> None:
    """On a terminal, the matched words stand out and a long passage is cut to where they are."""
    console = Console(highlight=False, soft_wrap=True)
    body = Text(harmless(hit.text).replace("\n", " "))
    for start, end in marks:
        body.stylize("bold yellow", start, end)
    if console.is_terminal and not full and len(body) > _EXCERPT:
        starts = [hit.text.rfind(" ", 0, max(0, start - 60)) + 1 for start, _ in marks] or [0]
        start = max(starts, key=lambda at: sum(at <= a < at + _EXCERPT for a, _ in marks))
        rest = "…" * (start + _EXCERPT < len(body))
        body = Text.assemble("…" * (start > 0), body[start : start + _EXCERPT], rest)
    console.print(
        Text.assemble((f"{rank}. {hit.score:.3f}  ", "bold"), (harmless(place(hit)), "cyan"))
    )
    console.print(body, end="\n\n")


def show_sources(answer: Answer) -> None:
    if hits := answer.citations or answer.closest:
        show("\nSources:" if answer.citations else "\nClosest passages:")
    for number, hit in enumerate(hits, 1):
        show(f"[{number}] {place(hit)}\n    {' '.join(hit.text.split())[:_EXCERPT]}")
