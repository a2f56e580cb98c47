"""A file's bytes to documents, by the ending of its name. Each library loads on first need."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path, PurePath

from pygments.lexers import get_all_lexers

from hfystore.documents.readers.source import Item, Source
from hfystore.errors import HfyError, ReadError, first_line
from hfystore.records import Failure, File
from hfystore.settings import LONGEST_DOCUMENT

LARGEST_FILE = 2 << 30
VERSION = 3  # raise it when a file would be read differently, so that each is parsed once more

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
_NOT_CODE = {"*.eps", "*.ps", "*.mo", "*.dat", "*.db", "*.env", "*.key"}  # though a lexer has them
_SIGNATURES = {b"%PDF": "pdf", b"{": "json", b"[{": "json", b"<!DOCTYPE html": "html"}


def is_read(name: str) -> bool:
    """Whether a file of this name is taken from a folder."""
    reader = _reader(name)
    return bool(reader and (_ending(name) or reader == _CODE or name.lower() in _BARE_NAMES))


def has_headings(name: str | None) -> bool:
    """In code and in PDFs, a line that starts with # is no heading."""
    return _reader(name or "") not in (_CODE, _READERS["pdf"])


def load(file: Path | File, id_prefix: str = "") -> Source:
    if isinstance(file, Path):
        try:
            _check(file.name, file.stat().st_size)
            return Source(file.read_bytes(), str(file), file.name, id_prefix)
        except OSError as error:
            raise ReadError(error.strerror or str(error)) from error
    signed = (ending for start, ending in _SIGNATURES.items() if file.data.startswith(start))
    ending = file.format or (None if _ending(file.name or "") else next(signed, None))
    read_as = f"input.{ending.lstrip('.')}" if ending else file.name or ""
    _check(read_as, len(file.data))
    return Source(file.data, file.name, read_as, id_prefix)


def read(source: Source) -> Iterator[Item]:
    """The documents, and a failure for each bad record or for the file. An empty file has none."""
    module, function = str(_reader(source.read_as)).split(":")
    try:
        if source.data:
            yield from getattr(import_module(f"{__name__}.{module}"), function)(source)
    except HfyError as error:
        yield Failure(source.label, str(error))
    except Exception as error:  # the libraries share no base class, and damage takes any form
        kind = _ending(source.read_as) or "text"
        yield Failure(source.label, f"it is damaged, or not {kind}: {first_line(error)}")


def _ending(name: str) -> str:
    return PurePath(name).suffix.lower()[1:]


def _reader(name: str) -> str | None:
    if (ending := _ending(name)) in _READERS:
        return _READERS[ending]
    if PurePath(name).name in _code_patterns() or f"*.{ending}" in _code_patterns():
        return _CODE
    return None if ending else _READERS["txt"]


@cache
def _code_patterns() -> set[str]:
    lexers = get_all_lexers(plugins=False)  # the one named "asc" is for private keys
    patterns = {one for _, aliases, names, _ in lexers if "asc" not in aliases for one in names}
    patterns |= {"*.log", *(pattern.lower() for pattern in patterns if "*" in pattern)}
    return {pattern for pattern in patterns - _NOT_CODE if not pattern.endswith(".lock")}


def _check(name: str, size: int) -> None:
    if (reader := _reader(name)) is None:
        raise ReadError(f"not a format that is read ({', '.join(_READERS)}, source code)")
    if size > LARGEST_FILE:
        raise ReadError(f"larger than the limit of {LARGEST_FILE >> 30} GiB: split it")
    if size > LONGEST_DOCUMENT and reader.startswith(("text:", "html:")):
        raise ReadError(
            f"larger than the limit of {LONGEST_DOCUMENT // 10**6} MB of text: split it"
        )
