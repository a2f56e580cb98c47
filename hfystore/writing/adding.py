"""Storing the texts that a program hands in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from hfystore import times
from hfystore.documents.checks import checked, digest, fingerprint
from hfystore.edition import Edition
from hfystore.records import Document
from hfystore.store import catalog
from hfystore.store.catalog import Entry
from hfystore.store.table import Table
from hfystore.writing.writer import Writer

_GROUP_CHARACTERS, _GROUP_DOCUMENTS = 1 << 18, 1 << 12

Run = Callable[[Callable[[Edition], Any]], Any]


def add_documents(run: Run, documents: Any) -> list[str]:
    """`run` repeats a call if the bank is re-encoded under it, so a generator goes in groups."""
    if isinstance(documents, str | Mapping) or not isinstance(documents, Iterable):
        documents = [documents]
    if isinstance(documents, Sequence):
        return run(partial(_add, list(map(_dated, documents))))
    ids, group, characters = list[str](), list[Document](), 0
    try:
        for document in map(_dated, documents):
            group.append(document)
            characters += len(document.text)
            if characters >= _GROUP_CHARACTERS or len(group) >= _GROUP_DOCUMENTS:
                full, group, characters = group, [], 0
                ids += run(partial(_add, full))
    except Exception as error:  # the generator cannot give these again
        ids += run(partial(_add, group))
        error.add_note(f"The {len(ids):,} documents before this one were stored.")
        raise
    return ids + run(partial(_add, group))


def _dated(item: str | Document) -> Document:
    document = checked(item)
    return replace(document, updated=document.updated or times.spell_time(times.now()))


def _add(documents: list[Document], edition: Edition) -> list[str]:
    documents = _with_ids(edition.store.table, documents)
    with Writer(edition) as writer:
        for document in documents:
            writer.put(Entry(document, fingerprint(document)))
        writer.finish()
    return [str(document.id) for document in documents]


def _with_ids(table: Table, documents: list[Document]) -> list[Document]:
    """A text without an id replaces itself, but never the same text with other metadata."""
    documents = list(documents)
    waiting = [n for n, document in enumerate(documents) if document.id is None]
    for attempt in count():
        if not waiting:
            return documents
        ids = {n: _hashed_id(documents[n], attempt) for n in waiting}
        stored = table.read(partial(catalog.get_documents, ids=list(ids.values())))
        held = {one.id: (one.metadata, one.source) for one in stored}
        for n, id_ in ids.items():
            one = documents[n]
            # Two owners may add at once, so an id that leaves the owner out is not free for either.
            is_free = id_ not in held and (attempt or not (one.metadata or one.source))
            if is_free or held.get(id_) == (one.metadata, one.source):
                documents[n] = replace(one, id=id_)
        waiting = [n for n in waiting if documents[n].id is None]
    raise AssertionError


def _hashed_id(document: Document, attempt: int) -> str:
    owner = (document.metadata, document.source, attempt) if attempt else ()
    return digest(document.title, document.text, *owner)[:16]
