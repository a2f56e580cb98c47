"""The Lance table: the truth, from which all else is derived."""

import copy
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from itertools import groupby
from operator import methodcaller
from typing import Any, TypeVar

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import write_fragments

from hfystore.errors import HfyError, InputError, Reencoded, StoreError, first_line
from hfystore.settings import MANIFEST
from hfystore.store import manifest as manifests
from hfystore.store.arrow import Row, is_among, to_table
from hfystore.store.folder import Folder
from hfystore.store.fragments import ADDRESS
from hfystore.store.place import Place, check_process
from hfystore.store.schema import checksum
from hfystore.store.snapshot import Snapshot
from hfystore.store.upkeep import LocalUpkeep, SharedUpkeep

T = TypeVar("T")

_READ_ATTEMPTS, _WRITE_ATTEMPTS = 8, 100
_PATIENCE = timedelta(minutes=10)  # with other writers; well within a bucket's grace
_CONTENDED = "Too many concurrent writers"  # how Lance reports a conflict that it may not retry
_NO_TABLE = "was not found"
_TRUSTED = 1.0  # seconds for which a bucket's manifest is not read again


class Table:
    """Each write is one commit. Reads use an unchanging snapshot."""

    def __init__(
        self,
        place: Place,
        manifest: manifests.Manifest,
        folder: Place,
        schema: pa.Schema | None = None,
    ) -> None:
        """Given a `schema`, the table need not exist: it is empty until its first write."""
        self.place, self._manifest, self._schema_if_missing = place, manifest, schema
        table = self._files = folder / f"{manifest['table']}.lance"
        self._upkeep = LocalUpkeep(table) if isinstance(table, Folder) else SharedUpkeep(table)
        self._refreshing = threading.Lock()
        self._closed = self._is_missing = False
        self._stamp: Hashable = None
        self._checked = float("-inf")
        self.check_usable()
        try:
            self._snapshot = self._opened()
            self.schema: pa.Schema = self._snapshot.dataset.schema
        except (OSError, ValueError) as error:
            self._stamp = None
            self.check_usable(at_once=True)
            raise StoreError(f"cannot read the table in {folder}: {first_line(error)}") from None

    def _opened(self) -> Snapshot:
        """The newest version, with nothing kept of what was read before."""
        try:
            dataset, self._is_missing = self._upkeep.dataset(), False
        except ValueError as error:
            if self._schema_if_missing is None or _NO_TABLE not in str(error):
                raise
            self.check_usable(at_once=True)  # it may have gone with a reencode
            dataset = lance.write_dataset(self._schema_if_missing.empty_table(), "memory://")
            self._is_missing = True
        return Snapshot(dataset, self._files)

    def close(self) -> None:
        self._closed = True

    def check_usable(self, at_once: bool = False) -> None:
        if self._closed:
            raise StoreError(f"{self.place} was closed: open it again")
        check_process()
        now, is_local = time.monotonic(), isinstance(self.place, Folder)
        if not (is_local or at_once or now > self._checked + _TRUSTED):
            return
        self._checked = float("-inf")
        try:
            stamp = self.place.stamp()
        except OSError as error:
            raise StoreError(f"cannot read {self.place}/{MANIFEST}: {first_line(error)}") from error
        if stamp != self._stamp:
            if not manifests.names_same_data(manifests.read(self.place), self._manifest):
                raise Reencoded(f"{self.place} was re-encoded or replaced: try again")
            if is_local and self._stamp is not None:  # after a restore, it is another table
                self._stamp = stamp
                self._snapshot = self._opened()
            self._stamp = stamp
        self._checked = now

    def latest(self) -> Snapshot:
        """The newest version, whoever wrote it."""
        self.check_usable()
        if (
            not self._is_missing
            and (known := self._snapshot).dataset.latest_version == known.version
        ):
            return known
        with self._refreshing:
            if self._is_missing:
                self._snapshot = self._opened()
            known = self._snapshot
            if (version := known.dataset.latest_version) != known.version:
                self._snapshot = Snapshot(
                    known.dataset.checkout_version(version), self._files, known
                )
            return self._snapshot

    def read(self, reader: Callable[[Snapshot], T]) -> T:
        """Run `reader` on the newest version, and again if that one is pruned under it."""
        attempt = 0
        while True:
            try:
                # A reader that is too slow for the writers makes them wait.
                in_peace = (
                    attempt >= 2 and isinstance(self.place, Folder) and self.place.is_writable
                )
                with self.locked() if in_peace else nullcontext(self.latest()) as snapshot:
                    return reader(snapshot)
            except HfyError:
                raise
            except (OSError, ValueError) as error:
                if "lance" not in str(error).lower():
                    raise
                self.check_usable(at_once=True)
                if (attempt := attempt + 1) == _READ_ATTEMPTS:
                    raise StoreError(f"cannot read {self.place}: {first_line(error)}") from None
                with suppress(OSError, ValueError):
                    if (known := self._snapshot).dataset.latest_version == known.version:
                        self._snapshot = self._opened()  # a file may have been damaged since

    @contextmanager
    def locked(self) -> Iterator[Snapshot]:
        """The newest version. In a folder, no other writer comes before the end of the block."""
        self.check_usable()
        try:
            with self.place.writing():
                yield self.latest()
        except StoreError:
            self.check_usable(at_once=True)  # the data may have gone with a reencode
            raise

    def replace(self, ids: Collection[str], rows: pa.Table | pa.RecordBatchReader) -> None:
        """Put these rows in place of all that the documents with these ids had."""
        with self.locked() as snapshot:
            if self._is_missing:
                self._upkeep.create(self.schema)
                snapshot = self.latest()
            if isinstance(self.place, Folder):
                return self._commit(snapshot, partial(_swap, _addresses(snapshot, ids), rows))
            # Without a lock, only a merge conflicts with a twin of itself.
            return self._commit(
                snapshot,
                lambda table: (
                    _merging(table, "id", "part")
                    .when_matched_update_all()
                    .when_not_matched_insert_all()
                    .when_not_matched_by_source_delete(_among(ids))
                    .execute(rows)
                ),
            )

    def delete(self, choose: Callable[[Snapshot], list[str]]) -> int:
        """Delete the chosen documents. If another writer changes one first, choose again."""

        def attempt(snapshot: Snapshot) -> int:
            if ids := choose(snapshot):
                # By address, as Lance keeps the condition in its log, where an id must not stay.
                self._delete_rows(snapshot, _at(_addresses(snapshot, ids)))
            return len(ids)

        return self._until_uncontended(attempt)

    def clear(self) -> int:
        def attempt(snapshot: Snapshot) -> int:
            if snapshot.fragments:
                self._delete_rows(snapshot, "true")
            return len(snapshot.heads)

        return self._until_uncontended(attempt)

    def set_metadata(self, id_: str, text: str) -> None:
        cells = {
            "metadata": f"CAST({_literal(text)} AS STRING)",
            "metadata_crc": str(checksum([text])),
        }

        def attempt(snapshot: Snapshot) -> None:
            if not len(rows := snapshot.rows_of_ids([id_])):
                raise InputError(f"there is no document {id_!r}")
            head = _at(snapshot.values(ADDRESS, snapshot.heads_of(rows[:1])))
            self._commit(snapshot, methodcaller("update", cells, head, 0))

        self._until_uncontended(attempt)

    def restamp(self, heads: list[Row]) -> None:
        """New cells for the first rows of documents whose `hash` is still the one given."""
        cells = to_table(heads, pa.schema(map(self.schema.field, heads[0])))
        same = "substr(target.hash, 1, 32) = source.hash"  # format 2 put more behind it
        with self.locked() as seen:
            if not seen.damaged:  # a merge reads every file; and these cells only save time
                self._commit(
                    seen,
                    lambda t: (
                        _merging(t, "id", "part").when_matched_update_all(same).execute(cells)
                    ),
                )

    def compact(self) -> None:
        """Merge fragments, and remove deleted rows, old versions and damaged documents."""
        with self.locked():
            self._snapshot = snapshot = self._opened()
            if snapshot.damaged:
                self._commit(snapshot, partial(_drop_damaged, snapshot))
            if not self._is_missing:
                self._upkeep.compact_all()

    def _delete_rows(self, seen: Snapshot, condition: str) -> None:
        self._commit(seen, methodcaller("delete", condition, conflict_retries=0))

    def _until_uncontended(self, attempt: Callable[[Snapshot], T]) -> T:
        attempts = 0
        while True:
            with self.locked() as snapshot:
                try:
                    return attempt(snapshot)
                except OSError as error:
                    attempts += 1
                    if _CONTENDED not in str(error) or attempts == _WRITE_ATTEMPTS:
                        raise

    def _commit(self, seen: Snapshot, write: Callable[[lance.LanceDataset], Any]) -> Any:
        """Lance checks the write against all that others have committed since the version seen."""
        # Lance's write would go on after Ctrl-C. This waits for it, and so keeps the lock.
        with self._upkeep.around_write(seen.version), ThreadPoolExecutor(1) as pool:
            done = pool.submit(write, copy.copy(seen.dataset)).result()  # it moves its handle on
        manifests.confirm(self.place, self._manifest)
        return done


def _addresses(snapshot: Snapshot, ids: Collection[str]) -> list[int]:
    """Of all that is left of these documents, also of damaged ones."""
    is_theirs = is_among(snapshot.readable("id"), list(ids))
    return snapshot.readable(ADDRESS).filter(is_theirs).to_pylist()


def _swap(
    old: list[int],
    new: pa.Table | pa.RecordBatchReader | None,
    table: lance.LanceDataset,
    *gone: int,
) -> None:
    """One commit that deletes rows and whole fragments, and adds rows. It reads no others."""
    if not (old or gone):
        return table.insert(new)
    removed, updated = list(gone), []
    for number, own in groupby(sorted(old), lambda address: address >> 32):
        if left := table.get_fragment(number).delete(_at(own)):  # type: ignore[union-attr]
            updated.append(left)
        else:
            removed.append(number)
    added = [] if new is None else write_fragments(new, table)
    change = lance.LanceOperation.Update(removed, updated, added)
    lance.LanceDataset.commit(table, change, read_version=table.version)
    return None


def _drop_damaged(snapshot: Snapshot, table: lance.LanceDataset) -> None:
    remains = np.setdiff1d(snapshot.readable(ADDRESS), snapshot.column(ADDRESS)).tolist()
    _swap(remains, None, table, *(one.stored.fragment_id for one in snapshot.damaged))


def _at(addresses: Iterable[int]) -> str:
    return f"{ADDRESS} IN ({', '.join(map(str, addresses))})"


def _merging(table: lance.LanceDataset, *keys: str) -> lance.MergeInsertBuilder:
    return table.merge_insert(list(keys)).conflict_retries(_WRITE_ATTEMPTS).retry_timeout(_PATIENCE)


def _among(ids: Collection[str]) -> str:
    return f"CAST(id AS BINARY) IN ({', '.join(map(_literal, ids))})"


def _literal(text: str) -> str:
    """In hexadecimal, no character can be read as SQL."""
    return f"X'{text.encode().hex()}'"
