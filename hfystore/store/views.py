"""Keeping the index up with the table."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from hfystore.errors import first_line
from hfystore.store.codecs import Codec
from hfystore.store.hot import HotMemories
from hfystore.store.indexing.builder import Builder
from hfystore.store.indexing.index import Index
from hfystore.store.indexing.shelf import Shelf
from hfystore.store.snapshot import Snapshot
from hfystore.store.view import SCAN_TOKENS, View

_DAMAGE = OSError, ValueError, LookupError, TypeError
_PATIENCE = 1 << 21  # tokens; with more outside the index, waiting for it beats scanning them
_RETRY = 600  # seconds
_log = logging.getLogger("hfystore")


class Views:
    """Gives a searchable view of any snapshot. One thread or process indexes at a time."""

    def __init__(self, new_shelf: Callable[[], Shelf], codec: Codec, device: torch.device) -> None:
        self._new_shelf, self._codec, self._device = new_shelf, codec, device
        self._shelf = new_shelf()
        self._hot = HotMemories(codec.width)
        self._loaded: tuple[Any, Index] = None, Index()  # a listing, and what it lists
        self._view: View | None = None
        self._failed: float | None = None  # when the index last could not be saved

    def of(self, snapshot: Snapshot) -> View:
        view = self._view
        if view is None or view.snapshot is not snapshot or view.waiting:
            view = self._laid_over(snapshot)
        if view.waiting and (self._failed is None or time.monotonic() > self._failed + _RETRY):
            try:
                with self._shelf.locked(view.waiting > _PATIENCE) as ours:
                    if ours and (view := self._laid_over(snapshot)).waiting:
                        self._save(self._builder(snapshot).covering(view.index))
                        view, self._failed = self._laid_over(snapshot), None
            except OSError as error:
                if "lance" in str(error).lower():  # it is the table that could not be read
                    raise
                if self._failed is None:
                    _log.warning("searches scan, as the index was not saved: %s", first_line(error))
                self._failed = time.monotonic()
        return view

    def optimize(self, snapshot: Snapshot) -> None:
        """Cover every row in one segment, and keep no trace of deleted ones."""
        with self._shelf.locked(wait=True):
            view, builder = self._laid_over(snapshot), self._builder(snapshot)
            if snapshot.tokens <= SCAN_TOKENS:
                self._save(Index())
            elif view.has_dead or snapshot.tokens > 1.5 * view.index.trained_on:
                self._save(builder.trained())
            else:
                self._save(builder.merged(builder.covering(view.index)))

    def repair(self, snapshot: Snapshot) -> list[str]:
        """Build the index again if its files are damaged or disagree with the table; says why."""
        self._shelf, self._loaded, self._view = self._new_shelf(), (None, Index()), None
        with self._shelf.locked(wait=True):
            try:
                index = Index.load(self._shelf.listing(), self._shelf, self._codec.dim)
                fault = self._builder(snapshot).disagreement(index)
            except _DAMAGE as error:
                is_new = isinstance(error, FileNotFoundError) and snapshot.tokens <= SCAN_TOKENS
                fault = None if is_new else f"it could not be read ({first_line(error)})"
            if fault:
                is_small = snapshot.tokens <= SCAN_TOKENS
                self._save(Index() if is_small else self._builder(snapshot).trained())
        return [f"the index, as {fault}"] if fault else []

    def _builder(self, snapshot: Snapshot) -> Builder:
        return Builder(self._shelf, snapshot, self._codec, self._device)

    def _laid_over(self, snapshot: Snapshot) -> View:
        index, view = self._saved(), self._view
        if view is None or view.snapshot is not snapshot or view.index is not index:
            view = self._view = View(snapshot, index, self._hot)
        return view

    def _saved(self) -> Index:
        """The newest index. If that is missing or damaged, the last one that we could read."""
        with suppress(*_DAMAGE):
            if (listing := self._shelf.listing()) != self._loaded[0]:
                self._loaded = listing, Index.load(listing, self._shelf, self._codec.dim)
        return self._loaded[1]

    def _save(self, index: Index) -> None:
        self._loaded, self._view = (index.save(self._shelf), index), None
