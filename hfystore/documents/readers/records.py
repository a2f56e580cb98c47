"""JSON and JSON Lines. A record is a document, and `to_record` is the way back."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from hfystore.documents.checks import checked, digest
from hfystore.documents.readers.source import BadRecord, Exported, Item, Skip, Source
from hfystore.errors import InputError, ReadError
from hfystore.records import Document
from hfystore.store.collections import check_name
from hfystore.values import DEEPEST_METADATA, check_id, check_metadata, check_nesting

TEXT_FIELDS, ID_FIELDS = ("text", "content"), ("id", "_id")
EXPORTED = "hfystore"  # the field that keeps what a bank knew of an exported document

_parse = partial(json.loads, strict=False, parse_constant=lambda _: None)


def to_record(item: Exported) -> dict[str, Any]:
    one = item.document
    known = {"updated": one.updated, "file": item.file, "given": item.given}
    known |= {"collection": item.collection}
    about = {"source": one.source} | {name: v for name, v in known.items() if v is not None}
    return {
        "id": one.id,
        "title": one.title,
        "text": one.text,
        "metadata": one.metadata,
        EXPORTED: about,
    }


def read_json_lines(source: Source) -> Iterator[Item]:
    is_array = source.lines().read(1024).lstrip().startswith("[")
    return read_json(source) if is_array else _lines(source)


def _lines(source: Source) -> Iterator[Item]:
    for number, line in enumerate(source.lines(), 1):
        if line.strip():
            try:
                yield from_record(_parse(line), source, f"line {number}")
            except json.JSONDecodeError as error:
                yield BadRecord(source.label, f"line {number} is not JSON: {error.msg}")
            except (ValueError, RecursionError) as error:
                yield BadRecord(source.label, f"line {number}: {error}")


def read_json(source: Source) -> Iterator[Item]:
    """A list of objects is a table of records. Anything else is one document."""
    if not (text := source.lines().read()).strip():
        return
    try:
        value = _parse(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ReadError(f"line {error.lineno} is not JSON: {error.msg}") from error
        yield from _lines(source)
        return
    check_nesting("a JSON file", value, DEEPEST_METADATA)
    if (records := _records(value)) is None:
        yield from source.whole(spell_out(value))
    for number, record in enumerate(records or (), 1):
        yield from_record(record, source, f"record {number}")


def from_record(record: Any, source: Source, place: str) -> Item:
    try:
        return _document(record, source)
    except InputError as error:
        return BadRecord(source.label, f"{place}: {error}")


def spell_out(value: Any, path: str = "") -> str:
    """As `name: value` lines.

    >>> print(spell_out({"boat": {"name": "Petrel", "crew": ["Ana", "Bo"]}, "sold": None}))
    boat.name: Petrel
    boat.crew: Ana, Bo
    """
    if isinstance(value, dict):
        lines = (spell_out(item, f"{path}.{key}" if path else key) for key, item in value.items())
        return "\n".join(filter(None, lines))
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return "\n\n".join(filter(None, (spell_out(item, path) for item in value)))
    items = [
        str(item) for item in (value if isinstance(value, list) else [value]) if item is not None
    ]
    return f"{path}: " * bool(path) + ", ".join(items) if items else ""


def _records(value: Any) -> list[Any] | None:
    if isinstance(value, list):
        return value if all(isinstance(item, dict) for item in value) else None
    if _has_text(value):
        return [value]
    # A wrapper such as {"documents": [...]}.
    inner = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else None
    return inner if isinstance(inner, list) and any(map(_has_text, inner)) else None


def _has_text(record: Any) -> bool:
    return isinstance(record, Mapping) and any(
        key.strip().lower() in TEXT_FIELDS and isinstance(value, str)
        for key, value in record.items()
    )


def _document(record: Any, source: Source) -> Item:
    if not isinstance(record, dict):
        raise InputError(f"a record must be a JSON object, not {type(record).__name__}")
    fields = dict(record)

    def take(*names: str) -> Any:
        for name in names:
            for key in sorted(fields, key=lambda key: key != name):
                if key.strip().lower() == name and fields[key] is not None:
                    return fields.pop(key)
        return None

    id_, title, text = take(*ID_FIELDS), take("title"), take(*TEXT_FIELDS)
    if isinstance(id_, float):
        id_ = int(id_) if id_.is_integer() else str(id_)
    nested, about = take("metadata"), None
    if not isinstance(nested, dict):
        nested = {} if nested is None else {"metadata": nested}
    if isinstance(fields.get(EXPORTED), dict):
        about = fields.pop(EXPORTED)
        fields.pop("title", None)
    if text is None:
        text = spell_out(fields)
    if isinstance(text, str) and not f"{title or ''}{text}".strip():
        return Skip(source.label, "a record without text")
    if id_ in (None, ""):
        source.repeats[own := digest(record)[:16]] += 1  # equal rows are two sales, say
        id_ = f"{source.name or ''}#{own}" + f"-{source.repeats[own]}" * (source.repeats[own] > 1)
    else:
        id_ = source.id_prefix + check_id(id_)
    document = Document(
        text, id_, None if title is None else str(title), fields | nested, source.name
    )
    return checked(document) if about is None else _exported(document, about)


def _exported(document: Document, about: dict[str, Any]) -> Exported:
    file, given, collection = map(about.get, ("file", "given", "collection"))
    return Exported(
        checked(replace(document, source=about.get("source"), updated=about.get("updated"))),
        None if file is None else check_id(file),
        None if given is None else check_metadata(given),
        None if collection is None else check_name(collection),
    )
