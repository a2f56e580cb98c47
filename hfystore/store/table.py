"""The Lance table: the truth, from which all else is derived."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import lance

from hfystore.errors import HfyError, StoreError, first_line
from hfystore.store import folder as folders
from hfystore.store.arrow import Row, to_table
from hfystore.store.snapshot import Snapshot

if TYPE_CHECKING:
    import lancedb

T = TypeVar("T")

_UPKEEP_EVERY = 16  # versions; as many older ones stay for the readers that are still on them
_SMALL_FRAGMENT = 4 << 20  # bytes
_FRAGMENT_ROWS = 1 << 14
_COMPACTION_BATCH = 64  # rows; Lance's default holds gigabytes of ragged rows at once
_READ_ATTEMPTS = 8


class Table:
    """Writes go through LanceDB, one commit each. Reads use an unchanging snapshot."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self._name = name
        self._process = os.getpid()
        self._refreshing = threading.Lock()
        self._closed = False
        try:
            self._snapshot = Snapshot(lance.dataset(folder / f"{name}.lance"))
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read the table in {folder}: {first_line(error)}") from error

    def close(self) -> None:
        self._closed = True

    def check_usable(self) -> None:
        if self._closed:
            raise StoreError(f"{self.folder} was closed: open it again")
        if os.getpid() != self._process:
            raise StoreError("an open bank cannot cross a fork: start workers with 'spawn'")

    def latest(self) -> Snapshot:
        """The newest version, whoever wrote it."""
        self.check_usable()
        with self._refreshing:
            dataset = self._snapshot.dataset
            if (version := dataset.latest_version) != self._snapshot.version:
                self._snapshot = Snapshot(dataset.checkout_version(version))
            return self._snapshot

    def read(self, reader: Callable[[Snapshot], T]) -> T:
        """Run `reader` on the newest version, and again if that one is pruned under it."""
        attempt = 0
        while True:
            try:
                return reader(self.latest())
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

    def replace(self, rows: Sequence[Row]) -> None:
        """Put these rows in place of all rows of their documents."""
        ids, cells = {row["id"] for row in rows}, to_table(rows, self._snapshot.dataset.schema)
        with self._committing() as table:
            if not len(self.latest().rows_of_ids(list(ids))):  # several times faster than a merge
                table.add(cells)
                return
            (
                table.merge_insert(["id", "part"])
                .when_matched_update_all()
                .when_not_matched_insert_all()
                .when_not_matched_by_source_delete(_among(ids))
                .execute(cells)
            )

    def delete(self, ids: Sequence[str]) -> None:
        with self._committing() as table:
            table.delete(_among(set(ids)))

    def set_cells(self, id_: str, cells: Row) -> None:
        """Change small cells in every row of one document."""
        with self._committing() as table:
            table.update(_among({id_}), cells)

    def compact(self) -> None:
        """Merge fragments, and remove deleted rows and old versions from the disk."""
        with self.locked():
            self._compact([], keep_versions=1)

    @cached_property
    def _writable(self) -> "lancedb.table.Table":
        import lancedb  # slow to import, and readers never need it

        return lancedb.connect(self.folder).open_table(self._name)

    @contextmanager
    def _committing(self) -> Iterator["lancedb.table.Table"]:
        with self.locked() as before:
            self._writable.checkout_latest()
            yield self._writable
            if before.version % _UPKEEP_EVERY == 0:
                settled = [f.fragment_id for f in self._fresh().get_fragments() if _is_settled(f)]
                self._compact(settled, keep_versions=_UPKEEP_EVERY)

    def _fresh(self) -> lance.LanceDataset:
        """A handle of our own: compaction moves the one that it runs on to a new version."""
        return lance.dataset(self._snapshot.dataset.uri)

    def _compact(self, untouched: list[int], keep_versions: int) -> None:
        dataset = self._fresh()
        dataset.optimize.compact_files(
            target_rows_per_fragment=_FRAGMENT_ROWS,
            materialize_deletions_threshold=0.0,
            excluded_fragment_ids=untouched,
            batch_size=_COMPACTION_BATCH,
            num_threads=1,
        )
        # The lock rules out a write in progress, so files that no version names are garbage.
        dataset.cleanup_old_versions(retain_versions=keep_versions, delete_unverified=True)


def _is_settled(fragment: lance.LanceFragment) -> bool:
    """Large and mostly alive: rewriting it would cost more than it saves."""
    size = sum(file.file_size_bytes or 0 for file in fragment.data_files())
    return size >= _SMALL_FRAGMENT and fragment.num_deletions * 3 < fragment.physical_rows


def _among(ids: set[str]) -> str:
    """A predicate on ids. In hexadecimal, no character of an id can be read as SQL."""
    listed = ", ".join(f"X'{id_.encode().hex()}'" for id_ in ids)
    return f"CAST(id AS BINARY) IN ({listed})"
