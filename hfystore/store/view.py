"""One version of the table with the index laid over it: all that a search reads."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from hfystore.store.arrow import to_rows
from hfystore.store.hot import HotMemories
from hfystore.store.indexing import postings
from hfystore.store.indexing.index import Index, Reach, highest
from hfystore.store.indexing.postings import Postings
from hfystore.store.kernels.cosines import KEPT_SETS
from hfystore.store.kernels.simd import LANES
from hfystore.store.kernels.terms import add_postings, count_postings
from hfystore.store.matching import Memory, Probe
from hfystore.store.snapshot import Snapshot

SCAN_TOKENS = 1 << 16  # up to here a scan costs no more than the index
REACH = Reach(probes=8, hits=512, sketches=1024)  # at an effort of 1, up to a million tokens
_UNINDEXED_TOKENS = 1 << 14  # every search scans these
_CACHED_TOKENS = 1 << 18  # a larger read would only flush the cache
_WORTH_SKETCHING = 4  # times the candidates that are wanted
_POSTINGS_READ = 1 << 16


def is_worth_indexing(tokens: int) -> bool:
    return tokens > _UNINDEXED_TOKENS


class View:
    def __init__(self, snapshot: Snapshot, index: Index, hot: HotMemories) -> None:
        self.snapshot, self.index, self._hot = snapshot, index, hot
        self._rows, self.unindexed = index.rows(snapshot)
        self.has_dead = bool((self._rows < 0).any())
        self._selected: tuple[np.ndarray, int, np.ndarray, np.ndarray] | None = None
        outside = int(snapshot.lengths[self.unindexed].sum())
        # The tokens outside the index, if they are enough to be worth adding.
        self.waiting = outside * (is_worth_indexing(outside) and snapshot.tokens > SCAN_TOKENS)

    def everything(self, allowed: np.ndarray | None) -> np.ndarray:
        return np.arange(len(self.snapshot)) if allowed is None else np.flatnonzero(allowed)

    def by_tokens(
        self, probe: Probe, count: int, allowed: np.ndarray | None, effort: float = 1.0
    ) -> np.ndarray:
        """Candidate rows: FAISS's best `count` of those allowed, and all that it does not cover."""
        index, (tokens, rows, fresh) = self.index, self._selection(allowed)
        if index.codebook is None or tokens <= SCAN_TOKENS:
            return self.everything(allowed)
        cues = probe.cues(KEPT_SETS * LANES)
        growth = max(1.0, tokens / 1e6) ** 0.5  # in a larger store, each word is in more passages
        sketches = math.ceil(REACH.sketches * growth * effort**0.75)
        # Hits in rows that are dead or filtered out are wasted, so ask for more.
        effort *= max(1.0, index.tokens / tokens) ** 0.75
        while (probes := math.ceil(REACH.probes * effort)) <= index.codebook.lists // 4:
            hits = math.ceil(REACH.hits * growth * max(effort, effort**0.75))
            reach = Reach(probes, hits, sketches)
            each = [index.search(*group, rows, count, reach) for group in cues]
            if len(found := np.unique(np.concatenate(each)) if each[1:] else each[0]) >= count:
                return np.concatenate([found, fresh])
            effort *= 4
        return self.everything(allowed)

    def by_sketches(
        self, probe: Probe, count: int, allowed: np.ndarray | None
    ) -> np.ndarray | None:
        """A rougher `by_tokens`, for what a narrow filter leaves of a large store; or None.

        To read so many scattered rows from the table would take most of a search's time.
        """
        tokens, rows, fresh = self._selection(allowed)
        if allowed is None or tokens > SCAN_TOKENS or self.index.codebook is None:
            return None
        if len(slots := np.flatnonzero(rows >= 0)) <= _WORTH_SKETCHING * count:
            return None
        scores = sum(self.index.estimate(*group, slots) for group in probe.cues(KEPT_SETS * LANES))
        return np.concatenate([rows[slots[highest(np.asarray(scores), count)]], fresh])

    def _selection(self, allowed: np.ndarray | None) -> tuple[int, np.ndarray, np.ndarray]:
        """Of what a filter allows: its tokens, the row of each slot or -1, and the rows without."""
        if allowed is None:
            return self.snapshot.tokens, self._rows, self.unindexed
        if (last := self._selected) is None or last[0] is not allowed:
            tokens = int(self.snapshot.lengths[allowed].sum(dtype=np.int64))
            rows = np.where(np.append(allowed, False)[self._rows], self._rows, -1)
            last = self._selected = allowed, tokens, rows, self.unindexed[allowed[self.unindexed]]
        return last[1:]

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
            add_postings(*found, weights[rarest], rows, halves, rough)
        matched = np.flatnonzero(rough > 0 if allowed is None else (rough > 0) & allowed)
        return matched[highest(rough[matched], count)]

    def frequencies(self, terms: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """[terms]: how many passages hold each. Exact, whatever the index covers."""
        total = np.zeros(len(terms), np.int64)
        for segment, rows in self._postings:
            starts, ends = segment.ranges(terms)
            if allowed is not None:
                is_indexed = rows is self._rows
                rows = (
                    self._selection(allowed)[1] if is_indexed else np.where(allowed[rows], rows, -1)
                )
            if self.has_dead or allowed is not None:
                total += count_postings(starts, ends, segment.slots, rows)
            else:
                total += ends - starts
        return total

    def memories(self, rows: np.ndarray) -> Iterator[list[Memory]]:
        """The rows' memories, in order, in batches of bounded size."""
        if self.snapshot.lengths[rows].sum() > _CACHED_TOKENS:
            for _, cells in self.snapshot.batches(rows, Memory.columns(self.snapshot.names)):
                yield [Memory(**row) for row in to_rows(cells)]
        elif len(rows):
            yield self._hot.fetch(self.snapshot, rows)

    def read_ahead(self, shortlists: Sequence[np.ndarray]) -> None:
        """Fetch several queries' candidates in one read, if the cache will keep them."""
        if len(shortlists) > 1:
            rows = np.unique(np.concatenate(shortlists))
            if self.snapshot.lengths[rows].sum() <= _CACHED_TOKENS:
                self._hot.fetch(self.snapshot, rows)

    @cached_property
    def _postings(self) -> list[tuple[Postings, np.ndarray]]:
        """Each segment, with the row of each of its slots."""
        fresh = postings.extend((), self.snapshot, self.unindexed, 0)
        return [(segment, self._rows) for segment in self.index.postings] + [
            (segment, self.unindexed) for segment in fresh
        ]
