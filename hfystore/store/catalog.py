"""A store's documents as text and metadata. None of this needs a model or an index."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hfystore.errors import InputError, check_count
from hfystore.records import Document
from hfystore.store.filters import Where
from hfystore.store.snapshot import Snapshot
from hfystore.store.table import Table
from hfystore.values import check_id, check_metadata


def make_uid(id_: str, *content: bytes | memoryview) -> int:
    """A 63-bit name for this content in this document."""
    digest = hashlib.sha256(json.dumps(id_).encode())
    for part in content:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8]) >> 1


def dump_metadata(metadata: dict[str, Any]) -> str:
    return json.dumps(metadata, ensure_ascii=False)


def get_documents(snapshot: Snapshot, ids: list[str]) -> list[Document]:
    """In the order given; unknown ids are left out."""
    columns = ["id", "part", "text", "title", "metadata", "source"]
    rows = snapshot.take(snapshot.rows_of_ids(ids), columns)
    found = {}
    rows.sort(key=lambda row: (row["id"], row["part"]))
    for id_, group in groupby(rows, lambda row: row["id"]):
        head, *rest = group
        text = "".join(row["text"] for row in (head, *rest))
        found[id_] = Document(
            text, id_, head["title"], json.loads(head["metadata"]), head["source"]
        )
    return [found[id_] for id_ in ids if id_ in found]


def held_ids(snapshot: Snapshot, ids: list[str]) -> set[str]:
    return set(snapshot.values("id", snapshot.rows_of_ids(ids)))


def allowed_heads(snapshot: Snapshot, where: Where | None) -> np.ndarray:
    rows, allowed = snapshot.heads, snapshot.matching(where)
    return rows if allowed is None else rows[allowed[rows]]


def list_ids(snapshot: Snapshot, where: Where | None, page: slice = slice(None)) -> list[str]:
    """Sorted, so that pages do not shift when the table is rewritten."""
    ids = snapshot.column("id").take(allowed_heads(snapshot, where))
    return ids.take(pc.sort_indices(ids)[page]).to_pylist()


def list_documents(
    snapshot: Snapshot, where: Where | None, limit: int, offset: int
) -> list[Document]:
    page = slice(check_count("offset", offset, 0), offset + check_count("limit", limit, 0))
    return get_documents(snapshot, list_ids(snapshot, where, page))


def every_document(table: Table, where: Where | None = None) -> Iterator[Document]:
    return documents_in_turn(table, table.read(lambda snapshot: list_ids(snapshot, where)))


def documents_in_turn(table: Table, ids: list[str]) -> Iterator[Document]:
    for at in range(0, len(ids), 256):
        yield from table.read(partial(get_documents, ids=ids[at : at + 256]))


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
        rows = allowed_heads(snapshot, where)
        if listed is not None:
            rows = np.intersect1d(rows, snapshot.rows_of_ids(listed))
        return snapshot.values("id", rows)

    return table.delete(choose)


def set_metadata(table: Table, id_: str, metadata: object) -> None:
    """The hash stays that of the file as it was read, so an unchanged file keeps this metadata."""
    table.set_metadata(check_id(id_), dump_metadata(check_metadata(metadata)))
