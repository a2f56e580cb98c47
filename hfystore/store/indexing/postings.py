"""An inverted index from integer terms to the passages that hold them."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from hfystore.store.arrow import flatten
from hfystore.store.indexing.shelf import ArrayFile, Shelf
from hfystore.store.snapshot import Snapshot

SEGMENT = 1 << 22  # postings; bounds the memory of one sort


class Postings(NamedTuple):
    """One unchanging segment. Term n's postings are `offsets[n]` to `offsets[n + 1]`."""

    terms: np.ndarray  # sorted, each once
    offsets: np.ndarray
    slots: np.ndarray
    counts: np.ndarray
    file: ArrayFile | None = None

    @classmethod
    def read(cls, file: ArrayFile, known_slots: int) -> Self:
        terms, offsets, slots = (array.view(np.uint32) for array in file.arrays[:3])
        sized = len(offsets) == len(terms) + 1 and len(file.arrays[3]) == len(slots)
        if not sized or offsets.max() > len(slots) or slots.max() >= known_slots:
            raise ValueError("the postings point outside their arrays")
        file.release()
        return cls(terms, offsets, slots, file.arrays[3], file)

    def ranges(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each wanted term's postings start and end."""
        left, right = (np.searchsorted(self.terms, wanted, side) for side in ("left", "right"))
        return self.offsets[left].astype(np.int64), self.offsets[right].astype(np.int64)

    def triples(self) -> np.ndarray:
        """[3, postings]: term, slot and count."""
        return np.stack([np.repeat(self.terms, np.diff(self.offsets)), self.slots, self.counts])


def extend(
    segments: tuple[Postings, ...],
    snapshot: Snapshot,
    rows: np.ndarray,
    first_slot: int,
    shelf: Shelf | None = None,
) -> tuple[Postings, ...]:
    """The segments with these rows added, in slots from `first_slot`; in files, given a shelf."""
    built = list(segments)
    for triples in _read(snapshot, rows, first_slot):
        # Merging only segments of a like size keeps their number, and the work, logarithmic.
        while built and len(built[-1].slots) < min(2 * triples.shape[1], SEGMENT // 2):
            triples = np.concatenate([built.pop().triples(), triples], 1)
        terms, slots, counts = triples[:, np.argsort(triples[0])]
        starts = np.flatnonzero(np.r_[True, terms[1:] != terms[:-1]])
        offsets = np.r_[starts, len(terms)].astype(np.uint32)
        arrays = terms[starts], offsets, slots.copy(), counts.astype(np.uint8)
        for array in arrays:
            array.flags.writeable = False  # as mapped ones are, or Numba compiles twice
        slots_so_far = first_slot + len(rows)
        built.append(
            Postings.read(shelf.write(arrays), slots_so_far) if shelf else Postings(*arrays)
        )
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
