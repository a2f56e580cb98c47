"""One file's documents, by the ending of its name."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import chardet

from hfystore.documents.checks import checked, digest
from hfystore.documents.headings import find_headings
from hfystore.documents.html import read_html
from hfystore.errors import InputError, ReadError
from hfystore.records import Document, Failure
from hfystore.values import check_id

Reader = Callable[[Path, str], Iterator[Document | Failure]]

LARGEST_FILE = 2 << 30


class Skip(Failure):
    """A record that is passed over, though nothing is wrong with it."""


def read_file(path: Path, id_prefix: str = "") -> Iterator[Document | Failure]:
    """The file's documents, and a failure for each bad record. An empty file has none."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise ReadError(f"not a format that is read ({', '.join(READERS)})")
    return reader(path, id_prefix)


def read_text(path: Path) -> str:
    """The file's text in whatever encoding it was saved, with every line ending as \\n."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ReadError(f"larger than the limit of {LARGEST_FILE >> 30} GiB: split it")
        data = path.read_bytes()
        encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
        if encoding is None:
            raise ReadError("it holds binary data, not text")
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ReadError(error.strerror or str(error)) from error
    except UnicodeError as error:
        raise ReadError(f"its encoding is damaged: {error}") from error


def _whole_file(path: Path, text: str, title: str | None) -> Iterator[Document]:
    if text.strip():
        headline = next((h.text for h in find_headings(text)[:1] if h.level == 1), None)
        yield checked(Document(text, str(path), title or headline or path.stem, source=str(path)))


def _read_plain(path: Path, _id_prefix: str) -> Iterator[Document]:
    yield from _whole_file(path, read_text(path), None)


def _read_html(path: Path, _id_prefix: str) -> Iterator[Document]:
    yield from _whole_file(path, *read_html(read_text(path)))


def _read_json_lines(path: Path, id_prefix: str) -> Iterator[Document | Failure]:
    # Not splitlines(): U+2028 and its like may stand inside a JSON string.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line, strict=False, parse_constant=lambda _: None)
                yield _from_record(record, path, id_prefix)
            except json.JSONDecodeError as error:
                yield Failure(str(path), f"line {number} is not JSON: {error.msg}")
            except (ValueError, RecursionError) as error:
                yield Failure(str(path), f"line {number}: {error}")


def _from_record(record: Any, path: Path, id_prefix: str) -> Document | Skip:
    if not isinstance(record, dict):
        raise InputError(f"a record must be a JSON object, not {type(record).__name__}")
    fields = dict(record)

    def take(*names: str) -> Any:
        for name in names:
            for key in sorted(fields, key=lambda key: key != name):
                if key.strip().lower() == name and fields[key] is not None:
                    return fields.pop(key)
        return None

    id_, title, text = take("id", "_id"), take("title"), take("text", "content")
    if isinstance(id_, float):
        id_ = int(id_) if id_.is_integer() else str(id_)
    nested = take("metadata")
    if not isinstance(nested, dict):
        nested = {} if nested is None else {"metadata": nested}
    if text is None:
        text = "\n".join(f"{key}: {value}" for key, value in fields.items() if value is not None)
    if isinstance(text, str) and not f"{title or ''}{text}".strip():
        return Skip(str(path), "a record without text")
    return checked(
        Document(
            text=text,
            id=f"{path}#{digest(record)[:16]}" if id_ in (None, "") else id_prefix + check_id(id_),
            title=None if title is None else str(title),
            metadata=fields | nested,
            source=str(path),
        )
    )


READERS: dict[str, Reader] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), _read_plain),
    **dict.fromkeys((".html", ".htm"), _read_html),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
}
