"""The Lance table: the truth, from which all else is derived."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import lance
import pyarrow as pa

from hfystore.errors import HfyError, Reencoded, StoreError, first_line
from hfystore.settings import MANIFEST
from hfystore.store import folder as folders
from hfystore.store import manifest as manifests
from hfystore.store.arrow import Row
from hfystore.store.snapshot import Snapshot
from hfystore.store.upkeep import GRACE, MERGE_EVERY, Upkeep

if TYPE_CHECKING:
    import lancedb

T = TypeVar("T")

_READ_ATTEMPTS = 8


class Table:
    """Writes go through LanceDB, one commit each. Reads use an unchanging snapshot."""

    def __init__(self, folder: Path, manifest: manifests.Manifest) -> None:
        self.folder, self._manifest = folder, manifest
        self._path = folder / manifest["data"] / f"{manifest['table']}.lance"
        self._upkeep = Upkeep(self._path)
        self._refreshing = threading.Lock()
        self._closed = False
        self._manifest_file = str(folder / MANIFEST)
        self._stamp: tuple[int, int] | None = None
        self._pruned = float("-inf")
        self.check_usable()
        try:
            self._snapshot = Snapshot(lance.dataset(self._path))
            self.schema: pa.Schema = self._snapshot.dataset.schema
        except (OSError, ValueError) as error:
            self._stamp = None
            self.check_usable()
            raise StoreError(f"cannot read the table in {folder}: {first_line(error)}") from error

    def close(self) -> None:
        self._closed = True

    def check_usable(self) -> None:
        if self._closed:
            raise StoreError(f"{self.folder} was closed: open it again")
        folders.check_process()
        try:
            about = os.stat(self._manifest_file)  # noqa: PTH116  each search comes here
        except OSError as error:
            raise StoreError(f"cannot read {self._manifest_file}: {error.strerror}") from error
        if (stamp := (about.st_ino, about.st_ctime_ns)) != self._stamp:
            on_disk = {"data": "."} | manifests.read(self.folder)
            if on_disk | {"format": self._manifest["format"]} != self._manifest:
                raise Reencoded(f"{self.folder} was re-encoded or replaced: try again")
            if self._stamp is not None:  # it may be another table now, as after a restore
                self._snapshot = Snapshot(lance.dataset(self._path))
                vars(self).pop("_writable", None)
            self._stamp = stamp

    def latest(self) -> Snapshot:
        """The newest version, whoever wrote it."""
        self.check_usable()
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
                in_peace = attempt >= 2 and os.access(self.folder, os.W_OK)
                with self.locked() if in_peace else nullcontext(self.latest()) as snapshot:
                    return reader(snapshot)
            except HfyError:
                raise
            except (OSError, ValueError) as error:
                if "lance" not in str(error).lower():
                    raise
                if (attempt := attempt + 1) == _READ_ATTEMPTS:
                    raise StoreError(f"cannot read {self.folder}: {first_line(error)}") from error

    @contextmanager
    def locked(self) -> Iterator[Snapshot]:
        """Keep other writers out. Gives the version that the next write will follow."""
        self.check_usable()
        with folders.writing(self.folder):
            yield self.latest()

    def replace(self, ids: Collection[str], rows: pa.Table | pa.RecordBatchReader) -> None:
        """Put the rows of these documents in place of all that they had."""
        with self.locked() as snapshot:
            if not len(snapshot.rows_of_ids(list(ids))):  # several times faster than a merge
                return self._commit(lambda table: table.add(rows))
            return self._commit(
                lambda table: (
                    table.merge_insert(["id", "part"])
                    .when_matched_update_all()
                    .when_not_matched_insert_all()
                    .when_not_matched_by_source_delete(_among(ids))
                    .execute(rows)
                )
            )

    def delete(self, ids: Sequence[str]) -> None:
        self._commit(lambda table: table.delete(_among(set(ids))))

    def set_cells(self, id_: str, cells: Row) -> None:
        """Change small cells in every row of one document."""
        self._commit(lambda table: table.update(_among({id_}), cells))

    def restamp(self, hashes: dict[str, str]) -> None:
        """New hashes for documents whose fingerprint, the part before the colon, is as it was."""
        with self.locked() as snapshot:
            held = (snapshot.values(name, snapshot.heads) for name in ("id", "hash"))
            fingerprints = {id_: cell.split(":")[0] for id_, cell in zip(*held, strict=True)}
            ids = [id_ for id_, new in hashes.items() if new.split(":")[0] == fingerprints.get(id_)]
            schema = pa.schema(map(self.schema.field, ("id", "hash")))
            cells = pa.table([ids, [hashes[id_] for id_ in ids]], schema=schema)
            self._commit(
                lambda table: table.merge_insert("id").when_matched_update_all().execute(cells)
            )

    def compact(self) -> None:
        """Merge fragments, and remove deleted rows and old versions from the disk."""
        with self.locked():
            self._upkeep.compact_all()

    @cached_property
    def _writable(self) -> "lancedb.table.Table":
        import lancedb  # slow to import, and readers never need it

        return lancedb.connect(self._path.parent).open_table(self._path.stem)

    def _commit(self, write: Callable[["lancedb.table.Table"], object]) -> None:
        with self.locked() as before:
            if time.monotonic() > self._pruned + GRACE.total_seconds():
                self._upkeep.prune_expired()
                self._pruned = time.monotonic()
            self._writable.checkout_latest()
            # LanceDB's write would go on after Ctrl-C. This waits for it, and so keeps the lock.
            with self._upkeep.durably(), ThreadPoolExecutor(1) as pool:
                pool.submit(write, self._writable).result()
            if before.version % MERGE_EVERY == 0:
                with suppress(OSError):  # the write stands, even if there is no room to tidy
                    self._upkeep.compact_small()


def _among(ids: Collection[str]) -> str:
    """A predicate on ids. In hexadecimal, no character of an id can be read as SQL."""
    listed = ", ".join(f"X'{id_.encode().hex()}'" for id_ in ids)
    return f"CAST(id AS BINARY) IN ({listed})"
