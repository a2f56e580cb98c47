"""Keeping a table's files few, small and safely on the disk. The caller holds the write lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import lance

from hfystore.store import folder as folders

MERGE_EVERY = 16  # versions; as many older ones stay for the readers that are still on them
GRACE = timedelta(minutes=1)  # but none for longer than this
_SMALL_FRAGMENT = 4 << 20  # bytes
_FRAGMENT_BYTES = 512 << 20  # Lance reads as far ahead as it writes in one go
_BATCH_BYTES = 8 << 20  # Lance's default batch holds gigabytes of ragged rows at once


@dataclass(frozen=True)
class Upkeep:
    path: Path

    @contextmanager
    def durably(self) -> Iterator[None]:
        """Flush the files that a write adds, which Lance does not; or remove a failed write's."""
        before = folders.files_in(self.path)
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._prune(retain_versions=2 * MERGE_EVERY)
            raise
        folders.flush(self.path, folders.files_in(self.path) - before)

    def prune_expired(self) -> None:
        self._prune(older_than=GRACE)

    def compact_small(self) -> None:
        self._compact(everything=False)
        self._prune(retain_versions=MERGE_EVERY)

    def compact_all(self) -> None:
        self._compact(everything=True)
        self._prune(retain_versions=1)

    def _compact(self, everything: bool) -> None:
        dataset = lance.dataset(self.path)  # our own, as compaction moves it to a new version
        fragments = dataset.get_fragments()
        settled = [] if everything else [one.fragment_id for one in fragments if _is_settled(one)]
        row_bytes = 1 + sum(map(_size, fragments)) // max(
            1, sum(f.physical_rows for f in fragments)
        )
        with self.durably():
            dataset.optimize.compact_files(
                target_rows_per_fragment=1 + _FRAGMENT_BYTES // row_bytes,
                materialize_deletions_threshold=0.0,
                excluded_fragment_ids=settled,
                batch_size=min(64, 1 + _BATCH_BYTES // row_bytes),
                num_threads=1,
            )

    def _prune(self, **which: Any) -> None:
        # The lock rules out a write in progress, so files that no version names are garbage.
        lance.dataset(self.path).cleanup_old_versions(delete_unverified=True, **which)
        folders.remove(*self.path.glob("*/.tmp*"))  # of a killed write; Lance passes over them


def _size(fragment: lance.LanceFragment) -> int:
    return sum(file.file_size_bytes or 0 for file in fragment.data_files())


def _is_settled(fragment: lance.LanceFragment) -> bool:
    """Large and mostly alive: rewriting it would cost more than it saves."""
    large = _size(fragment) >= _SMALL_FRAGMENT
    return large and fragment.num_deletions * 3 < fragment.physical_rows
