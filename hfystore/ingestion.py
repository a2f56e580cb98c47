"""Writing documents into a bank. Only what has changed is encoded."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hfystore.documents.checks import checked, fingerprint
from hfystore.documents.folders import Listing, Paths, list_files
from hfystore.documents.readers import Skip, read_file
from hfystore.errors import InputError, ReadError
from hfystore.records import Document, Failure, IngestReport
from hfystore.store.arrow import Row
from hfystore.store.catalog import delete_documents
from hfystore.store.token_store import TokenStore

if TYPE_CHECKING:
    from hfystore.retrieval.encoder import Encoder

_COMMIT_TOKENS = 1 << 16


@dataclass
class Progress:
    """How far an ingest has come."""

    total_bytes: int = 0
    done_bytes: float = 0.0
    tokens: int = 0  # encoded so far


class Writer:
    """Gathers documents and commits them in batches, each document whole."""

    def __init__(
        self,
        store: TokenStore,
        encoder: Callable[[], Encoder],
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self.progress = Progress()
        self._store, self._encoder, self._on_progress = store, encoder, on_progress
        self._pending: dict[str | None, list[Row]] = {}
        self._tokens = 0
        self._writing: Future[None] | None = None

    def put(self, document: Document, size: float = 0.0) -> None:
        """Queue a checked document that stands for `size` bytes of the input."""
        rows = self._pending[document.id] = self._encoder().prepare(document)
        tokens = sum(row["length"] for row in rows)
        for row in rows:
            row["size"] = size * row["length"] / tokens
        self._tokens += tokens
        if self._tokens >= _COMMIT_TOKENS:
            self._commit()

    def advance(self, size: float, tokens: int = 0) -> None:
        self.progress.done_bytes += size
        self.progress.tokens += tokens
        if self._on_progress:
            self._on_progress(self.progress)

    def finish(self) -> None:
        self._commit()
        if self._writing:
            self._writing.result()
            self._store.update_index()

    def _commit(self) -> None:
        rows = [row for rows in self._pending.values() for row in rows]
        self._pending, self._tokens = {}, 0
        if self._writing:
            self._writing.result()
        if rows:
            self._encoder().fill(self._reuse(rows), self._count)
            # Reading and tokenizing the next batch take one core, so the write has the others.
            pool = ThreadPoolExecutor(1)
            self._writing = pool.submit(self._store.table.replace, rows)
            pool.shutdown(wait=False)

    def _reuse(self, rows: list[Row]) -> list[Row]:
        """Fill the passages that the bank holds already. Returns the others."""
        columns, uids = (
            ["uid", *self._store.manifest["columns"]],
            np.array([r["uid"] for r in rows]),
        )

        def stored(snapshot: Any) -> list[Row]:
            found = snapshot.rows_of_uids(uids)
            return snapshot.take(found[found >= 0], columns)

        known = {cells["uid"]: cells for cells in self._store.table.read(stored)}
        for row in rows:
            row.update(known.get(row["uid"], {}))
        self.advance(sum(row["size"] for row in rows if row["uid"] in known))
        return [row for row in rows if row["uid"] not in known]

    def _count(self, rows: list[Row]) -> None:
        self.advance(sum(row["size"] for row in rows), sum(row["length"] for row in rows))


def add_documents(writer: Writer, documents: Any) -> list[str]:
    if isinstance(documents, str | Mapping) or not isinstance(documents, Iterable):
        documents = [documents]
    ready: Iterable[Document] = map(checked, documents)
    if isinstance(documents, Sequence):
        ready = list(ready)
    ids = []
    try:
        for document in ready:
            writer.put(document)
            ids.append(str(document.id))
    except Exception as error:
        if not isinstance(documents, Sequence):  # a generator cannot give these again
            writer.finish()
            error.add_note(f"The {len(ids):,} documents before this one were stored.")
        raise
    writer.finish()
    return ids


class Ingest:
    """One run over a listing of files."""

    def __init__(
        self, store: TokenStore, writer: Writer, metadata: Mapping[str, Any], id_prefix: str
    ) -> None:
        self._store, self._writer = store, writer
        self._metadata, self._id_prefix = metadata, id_prefix
        self._report = IngestReport()
        self._hashes: dict[str, str] = {}
        self._sources: dict[str, str | None] = {}
        self._held: dict[str | None, list[str]] = defaultdict(list)  # each source's ids
        columns = store.table.read(
            lambda seen: [seen.values(name, seen.heads) for name in ("id", "source", "hash")]
        )
        for id_, source, digest in zip(*columns, strict=True):
            self._hashes[id_], self._sources[id_] = digest, source
            self._held[source].append(id_)
        self._leaving: dict[str, None] = {}  # deleted at the end, unless another file takes the id
        self._contested: list[tuple[Document, float]] = []

    def run(self, listing: Listing, sync: bool) -> IngestReport:
        report = self._report
        report.skipped, report.failed = listing.skipped, listing.failed
        if sync:
            self._leaving = dict.fromkeys(self._vanished(listing.roots))
        sizes = [_size(path) for path in listing.files]
        self._writer.progress.total_bytes = sum(sizes)
        for path, size in zip(listing.files, sizes, strict=True):
            self._read(path, size)
        for claim in self._contested:  # by now we know which ids their holders gave up
            self._claim(*claim)
        self._writer.finish()
        # In a file with a failure, a record that seems gone may be the one that failed.
        spared = {source for source, _ in report.failed}
        report.removed = [id_ for id_ in self._leaving if self._sources[id_] not in spared]
        if report.removed:
            delete_documents(self._store.table, report.removed, None)
        return report

    def _vanished(self, roots: list[Path]) -> Iterable[str]:
        for source, ids in self._held.items():
            if source and any(map(Path(source).is_relative_to, roots)) and _is_gone(source):
                yield from ids

    def _read(self, path: Path, size: int) -> None:
        source, report = str(path), self._report
        items = list(_items(path, self._id_prefix))
        report.skipped += [item for item in items if isinstance(item, Skip)]
        failures = [item for item in items if type(item) is Failure]
        documents: dict[str | None, Document] = {}
        for item in items:
            if isinstance(item, Document) and documents.setdefault(item.id, item) != item:
                failures.append(Failure(source, f"two different records have the id {item.id!r}"))
        report.failed += failures
        if not items:
            report.skipped.append(Failure(source, "no text"))
        if not failures:
            self._leaving |= {id_: None for id_ in self._held[source] if id_ not in documents}
        if not documents:
            self._writer.advance(size)
        characters = sum(len(document.text) + 1 for document in documents.values())
        for id_, document in documents.items():
            share = size * (len(document.text) + 1) / characters
            if self._sources.get(str(id_), source) == source:
                self._claim(document, share)
            else:
                self._contested.append((document, share))

    def _claim(self, document: Document, size: float) -> None:
        id_, source, report = str(document.id), str(document.source), self._report
        document = replace(document, metadata=document.metadata | dict(self._metadata))
        holder = self._sources.get(id_, source)
        try:
            if holder != source and id_ not in self._leaving:
                raise InputError(
                    f"the id {id_!r} of {source} is held by {holder or 'a document from add()'}; "
                    "give one of them other ids with --id-prefix"
                )
            if self._hashes.get(id_) == fingerprint(document):
                report.unchanged.append(id_)
                self._writer.advance(size)
            else:
                self._writer.put(document, size)
                (report.updated if id_ in self._hashes else report.added).append(id_)
        except InputError as error:
            report.failed.append(Failure(source, str(error)))
            self._writer.advance(size)
        else:
            self._sources[id_] = source
            self._leaving.pop(id_, None)


def report_if_unreadable(paths: Paths) -> IngestReport | None:
    """The report of an ingest that would only fail, so that no bank need be made for it."""
    listing = list_files(paths)
    for item in (item for path in listing.files for item in _items(path, "")):
        if isinstance(item, Document):
            return None
        (listing.skipped if isinstance(item, Skip) else listing.failed).append(item)
    return IngestReport(skipped=listing.skipped, failed=listing.failed) if listing.failed else None


def _items(path: Path, id_prefix: str) -> Iterator[Document | Failure]:
    try:
        yield from read_file(path, id_prefix)
    except (ReadError, InputError) as error:
        yield Failure(str(path), str(error))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # reading it will say why
        return 0


def _is_gone(source: str) -> bool:
    """A file that cannot be reached, for want of permission say, is not gone."""
    try:
        os.lstat(source)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
