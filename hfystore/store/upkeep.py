"""Keeping a table's files few, small and safe."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import Any

import lance
import pyarrow as pa

from hfystore.store import disk
from hfystore.store.folder import Folder
from hfystore.store.place import Place

MERGE_EVERY = 16  # versions; in a folder, as many older ones stay for the readers still on them
GRACE = timedelta(minutes=1)  # but none for longer than this
# In a bucket a writer finds its conflicts in the versions that came after the one that it read.
SHARED_GRACE = timedelta(hours=1)
_SMALL_FRAGMENT = 4 << 20  # bytes
_FRAGMENT_BYTES = 512 << 20  # Lance reads as far ahead as it writes in one go
_BATCH_BYTES = 8 << 20  # Lance's default batch holds gigabytes of ragged rows at once
_CACHE_BYTES = 4 << 20  # by default Lance keeps a gigabyte about files that are long gone


class Upkeep(ABC):
    def __init__(self, table: Place) -> None:
        self._table = table

    def dataset(self) -> lance.LanceDataset:
        options = self._table.options
        return lance.dataset(
            str(self._table), storage_options=options, metadata_cache_size_bytes=_CACHE_BYTES
        )

    def create(self, schema: pa.Schema) -> None:
        """An empty table, unless another machine is quicker."""
        try:
            lance.write_dataset(
                schema.empty_table(),
                str(self._table),
                data_storage_version="2.2",
                storage_options=self._table.options,
            )
        except OSError as error:
            try:
                self.dataset()
            except ValueError:
                raise error from None

    @abstractmethod
    def around_write(self, version: int) -> AbstractContextManager[None]: ...

    @abstractmethod
    def compact_all(self) -> None: ...

    def _compact(self, everything: bool) -> None:
        dataset = self.dataset()  # our own, as compaction moves it to a new version
        fragments = dataset.get_fragments()
        settled = [] if everything else [one.fragment_id for one in fragments if _is_settled(one)]
        row_bytes = 1 + sum(map(_size, fragments)) // max(
            1, sum(f.physical_rows for f in fragments)
        )
        dataset.optimize.compact_files(
            target_rows_per_fragment=1 + _FRAGMENT_BYTES // row_bytes,
            materialize_deletions_threshold=0.0,
            excluded_fragment_ids=settled,
            batch_size=min(64, 1 + _BATCH_BYTES // row_bytes),
            num_threads=1,
        )


class LocalUpkeep(Upkeep):
    """The caller holds the write lock."""

    def __init__(self, table: Folder) -> None:
        super().__init__(table)
        self._path, self._pruned = table.path, float("-inf")

    def create(self, schema: pa.Schema) -> None:
        super().create(schema)
        disk.flush(self._path)
        for folder in self._path.parents[:3]:
            disk.flush(folder, ())

    @contextmanager
    def around_write(self, version: int) -> Iterator[None]:
        if time.monotonic() > self._pruned + GRACE.total_seconds():
            self._prune(older_than=GRACE)
            self._pruned = time.monotonic()
        with self._durably():
            yield
        if version % MERGE_EVERY == 0:
            with suppress(OSError):  # the write stands, even if there is no room to tidy
                with self._durably():
                    self._compact(everything=False)
                self._prune(retain_versions=MERGE_EVERY)

    def compact_all(self) -> None:
        with self._durably():
            self._compact(everything=True)
        self._prune(retain_versions=1)

    @contextmanager
    def _durably(self) -> Iterator[None]:
        """Flush the files that a write adds, which Lance does not; or remove a failed write's."""
        before = disk.files_in(self._path)
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._prune(retain_versions=2 * MERGE_EVERY)
            raise
        disk.flush(self._path, disk.files_in(self._path) - before)

    def _prune(self, **which: Any) -> None:
        # The lock rules out a write in progress, so files that no version names are garbage.
        self.dataset().cleanup_old_versions(delete_unverified=True, **which)
        disk.remove(*self._path.glob("*/.tmp*"))  # of a killed write; Lance passes over them


class SharedUpkeep(Upkeep):
    """Others may be writing, so a file that no version names yet is left alone."""

    @contextmanager
    def around_write(self, version: int) -> Iterator[None]:
        yield
        if version % MERGE_EVERY == 0:
            with suppress(OSError, RuntimeError):  # it lost to a write, which matters more
                self._compact(everything=False)
                if version % MERGE_EVERY**2 < 2 * MERGE_EVERY:
                    self.dataset().cleanup_old_versions(SHARED_GRACE)

    def compact_all(self) -> None:
        for attempts_left in reversed(range(8)):
            try:
                self._compact(everything=True)
                break
            except (OSError, RuntimeError) as error:
                if not attempts_left or "conflict" not in str(error).lower():
                    raise
        self.dataset().cleanup_old_versions(SHARED_GRACE)


def _size(fragment: lance.LanceFragment) -> int:
    return sum(file.file_size_bytes or 0 for file in fragment.data_files())


def _is_settled(fragment: lance.LanceFragment) -> bool:
    """Large and mostly alive: rewriting it would cost more than it saves."""
    large = _size(fragment) >= _SMALL_FRAGMENT
    return large and fragment.num_deletions * 3 < fragment.physical_rows
