"""Counting terms, in passages and in postings."""

import numpy as np

from hfystore.store.kernels.simd import kernel


@kernel
def count_terms(
    terms: np.ndarray, counts: np.ndarray, offsets: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """How often each wanted term is in each passage, [passages, wanted]. All terms are sorted."""
    found = np.zeros((len(offsets) - 1, len(wanted)), np.float32)
    for passage in range(len(offsets) - 1):
        at, end = offsets[passage], offsets[passage + 1]
        for n, term in enumerate(wanted):
            while at < end and terms[at] < term:
                at += 1
            if at < end and terms[at] == term:
                found[passage, n] = counts[at]
    return found


@kernel
def count_postings(
    starts: np.ndarray, ends: np.ndarray, slots: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """How many postings of each term belong to a row that is still there."""
    live = np.zeros(len(starts), np.int64)
    for term in range(len(starts)):
        for at in range(starts[term], ends[term]):
            live[term] += rows[slots[at]] >= 0
    return live


@kernel
def add_postings(
    starts: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,  # [terms]
    rows: np.ndarray,  # the row of each slot
    halves: np.ndarray,  # [rows]: the count at which a term gives half its weight
    rough: np.ndarray,  # [rows]
) -> None:
    for term in range(len(starts)):
        for at in range(starts[term], ends[term]):
            row = rows[slots[at]]
            if row >= 0:
                rough[row] += weights[term] * counts[at] / (counts[at] + halves[row])
