"""A file's bytes to documents, by the ending of its name. Each library loads on first need."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path, PurePath

from pygments.lexers import get_all_lexers

from hfystore.documents.readers.source import Item, Source
from hfystore.errors import HfyError, ReadError, first_line
from hfystore.records import Failure, File

LARGEST_FILE = 2 << 30

_ENDINGS = {
    "text:read_prose": "txt text md markdown rst",
    "html:read_page": "html htm xhtml",
    "records:read_json_lines": "jsonl ndjson",
    "records:read_json": "json",
    "tables:read_csv": "csv tsv tab",
    "pdf:read_pdf": "pdf",
    "office:read_word": "docx",
    "office:read_slides": "pptx",
    "office:read_sheets": "xlsx xlsm",
}
_READERS = {ending: reader for reader, names in _ENDINGS.items() for ending in names.split()}
_CODE = "text:read_code"
_BARE_NAMES = ("readme", "license", "licence", "notice", "changelog", "changes", "todo", "authors")
_NOT_CODE = ("eps", "ps", "lock", "dat", "db", "env")  # data or secrets, though a lexer has them
_SIGNATURES = {b"%PDF": "pdf", b"{": "json", b"[{": "json", b"<!DOCTYPE html": "html"}


def is_read(name: str) -> bool:
    """Whether a file of this name is taken from a folder."""
    known = name in _code_patterns() or name.lower() in _BARE_NAMES
    return known or bool(_ending(name) and _reader(_ending(name)))


def has_headings(name: str | None) -> bool:
    """In code and in PDFs, a line that starts with # is no heading."""
    is_code = name and (_reader(_ending(name)) == _CODE or PurePath(name).name in _code_patterns())
    return not (is_code or _ending(name or "") == "pdf")


def load(file: Path | File, id_prefix: str = "") -> Source:
    if isinstance(file, File):
        _check_size(len(file.data))
        ending = (file.format or "").lower().lstrip(".") or _ending(file.name or "")
        signed = (name for start, name in _SIGNATURES.items() if file.data.startswith(start))
        return Source(file.data, file.name, ending or next(signed, ""), id_prefix)
    _check_format(_ending(file.name))
    try:
        _check_size(file.stat().st_size)
        return Source(file.read_bytes(), str(file), _ending(file.name), id_prefix)
    except OSError as error:
        raise ReadError(error.strerror or str(error)) from error


def read(source: Source) -> Iterator[Item]:
    """The documents, and a failure for each bad record or for the file. An empty file has none."""
    try:
        module, function = _check_format(source.ending).split(":")
        if source.data:
            yield from getattr(import_module(f"{__name__}.{module}"), function)(source)
    except HfyError as error:
        yield Failure(source.label, str(error))
    except Exception as error:  # the libraries share no base class, and damage takes any form
        yield Failure(source.label, f"it is damaged, or not {source.ending}: {first_line(error)}")


def _ending(name: str) -> str:
    return PurePath(name).suffix.lower()[1:]


def _reader(ending: str) -> str | None:
    if ending in _READERS or not ending:
        return _READERS[ending or "txt"]
    return _CODE if f"*.{ending}" in _code_patterns() and ending not in _NOT_CODE else None


@cache
def _code_patterns() -> set[str]:
    patterns = {pattern for *_, names, _ in get_all_lexers(plugins=False) for pattern in names}
    return patterns | {"*.log"} | {pattern.lower() for pattern in patterns if "*" in pattern}


def _check_format(ending: str) -> str:
    if (reader := _reader(ending)) is None:
        raise ReadError(f"not a format that is read ({', '.join(_READERS)}, source code)")
    return reader


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise ReadError(f"larger than the limit of {LARGEST_FILE >> 30} GiB: split it")
