"""Reading one file of an ingest. It needs nothing but its job, so any machine can do it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from hfystore.documents import readers
from hfystore.documents.checks import digest
from hfystore.documents.readers.source import UNNAMED, Item
from hfystore.errors import ReadError
from hfystore.records import Failure, File


@dataclass(frozen=True)
class Job:
    file: Path | File
    label: str
    size: int
    id_prefix: str
    metadata: dict[str, Any] | None
    stamp: str | None = None  # of the version that the bank holds

    @classmethod
    def of(cls, file: Path | File, id_prefix: str = "", metadata: Any = None) -> Self:
        if isinstance(file, File):
            return cls(file, file.name or UNNAMED, len(file.data), id_prefix, metadata)
        size = 0
        with suppress(OSError):  # reading it will say why
            size = file.stat().st_size
        return cls(file, str(file), size, id_prefix, metadata)


class Opened(NamedTuple):
    name: str | None
    stamp: str  # of its bytes, the metadata that it is given, and the readers' version


Reading = Iterator[Opened | Item]


def read_job(job: Job) -> Reading:
    """A failure; or the opened file, and then its items unless the bank holds this version."""
    try:
        source = readers.load(job.file, job.id_prefix)
    except ReadError as error:
        yield Failure(job.label, str(error))
        return
    content = hashlib.sha256(source.data).hexdigest()
    yield (opened := Opened(source.name, digest(content, job.metadata, readers.VERSION)))
    if opened.stamp != job.stamp:
        yield from readers.read(source)
