"""One version of the table with the index laid over it: all that a search reads."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hfystore.store import kernels, postings
from hfystore.store.arrow import to_rows
from hfystore.store.hot import HotMemories
from hfystore.store.index import Index
from hfystore.store.matching import Memory, Probe
from hfystore.store.postings import Postings
from hfystore.store.snapshot import Snapshot

SCAN_TOKENS = 1 << 16  # up to here a scan costs no more than the index
PROBES = 8  # lists searched for each query token
HITS = 1024  # tokens kept for each query token
_CACHED_TOKENS = 1 << 18  # a larger read would only flush the cache
_CUE_TOKENS = 64  # of a long query, the heaviest tokens find the candidates
_POSTINGS_READ = 1 << 16


class View:
    def __init__(self, snapshot: Snapshot, index: Index, hot: HotMemories) -> None:
        self.snapshot, self.index, self._hot = snapshot, index, hot
        self._rows, self.unindexed = index.rows(snapshot)
        self._has_dead = bool((self._rows < 0).any())

    def everything(self, allowed: np.ndarray | None) -> np.ndarray:
        return np.arange(len(self.snapshot)) if allowed is None else np.flatnonzero(allowed)

    def by_tokens(
        self, probe: Probe, count: int, allowed: np.ndarray | None, effort: float = 1.0
    ) -> np.ndarray:
        """Candidate rows: FAISS's best `count` of those allowed, and all that it does not cover."""
        lengths, index = self.snapshot.lengths, self.index
        tokens = self.snapshot.tokens if allowed is None else int(lengths[allowed].sum())
        if index.tokens is None or tokens <= SCAN_TOKENS:
            return self.everything(allowed)
        rows, fresh = self._rows, self.unindexed
        if allowed is not None:
            rows, fresh = np.where(allowed[rows], rows, -1), fresh[allowed[fresh]]
        cues = np.argsort(-probe.weights)[: min(_CUE_TOKENS, np.count_nonzero(probe.weights))]
        # Hits in rows that are dead or filtered out are wasted, so ask for that many more.
        effort *= max(1.0, index.size / tokens)
        while (probes := math.ceil(PROBES * effort)) <= index.tokens.lists // 4:
            with index.lock:
                hits = index.tokens.search(probe.units[cues], probes, math.ceil(HITS * effort))
            rough = np.zeros(len(lengths), np.float32)
            kernels.add_token_hits(*hits, probe.weights[cues], rows, rough)
            if len(found := _best(rough, count)) == count:
                return np.concatenate([found, fresh])
            effort *= 4
        return self.everything(allowed)

    def by_terms(
        self,
        terms: np.ndarray,
        weights: np.ndarray,
        halves: np.ndarray,
        count: int,
        allowed: np.ndarray | None,
    ) -> np.ndarray:
        """Candidate rows: the best `count` by `sum(weight * n / (n + halves[row]))` over terms."""
        ranges = [segment.ranges(terms) for segment, _ in self._postings]
        sizes = sum((ends - starts for starts, ends in ranges), np.zeros(len(terms), np.int64))
        # The common terms have most of the postings and little of the weight.
        rarest = np.argsort(sizes)
        read = np.cumsum(sizes[rarest]) - sizes[rarest]
        rarest = rarest[read < _POSTINGS_READ]
        rough = np.zeros(len(self.snapshot), np.float32)
        for (segment, rows), (starts, ends) in zip(self._postings, ranges, strict=True):
            found = starts[rarest], ends[rarest], segment.slots, segment.counts
            kernels.add_postings(*found, weights[rarest], rows, halves, rough)
        return _best(rough if allowed is None else rough * allowed, count)

    def frequencies(self, terms: np.ndarray) -> np.ndarray:
        """[terms]: how many passages hold each. Exact, whatever the index covers."""
        total = np.zeros(len(terms), np.int64)
        for segment, rows in self._postings:
            starts, ends = segment.ranges(terms)
            if self._has_dead:
                total += kernels.count_postings(starts, ends, segment.slots, rows)
            else:
                total += ends - starts
        return total

    def memories(self, rows: np.ndarray) -> Iterator[list[Memory]]:
        """The rows' memories, in order, in batches of bounded size."""
        if self.snapshot.lengths[rows].sum() > _CACHED_TOKENS:
            for _, cells in self.snapshot.batches(rows, Memory.COLUMNS):
                yield [Memory(**row) for row in to_rows(cells)]
        elif len(rows):
            yield self._hot.fetch(self.snapshot, rows)

    @cached_property
    def _postings(self) -> list[tuple[Postings, np.ndarray]]:
        """Each segment, with the row of each of its slots."""
        fresh = postings.extend((), self.snapshot, self.unindexed, 0)
        return [(segment, self._rows) for segment in self.index.postings] + [
            (segment, self.unindexed) for segment in fresh
        ]


def _best(rough: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows with a rough score above zero, in no order."""
    rows = np.flatnonzero(rough > 0)
    return rows if len(rows) <= count else rows[np.argpartition(-rough[rows], count)[:count]]
