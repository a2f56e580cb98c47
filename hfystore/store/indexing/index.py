"""A whole index, which never changes: adding to it gives another that shares its files.

Each indexed passage has a slot, which records its uid. So the index can be laid over any version
of the table: a slot whose uid is gone is dead, and a row without a slot is scanned exactly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import faiss
import numpy as np

from hfystore.store.indexing.codebook import Codebook, one_thread
from hfystore.store.indexing.postings import Postings
from hfystore.store.indexing.segment import Segment
from hfystore.store.indexing.shelf import ArrayFile, Shelf
from hfystore.store.kernels.candidates import estimate_maxsim, score_hits
from hfystore.store.snapshot import Snapshot

_LAYOUT = 2  # an index of another layout is rebuilt


class Reach(NamedTuple):
    """How far a search looks."""

    probes: int  # lists for each query token
    hits: int  # tokens for each query token
    sketches: int  # passages whose MaxSim is estimated


@dataclass(frozen=True)
class Index:
    codebook: Codebook | None = None
    segments: tuple[Segment, ...] = ()  # in the order of their slots
    postings: tuple[Postings, ...] = ()
    trained_on: int = 0  # the tokens that the table held at training
    trained_error: float = 0.0  # their summed squared distance from their centroids
    error: float = 0.0  # the same for all tokens

    @classmethod
    def load(cls, listing: Any, shelf: Shelf, dim: int) -> Self:
        if listing["layout"] != _LAYOUT or listing["codebook"] is None:
            return cls()
        codebook = Codebook(shelf.read(listing["codebook"]), dim)
        segments = tuple(Segment(shelf.read(name), codebook) for name in listing["segments"])
        slots = sum(len(segment.uids) for segment in segments)
        postings = tuple(Postings.read(shelf.read(name), slots) for name in listing["postings"])
        tokens, *errors = map(float, listing["training"])
        return cls(codebook, segments, postings, int(tokens), *errors)

    def save(self, shelf: Shelf) -> Any:
        """Returns the listing."""
        segments, postings = (_names(parts) for parts in (self.segments, self.postings))
        codebook = self.codebook.file.name if self.codebook else None
        listing: dict[str, Any] = {"layout": _LAYOUT, "codebook": codebook, "segments": segments}
        listing |= {
            "postings": postings,
            "training": [self.trained_on, self.trained_error, self.error],
        }
        shelf.publish(listing, [codebook or "", *segments, *postings])
        return listing

    @cached_property
    def uids(self) -> np.ndarray:
        """[slots]."""
        return np.concatenate([np.empty(0, np.int64), *(part.uids for part in self.segments)])

    @cached_property
    def tokens(self) -> int:
        """Dead ones included."""
        return sum(segment.tokens for segment in self.segments)

    def rows(self, snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
        """The row of each slot (-1 if dead), and the rows that have no slot."""
        rows = snapshot.rows_of_uids(self.uids)
        covered = np.zeros(len(snapshot), bool)
        covered[rows[rows >= 0]] = True
        return rows, np.flatnonzero(~covered)

    def search(
        self, units: np.ndarray, weights: np.ndarray, rows: np.ndarray, count: int, reach: Reach
    ) -> np.ndarray:
        """Up to `count` of the slots' `rows`, for a query of at most 64 unit vectors."""
        assert self.codebook is not None
        nearest = self.codebook.centroids.nearest(units, reach.probes)
        each = [segment.search(units, nearest, reach.hits) for segment in self.segments]
        cosines, slots = each[0]
        if len(each) > 1:
            with one_thread():
                stacked = map(np.stack, zip(*each, strict=True))
                cosines, slots = faiss.merge_knn_results(*stacked, keep_max=True)
        found, rough, places = score_hits(cosines, slots, weights, rows)
        chosen = highest(rough, max(reach.sketches, 2 * count))
        estimates = estimate_maxsim(
            chosen, found, places, cosines, weights, nearest.table, self._sketches
        )
        return rows[found[chosen[highest(estimates, count)]]]

    def estimate(self, units: np.ndarray, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """[slots]: MaxSim from their sketches alone. For a few slots, no list need be scanned."""
        assert self.codebook is not None
        table, no_hits = self.codebook.centroids.nearest(units, 1).table, np.empty((len(units), 0))
        hits = no_hits.astype(np.int32), no_hits.astype(np.float32)
        return estimate_maxsim(np.arange(len(slots)), slots, *hits, weights, table, self._sketches)

    @cached_property
    def _sketches(self) -> np.ndarray:
        return np.concatenate([segment.sketches() for segment in self.segments])


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` highest scores, in no order."""
    return scores.argpartition(-count)[-count:] if count < len(scores) else np.arange(len(scores))


def _names(parts: tuple[Segment | Postings, ...]) -> list[str]:
    return [part.file.name for part in parts if isinstance(part.file, ArrayFile)]
