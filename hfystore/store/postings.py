"""An inverted index from integer terms to the passages that hold them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hfystore.store.arrow import flatten
from hfystore.store.snapshot import Snapshot

SEGMENT = 1 << 23  # postings; bounds the memory of one sort


class Postings(NamedTuple):
    """One unchanging segment. Term n's postings are `offsets[n]` to `offsets[n + 1]`."""

    terms: np.ndarray  # sorted, each once
    offsets: np.ndarray
    slots: np.ndarray
    counts: np.ndarray

    def ranges(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each wanted term's postings start and end."""
        left, right = (np.searchsorted(self.terms, wanted, side) for side in ("left", "right"))
        return self.offsets[left].astype(np.int64), self.offsets[right].astype(np.int64)

    def is_sound(self, slots: int) -> bool:
        """Whether the kernels, which check no bounds, can be given this segment."""
        sized = len(self.offsets) == len(self.terms) + 1 and len(self.counts) == len(self.slots)
        unsigned = self.offsets.dtype == self.slots.dtype == np.uint32
        return bool(
            sized
            and unsigned
            and self.offsets.max() <= len(self.slots)
            and self.slots.max() < slots
        )

    def triples(self) -> np.ndarray:
        """[3, postings]: term, slot and count."""
        return np.stack([np.repeat(self.terms, np.diff(self.offsets)), self.slots, self.counts])


def extend(
    segments: tuple[Postings, ...], snapshot: Snapshot, rows: np.ndarray, first_slot: int
) -> tuple[Postings, ...]:
    """The segments with these rows added, in slots from `first_slot`."""
    built = list(segments)
    for triples in _read(snapshot, rows, first_slot):
        # Merging only segments of a like size keeps their number, and the work, logarithmic.
        while built and len(built[-1].slots) < min(2 * triples.shape[1], SEGMENT // 2):
            triples = np.concatenate([built.pop().triples(), triples], 1)
        terms, slots, counts = triples[:, np.argsort(triples[0])]
        starts = np.flatnonzero(np.r_[True, terms[1:] != terms[:-1]])
        offsets = np.r_[starts, len(terms)].astype(np.uint32)
        built.append(Postings(terms[starts], offsets, slots.copy(), counts.astype(np.uint8)))
    return tuple(built)


def _read(snapshot: Snapshot, rows: np.ndarray, slot: int) -> Iterator[np.ndarray]:
    pending: list[np.ndarray] = []
    for part, cells in snapshot.batches(rows, ["terms", "counts"]):
        (terms, offsets), (counts, _) = flatten(cells["terms"]), flatten(cells["counts"])
        slots = np.repeat(np.arange(slot, slot + len(part), dtype=np.uint32), np.diff(offsets))
        slot += len(part)
        if len(terms):
            pending.append(np.stack([terms, slots, counts]))
        if sum(triples.shape[1] for triples in pending) >= SEGMENT:
            yield np.concatenate(pending, 1)
            pending = []
    if pending:
        yield np.concatenate(pending, 1)
