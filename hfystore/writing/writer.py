"""Encoding documents and committing them in batches. Passages that a bank holds are reused."""

import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa

from hfystore.edition import Edition
from hfystore.errors import writing_to
from hfystore.store.arrow import Row, to_table
from hfystore.store.catalog import Entry, passage_uids
from hfystore.store.folder import Folder
from hfystore.store.schema import checksums
from hfystore.store.snapshot import Snapshot, runs

_COMMIT_TOKENS = 1 << 16


@dataclass
class Progress:
    """How far an ingest has come."""

    total_bytes: int = 0
    done_bytes: float = 0.0
    tokens: int = 0  # encoded so far


OnProgress = Callable[[Progress], None] | None


class Lender(NamedTuple):
    """Another edition, some of whose vectors are as they would be made here."""

    edition: Edition
    columns: Collection[str]


class Writer:
    """While the caller reads a batch, one thread encodes the last and one writes the one before.

    Each document is committed whole. Leaving the context without `finish` drops what is pending.
    """

    def __init__(
        self,
        edition: Edition,
        on_progress: OnProgress = None,
        lender: Lender | None = None,
    ) -> None:
        self.progress, self._lender = Progress(), lender
        self._edition, self._table, self._on_progress = edition, edition.store.table, on_progress
        self._pending: dict[str | None, list[Row]] = {}
        self._tokens = self._written = 0
        self._encoder, self._committer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._encoding: Future[None] | None = None
        self._committing: Future[None] | None = None
        self._reporting, self._stopped = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._encoder.shutdown()
        self._committer.shutdown()

    def put(self, entry: Entry, size: float = 0.0) -> None:
        """Queue a document that stands for `size` bytes of the input."""
        id_, rows = str(entry.document.id), self._edition.encoder.prepare(entry.document)
        tokens = sum(row["length"] for row in rows)
        for row, uid in zip(rows, passage_uids(id_, rows), strict=True):
            row.update(id=id_, uid=uid, hash=entry.hash, size=size * row["length"] / tokens)
        if entry.replaces:
            for row, uid in zip(rows, passage_uids(entry.replaces, rows), strict=True):
                row.update(former_id=entry.replaces, former_uid=uid)
        rows[0] |= entry.cells() | {"parts": len(rows)}
        self._pending[id_] = rows
        self._written += tokens
        self._tokens += tokens
        if self._tokens >= self._commit_tokens:
            self._encoding = self._encoder.submit(self._encode, self._next_batch())

    @cached_property
    def _commit_tokens(self) -> int:
        """In a bucket each commit reads all ids, so a larger bank takes larger commits."""
        if isinstance(self._table.place, Folder):
            return _COMMIT_TOKENS
        held = self._table.read(lambda snapshot: snapshot.tokens)
        return min(max(_COMMIT_TOKENS, held // 256), 16 * _COMMIT_TOKENS)

    def advance(self, size: float, tokens: int = 0) -> None:
        with self._reporting:
            self.progress.done_bytes += size
            self.progress.tokens += tokens
            if self._on_progress:
                self._on_progress(self.progress)

    def finish(self) -> None:
        self.flush()
        if self._committing:
            self._edition.store.note_written(self._written)

    def flush(self) -> None:
        """Commit all that was put."""
        if rows := self._next_batch():
            self._encode(rows)
        if self._committing:
            self._committing.result()

    def _next_batch(self) -> list[Row]:
        if self._encoding:
            self._encoding.result()
        rows = [row for rows in self._pending.values() for row in rows]
        self._pending, self._tokens = {}, 0
        return rows

    def _encode(self, rows: list[Row]) -> None:
        parts = runs(np.array(rows), [row["length"] for row in rows], 2 * _COMMIT_TOKENS)
        cells = self._spilled(parts) if parts[1:] else self._filled(rows)
        if self._committing:
            self._committing.result()
        ids = {id_ for row in rows for id_ in (row["id"], row.get("former_id")) if id_}
        self._committing = self._committer.submit(self._table.replace, ids, cells)

    def _filled(self, given: Iterable[Row]) -> pa.Table:
        rows = list(map(dict, given))  # copies, so that the vectors go when the table does
        known = _stored(self._edition, self._edition.store.manifest["columns"], rows)
        new = [row for row in rows if _stored_uid(row) not in known]
        lent = _stored(*self._lender, new) if self._lender else {}
        for row in rows:
            row.update(known.get(_stored_uid(row)) or lent.get(row["uid"], {}))
        self.advance(sum(row["size"] for row in rows if _stored_uid(row) in known))
        self._edition.encoder.fill(new, self._count)
        return to_table([row | checksums(row) for row in rows], self._table.schema)

    def _spilled(self, parts: Sequence[Iterable[Row]]) -> pa.RecordBatchReader:
        """A long document's vectors wait on the disk for its one commit."""
        place = self._table.place
        with writing_to(place):
            beside = place.path if isinstance(place, Folder) else None
            file: IO[bytes] = tempfile.TemporaryFile(dir=beside)  # noqa: SIM115
            with pa.ipc.new_stream(file, self._table.schema) as stream:
                for part in parts:
                    stream.write_table(self._filled(part))
            file.seek(0)
        return pa.ipc.open_stream(file)

    def _count(self, rows: list[Row]) -> None:
        if self._stopped:
            raise CancelledError
        self.advance(sum(row["size"] for row in rows), sum(row["length"] for row in rows))


def _stored(edition: Edition, columns: Collection[str], rows: Sequence[Row]) -> dict[int, Row]:
    """The vectors of those passages that an edition holds, by uid."""

    def read(snapshot: Snapshot) -> list[Row]:
        found = snapshot.rows_of_uids(np.array(list(map(_stored_uid, rows)), np.int64))
        return snapshot.take(found[found >= 0], ["uid", *columns])

    return {cells.pop("uid"): cells for cells in edition.store.table.read(read)}


def _stored_uid(row: Row) -> int:
    """Under which a passage's vectors may be stored already."""
    return row["former_uid" if "former_uid" in row else "uid"]
