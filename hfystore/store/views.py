"""Keeping the index up with the table, in memory and on disk."""

import threading
from contextlib import suppress
from pathlib import Path

import torch

from hfystore.store import index as indexes
from hfystore.store.codecs import Codec
from hfystore.store.hot import HotMemories
from hfystore.store.index import Index
from hfystore.store.snapshot import Snapshot
from hfystore.store.view import SCAN_TOKENS, View

_UNINDEXED_TOKENS = 1 << 14  # every search scans these
_RETRAIN_GROWTH = 3  # times the tokens at training; dead tokens count, so churn retrains too
_UNSAVED_SHARE = 0.1  # the next process to open the store indexes this much again


class Views:
    """Gives a searchable view of any snapshot. Safe for threads."""

    def __init__(self, folder: Path, codec: Codec, device: torch.device) -> None:
        self._folder, self._codec, self._device = folder, codec, device
        self._hot = HotMemories()
        self._lock = threading.Lock()
        self._index = self._saved = Index()
        self._stamp: int | None = None  # of the file that `_saved` came from
        self._view: View | None = None

    def of(self, snapshot: Snapshot) -> View:
        with self._lock:
            if self._view is None or self._view.snapshot is not snapshot:
                self._view = self._caught_up(snapshot)
            return self._view

    def optimize(self, snapshot: Snapshot) -> None:
        """Cover every row, and keep no trace of deleted ones."""
        with self._lock:
            self._view = None
            self._reload()
            if snapshot.tokens <= SCAN_TOKENS:
                (self._folder / indexes.FILE).unlink(missing_ok=True)
                self._index = self._saved = Index()
                return
            has_dead = bool((self._index.rows(snapshot)[0] < 0).any())
            self._cover(
                snapshot, retrain=has_dead or snapshot.tokens > 1.5 * self._index.trained_on
            )
            self._save()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._save()

    def _caught_up(self, snapshot: Snapshot) -> View:
        view = View(snapshot, self._index, self._hot)
        if _waiting(view) and self._reload():  # a writer may have done the work already
            view = View(snapshot, self._index, self._hot)
        if not (waiting := _waiting(view)):
            return view
        retrain = self._index.size + waiting > _RETRAIN_GROWTH * self._index.trained_on
        self._cover(snapshot, retrain)
        if retrain or self._index.size > (1 + _UNSAVED_SHARE) * self._saved.size:
            with suppress(OSError):  # a read-only store is searched from memory
                self._save()
        return View(snapshot, self._index, self._hot)

    def _cover(self, snapshot: Snapshot, retrain: bool) -> None:
        # If this is cut short, FAISS holds slots that no uid list names: forget that index.
        index, self._index, stamp, self._stamp = self._index, Index(), self._stamp, None
        self._saved, saved = Index(), self._saved
        if retrain:
            index = indexes.build(snapshot, self._codec, self._device)
        elif len(index.rows(snapshot)[1]):
            index = index.extended(snapshot, self._codec, self._device)
        self._index, self._saved, self._stamp = index, saved, stamp

    def _reload(self) -> bool:
        """Take up the saved index if it is not the one that we know."""
        if (stamp := self._file_stamp()) == self._stamp:
            return False
        self._stamp, loaded = stamp, indexes.load(self._folder, self._device)
        self._index, self._saved = loaded or self._index, loaded or Index()
        return loaded is not None

    def _save(self) -> None:
        if self._index is not self._saved and self._index.tokens is not None:
            indexes.save(self._index, self._folder)
            self._saved, self._stamp = self._index, self._file_stamp()

    def _file_stamp(self) -> int | None:
        with suppress(OSError):
            return (self._folder / indexes.FILE).stat().st_mtime_ns
        return None


def _waiting(view: View) -> int:
    """The tokens outside the index, if they are enough to be worth adding; else 0."""
    tokens = int(view.snapshot.lengths[view.unindexed].sum())
    return tokens if tokens > _UNINDEXED_TOKENS and view.snapshot.tokens > SCAN_TOKENS else 0
