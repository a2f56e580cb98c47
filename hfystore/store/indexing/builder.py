"""Training an index and adding rows to it, in bounded memory."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from hfystore.store.arrow import flatten
from hfystore.store.codecs import Codec
from hfystore.store.indexing import postings
from hfystore.store.indexing.codebook import SAMPLES_PER_LIST, Codebook, lists_for
from hfystore.store.indexing.index import Index
from hfystore.store.indexing.segment import Segment
from hfystore.store.indexing.shelf import Shelf
from hfystore.store.snapshot import Snapshot

_RUN_TOKENS = 1 << 19  # held in memory at a time
_SIZE_RATIO = 4  # a segment is at least this many times the next, so there are only a few
_RETRAIN_GROWTH = 3  # times the tokens at training; dead tokens count, so churn retrains too
_RETRAIN_DRIFT = 1.2  # times the mean squared distance from the centroids at training


@dataclass(frozen=True)
class Builder:
    shelf: Shelf
    snapshot: Snapshot
    codec: Codec
    device: torch.device

    def covering(self, index: Index) -> Index:
        """`index` with every row in it; or a new one, if they have outgrown or left its lists."""
        _, rows = index.rows(self.snapshot)
        if index.tokens + self.snapshot.lengths[rows].sum() > _RETRAIN_GROWTH * index.trained_on:
            return self.trained()
        index = self._extended(index, rows) if len(rows) else index
        usual = index.trained_error / index.trained_on + 0.01  # exact repeats leave no error at all
        return self.trained() if index.error / index.tokens > _RETRAIN_DRIFT * usual else index

    def trained(self) -> Index:
        lists = lists_for(self.snapshot.tokens)
        codebook = Codebook.train(self._sample(lists * SAMPLES_PER_LIST + 2048), lists, self.shelf)
        index = self._extended(Index(codebook), np.arange(len(self.snapshot)))
        return replace(index, trained_on=index.tokens, trained_error=index.error)

    def merged(self, index: Index) -> Index:
        if index.codebook is None or len(index.segments) == 1:
            return index
        return replace(
            index, segments=(Segment.merged(index.segments, index.codebook, self.shelf),)
        )

    def disagreement(self, index: Index) -> str | None:
        """How the index's statistics differ from those of the rows that it covers, if they do."""
        rows = index.rows(self.snapshot)[0]
        alive = rows[rows >= 0]
        if len(np.unique(alive)) < len(alive):
            return "it held a passage twice"
        tokens, terms = np.zeros((2, len(rows)), np.int64)
        for segment in index.segments:
            tokens += segment.tokens_by_slot(len(rows))
        for part in index.postings:
            terms += np.bincount(part.slots, minlength=len(rows))
        if not np.array_equal(tokens[rows >= 0], self.snapshot.lengths[alive]):
            return "its token counts were not the table's"
        stored = [
            np.diff(flatten(c["terms"])[1]) for _, c in self.snapshot.batches(alive, ["terms"])
        ]
        if not np.array_equal(terms[rows >= 0], np.concatenate([np.empty(0), *stored])):
            return "its term counts were not the table's"
        return None

    def _sample(self, count: int) -> torch.Tensor:
        snapshot, random = self.snapshot, np.random.default_rng(0)
        # A few tokens from each of many passages vary more than all tokens of a few.
        share = max(8 * count / snapshot.tokens, 4096 / len(snapshot))
        rows = np.flatnonzero(random.random(len(snapshot)) < share)
        wanted, picked = count / snapshot.lengths[rows].sum(), []
        for _, cells in snapshot.batches(rows, ["keys"]):
            codes = flatten(cells["keys"])[0]
            picked.append(codes[random.random(len(codes)) < wanted])
        return self.codec.units(random.permutation(np.concatenate(picked)), self.device)

    def _extended(self, index: Index, rows: np.ndarray) -> Index:
        assert index.codebook is not None
        snapshot, encode = self.snapshot, index.codebook.encoder(self.device)
        step = 1 << 13 if self.device.type == "cpu" else 1 << 16  # on a CPU, stay within its cache
        slot, error, new = len(index.uids), index.error, []
        for run in snapshot.groups(rows, _RUN_TOKENS):
            batches = (flatten(cells["keys"])[0] for _, cells in snapshot.batches(run, ["keys"]))
            pieces = (keys[at : at + step] for keys in batches for at in range(0, len(keys), step))
            encoded = (encode(self.codec.units(piece, self.device)) for piece in pieces)
            lists, codes, errors = zip(*encoded, strict=True)
            slots = np.arange(slot, slot + len(run)).repeat(snapshot.lengths[run])
            entries = slots, np.concatenate(lists), np.concatenate(codes)
            new.append(Segment.of(snapshot.uids[run], *entries, index.codebook, self.shelf))
            slot, error = slot + len(run), error + sum(errors)
        kept = list(index.segments)
        while kept and kept[-1].tokens < _SIZE_RATIO * sum(segment.tokens for segment in new):
            new.insert(0, kept.pop())
        kept.append(Segment.merged(new, index.codebook, self.shelf) if new[1:] else new[0])
        terms = postings.extend(index.postings, snapshot, rows, len(index.uids), self.shelf)
        return replace(index, segments=tuple(kept), postings=terms, error=error)
