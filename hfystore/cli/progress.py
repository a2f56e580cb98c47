"""The progress bar of an ingest."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from hfystore.writing.writer import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    columns = (
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.description}"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, began = bar.add_task("reading", total=None), time.monotonic()

        def report(now: "Progress") -> None:
            rate = now.tokens / max(time.monotonic() - began, 1e-3)
            label = f"{now.tokens:,} tokens, {rate:,.0f} tokens/s,"
            bar.update(
                task, completed=now.done_bytes + 0.5, total=now.total_bytes, description=label
            )

        yield report
