"""A store's documents as text and metadata. None of this needs a model or an index."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import InputError, check_count
from hfystore.records import Document
from hfystore.store.arrow import Row
from hfystore.store.filters import Where
from hfystore.store.schema import DOCUMENT_COLUMNS
from hfystore.store.snapshot import Snapshot
from hfystore.store.table import Table
from hfystore.times import parse_time, spell_time
from hfystore.values import check_id, check_metadata, load_metadata

_ORDERS = {"id": [], "newest": [("updated", "descending")], "oldest": [("updated", "ascending")]}


@dataclass(frozen=True)
class Entry:
    """A checked document, with what a bank keeps of where it came from."""

    document: Document
    hash: str  # its fingerprint as it was read; `update` leaves this alone
    file: str | None = None  # the one from which an ingest brought it
    stamp: str | None = None  # of that file's bytes, if the document is the whole file
    given: str | None = None  # JSON: the metadata that the ingest gave it
    replaces: str | None = None  # its id before its file moved; that goes in the same commit

    def cells(self) -> Row:
        """Those of the document's first row."""
        document = self.document
        return {
            "title": document.title,
            "source": document.source,
            "metadata": dump_metadata(document.metadata),
            "updated": parse_time(document.updated) if document.updated else None,
            "file": self.file,
            "stamp": self.stamp,
            "given": self.given,
        }


def make_uid(id_: str, *content: bytes | memoryview) -> int:
    """A 63-bit name for this content in this document."""
    digest = hashlib.sha256(json.dumps(id_).encode())
    for part in content:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8]) >> 1


def passage_uids(id_: str, rows: Iterable[Row]) -> Iterator[int]:
    seen = Counter[int]()
    for row in rows:
        content = make_uid(id_, row["tokens"].data, row["terms"].data)
        seen[content] += 1  # a document may repeat a passage
        yield content ^ seen[content]


def dump_metadata(metadata: dict[str, Any]) -> str:
    return json.dumps(metadata, ensure_ascii=False)


def get_entries(snapshot: Snapshot, ids: list[str]) -> list[Entry]:
    """In the order given; unknown ids are left out."""
    columns = ["id", "part", "text", "hash", *DOCUMENT_COLUMNS]
    rows = snapshot.take(snapshot.rows_of_ids(ids), columns)
    found = {}
    rows.sort(key=lambda row: (row["id"], row["part"]))
    for id_, group in groupby(rows, lambda row: row["id"]):
        head, *rest = group
        text, metadata = "".join(row["text"] for row in (head, *rest)), head["metadata"]
        about = head["title"], load_metadata(metadata, id_), head["source"]
        document = Document(text, id_, *about, spell_time(head["updated"]))
        found[id_] = Entry(document, head["hash"][:32], head["file"], head["stamp"], head["given"])
    return [found[id_] for id_ in ids if id_ in found]


def get_documents(snapshot: Snapshot, ids: list[str]) -> list[Document]:
    return [entry.document for entry in get_entries(snapshot, ids)]


def get_metadata(snapshot: Snapshot, ids: list[str]) -> dict[str, dict[str, Any]]:
    rows = snapshot.rows_of_ids(ids)
    heads = snapshot.take(rows[snapshot.parts[rows] == 0], ["id", "metadata"])
    return {row["id"]: load_metadata(row["metadata"], row["id"]) for row in heads}


def held_ids(snapshot: Snapshot, ids: list[str]) -> set[str]:
    return set(snapshot.values("id", snapshot.rows_of_ids(ids)))


def allowed_heads(snapshot: Snapshot, where: Where | None) -> np.ndarray:
    rows, allowed = snapshot.heads, snapshot.matching(where)
    return rows if allowed is None else rows[allowed[rows]]


def list_ids(
    snapshot: Snapshot, where: Where | None, order: str = "id", page: slice = slice(None)
) -> list[str]:
    """Ids break ties, so that pages do not shift when the table is rewritten."""
    if order not in _ORDERS:
        raise InputError(f"order must be one of {', '.join(_ORDERS)}, not {order!r}")
    keys, rows = [*_ORDERS[order], ("id", "ascending")], allowed_heads(snapshot, where)
    cells = pa.table({name: snapshot.column(name).take(rows) for name, _ in keys})
    return cells["id"].take(pc.sort_indices(cells, keys)[page]).to_pylist()


def list_documents(
    snapshot: Snapshot, where: Where | None, limit: int, offset: int, order: str
) -> list[Document]:
    page = slice(check_count("offset", offset, 0), offset + check_count("limit", limit, 0))
    return get_documents(snapshot, list_ids(snapshot, where, order, page))


def in_turn(ids: list[str]) -> Iterator[Callable[[Snapshot], list[Entry]]]:
    """Readers of a few documents each."""
    return (partial(get_entries, ids=ids[at : at + 256]) for at in range(0, len(ids), 256))


def heads(table: Table, *columns: str) -> Iterator[tuple[Any, ...]]:
    """Some small cells of each document."""
    cells = table.read(lambda seen: [seen.values(name, seen.heads) for name in columns])
    return zip(*cells, strict=True)


def delete_documents(table: Table, ids: Iterable[str] | None, where: Where | None) -> int:
    """Delete what has one of the ids and passes the filter. With neither, nothing goes."""
    if ids is None and (where is None or where == {}):
        raise InputError("delete needs ids or a filter; clear() empties a bank")
    listed = None if ids is None else list(ids)

    def choose(snapshot: Snapshot) -> list[str]:
        if listed is None:
            return snapshot.values("id", allowed_heads(snapshot, where))
        rows, allowed = snapshot.rows_of_ids(listed), snapshot.matching(where)
        return list(set(snapshot.values("id", rows if allowed is None else rows[allowed[rows]])))

    return table.delete(choose)


def set_metadata(table: Table, id_: str, metadata: object) -> None:
    """The hash stays that of the file as it was read, so an unchanged file keeps this metadata."""
    table.set_metadata(check_id(id_), dump_metadata(check_metadata(metadata)))
