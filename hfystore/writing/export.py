"""Documents as JSON Lines."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from hfystore.documents.readers.records import EXPORTED, to_record
from hfystore.documents.readers.source import Exported
from hfystore.errors import InputError
from hfystore.store import catalog
from hfystore.store.disk import writing_file
from hfystore.store.filters import Where
from hfystore.store.snapshot import Snapshot

Read = Callable[[Callable[[Snapshot], Any]], Any]


def export_documents(
    tables: dict[str | None, Read],
    file: IO[str] | str | os.PathLike[str],
    where: Where | None,
    overwrite: bool,
) -> int:
    """`tables` reads each collection. A file that is named appears whole or not at all."""
    lines = (line for name, read in tables.items() for line in _lines(name, read, where))
    if not isinstance(file, str | os.PathLike):
        return sum(file.write(line) > 0 for line in lines)
    if not (overwrite or _may_be_replaced(Path(file))):
        raise InputError(f"{file} exists and is no export: give overwrite=True to replace it")
    with writing_file(Path(file)) as opened:
        return sum(opened.write(line.encode()) > 0 for line in lines)


def _lines(collection: str | None, read: Read, where: Where | None) -> Iterator[str]:
    """ASCII only, so that no encoding is guessed."""
    for reader in catalog.in_turn(read(partial(catalog.list_ids, where=where))):
        for entry in read(reader):
            given = entry.given and json.loads(entry.given)
            yield (
                json.dumps(to_record(Exported(entry.document, entry.file, given, collection)))
                + "\n"
            )


def _may_be_replaced(file: Path) -> bool:
    if not (file.is_file() and file.stat().st_size):
        return True
    with suppress(OSError, ValueError, LookupError, TypeError), file.open("rb") as opened:
        return "source" in json.loads(opened.readline(1 << 28))[EXPORTED]
    return False
