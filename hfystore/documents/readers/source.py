"""What every reader is given."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import chardet

from hfystore.documents.checks import checked, digest
from hfystore.errors import ReadError
from hfystore.records import Document, Failure, File

UNNAMED = "the input"


def label_of(file: Path | File) -> str:
    """How a report names a file that could not be loaded."""
    return (file.name or UNNAMED) if isinstance(file, File) else str(file)


class Skip(Failure):
    """A file or record that is passed over, though nothing is wrong with it."""


class BadRecord(Failure):
    """One record that cannot be read. The rest of its file can."""


@dataclass(frozen=True)
class Exported:
    """A document with what its bank knew of it."""

    document: Document
    file: str | None = None
    given: dict[str, Any] | None = None
    collection: str | None = None


Item = Document | Exported | Failure


@dataclass(frozen=True)
class Source:
    data: bytes
    name: str | None  # the source of its documents
    read_as: str  # a file name that gives its format
    id_prefix: str = ""
    repeats: Counter[str] = field(default_factory=Counter)  # of its records without an id

    @property
    def label(self) -> str:
        return self.name or UNNAMED

    def lines(self) -> io.TextIOWrapper:
        """The text in whatever encoding it was saved, with every line ending as \\n."""
        return io.TextIOWrapper(io.BytesIO(self.data), self._encoding)

    @cached_property
    def _encoding(self) -> str:
        encoding = chardet.detect(self.data, max_bytes=len(self.data) + 1)["encoding"]
        if encoding is None:
            raise ReadError("it holds binary data, not text")
        return encoding

    def whole(self, text: str, title: str | None = None) -> Iterator[Document]:
        """The file as one document, unless it has no text."""
        if text.strip():
            title = title or (self.name and PurePath(self.name).stem)
            yield checked(
                Document(text, self.name or digest(title, text)[:16], title, source=self.name)
            )
