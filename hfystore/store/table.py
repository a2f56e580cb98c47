"""The Lance table: the truth, from which all else is derived."""

import copy
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from operator import methodcaller
from typing import Any, TypeVar

import lance
import pyarrow as pa

from hfystore.errors import HfyError, InputError, Reencoded, StoreError, first_line
from hfystore.settings import MANIFEST
from hfystore.store import manifest as manifests
from hfystore.store.folder import Folder
from hfystore.store.place import Place, check_process
from hfystore.store.snapshot import Snapshot
from hfystore.store.upkeep import LocalUpkeep, SharedUpkeep

T = TypeVar("T")

_READ_ATTEMPTS, _WRITE_ATTEMPTS = 8, 100
_PATIENCE = timedelta(minutes=10)  # with other writers; well within a bucket's grace
_CONTENDED = "Too many concurrent writers"  # how Lance reports a conflict that it may not retry
_TRUSTED = 1.0  # seconds for which a bucket's manifest is not read again


class Table:
    """Each write is one commit. Reads use an unchanging snapshot."""

    def __init__(self, place: Place, manifest: manifests.Manifest) -> None:
        self.place, self._manifest = place, manifest
        table = place / manifest["data"] / f"{manifest['table']}.lance"
        self._upkeep = LocalUpkeep(table) if isinstance(table, Folder) else SharedUpkeep(table)
        self._refreshing = threading.Lock()
        self._closed = False
        self._stamp: Hashable = None
        self._checked = float("-inf")
        self.check_usable()
        try:
            self._snapshot = Snapshot(self._upkeep.dataset())
            self.schema: pa.Schema = self._snapshot.dataset.schema
        except (OSError, ValueError) as error:
            self._stamp = None
            self.check_usable(at_once=True)
            raise StoreError(f"cannot read the table in {place}: {first_line(error)}") from None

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
                self._snapshot = Snapshot(self._upkeep.dataset())
            self._stamp = stamp
        self._checked = now

    def latest(self) -> Snapshot:
        """The newest version, whoever wrote it."""
        self.check_usable()
        if (known := self._snapshot).dataset.latest_version == known.version:
            return known
        with self._refreshing:
            known = self._snapshot
            if (version := known.dataset.latest_version) != known.version:
                self._snapshot = Snapshot(known.dataset.checkout_version(version), known)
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
        """Put the rows of these documents in place of all that they had."""
        with self.locked() as snapshot:
            # An append is several times faster, but only a merge conflicts with a twin of itself.
            if isinstance(self.place, Folder) and not len(snapshot.rows_of_ids(list(ids))):
                return self._commit(snapshot, lambda table: table.insert(rows))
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
        attempt = 0
        while True:
            with self.locked() as snapshot:
                if not (ids := choose(snapshot)):
                    return 0
                try:
                    self._commit(snapshot, methodcaller("delete", _among(ids), conflict_retries=0))
                except OSError as error:
                    if _CONTENDED not in str(error) or (attempt := attempt + 1) == _WRITE_ATTEMPTS:
                        raise
                else:
                    return len(ids)

    def set_metadata(self, id_: str, text: str) -> None:
        with self.locked() as snapshot:
            change = {"metadata": f"CAST({_literal(text)} AS STRING)"}, _among([id_])
            update = methodcaller("update", *change, _WRITE_ATTEMPTS, _PATIENCE)
            is_held = len(snapshot.rows_of_ids([id_]))
            if not (is_held and self._commit(snapshot, update)["num_rows_updated"]):
                raise InputError(f"there is no document {id_!r}")

    def restamp(self, hashes: dict[str, str]) -> None:
        """New hashes for documents whose fingerprint, the first 32 digits, is as it was."""
        schema = pa.schema(map(self.schema.field, ("id", "hash")))
        cells = pa.table([list(hashes), list(hashes.values())], schema=schema)
        same = "substr(target.hash, 1, 32) = substr(source.hash, 1, 32)"
        with self.locked() as seen:
            self._commit(
                seen, lambda t: _merging(t, "id").when_matched_update_all(same).execute(cells)
            )

    def compact(self) -> None:
        """Merge fragments, and remove deleted rows and old versions."""
        with self.locked():
            self._upkeep.compact_all()

    def _commit(self, seen: Snapshot, write: Callable[[lance.LanceDataset], Any]) -> Any:
        """Lance checks the write against all that others have committed since the version seen."""
        # Lance's write would go on after Ctrl-C. This waits for it, and so keeps the lock.
        with self._upkeep.around_write(seen.version), ThreadPoolExecutor(1) as pool:
            done = pool.submit(write, copy.copy(seen.dataset)).result()  # it moves its handle on
        manifests.confirm(self.place, self._manifest)
        return done


def _merging(table: lance.LanceDataset, *keys: str) -> lance.MergeInsertBuilder:
    return table.merge_insert(list(keys)).conflict_retries(_WRITE_ATTEMPTS).retry_timeout(_PATIENCE)


def _among(ids: Collection[str]) -> str:
    return f"CAST(id AS BINARY) IN ({', '.join(map(_literal, ids))})"


def _literal(text: str) -> str:
    """In hexadecimal, no character can be read as SQL."""
    return f"X'{text.encode().hex()}'"
