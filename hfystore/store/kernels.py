"""CPU kernels. `hopfield.similarity.profile` is the reference for `profile_codes`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import carray, njit

from hfystore.hopfield.similarity import BLOCK, LEAD_GAIN
from hfystore.store.simd import LANES, TILE, match_tile, pointer


def kernel(function: Callable[..., Any]) -> Any:
    compiled = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
    return compiled


@kernel
def profile_codes(
    addresses: np.ndarray,  # [memories]: where each one's codes lie; the caller keeps them alive
    lengths: np.ndarray,  # [memories]
    leads: np.ndarray,  # [memories]
    width: int,  # bytes a token
    bits: int,
    query: np.ndarray,  # [sets, dim / 4, LANES, 4] int8
    affine: np.ndarray,  # [sets, 2, LANES]
    weights: np.ndarray,  # [sets * LANES]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cosines and their reductions in one pass over the codes, which are read where they lie."""
    sets, dim = len(query), query.shape[1] * 4
    size = dim * bits // 8
    best = np.full((len(lengths), sets * LANES), -np.inf, np.float32)
    frequency = np.zeros((len(lengths), sets * LANES), np.float32)
    window = np.full(len(lengths), -np.inf, np.float32)
    levels = np.empty((TILE, dim), np.uint8)
    factors = np.empty((2, TILE), np.float32)
    totals = np.empty((sets, 2, LANES), np.float32)
    previous = np.empty(sets * LANES, np.float32)
    for memory in range(len(lengths)):
        length = lengths[memory]
        codes = carray(pointer(addresses[memory]), (length, width), np.uint8)
        numbers = carray(pointer(addresses[memory]), (length, width // 4), np.float32)
        previous[:] = -np.inf
        for block in range(0, length, BLOCK):
            for lanes in range(sets):
                for lane in range(LANES):
                    totals[lanes, 0, lane] = -np.inf
                    totals[lanes, 1, lane] = 0
            for tile in range(block, min(block + BLOCK, length), TILE):
                for row in range(TILE):
                    token = min(tile + row, length - 1)  # a repeat cannot change a maximum
                    _unpack(codes[token], size, bits, levels[row])
                    factors[0, row] = numbers[token, size // 4]
                    gain = LEAD_GAIN if token < leads[memory] else 1.0
                    factors[1, row] = gain if tile + row < length else 0.0
                for lanes in range(sets):
                    match_tile(levels, factors, query[lanes], affine[lanes], totals[lanes])
            near = np.float32(0)
            for lanes in range(sets):
                for lane in range(LANES):
                    n, found = lanes * LANES + lane, totals[lanes, 0, lane]
                    best[memory, n] = max(best[memory, n], found)
                    frequency[memory, n] += totals[lanes, 1, lane]
                    near += weights[n] * max(found, previous[n])
                    previous[n] = found
            window[memory] = max(window[memory], near)
    return best, frequency, window


@njit(inline="always")
def _unpack(codes: np.ndarray, size: int, bits: int, levels: np.ndarray) -> None:
    if bits == 8:
        for n in range(size):
            levels[n] = codes[n]
    else:
        high = levels[size:]
        for n in range(size):
            levels[n] = codes[n] & 15
            high[n] = codes[n] >> 4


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
def add_token_hits(
    scores: np.ndarray,  # [query tokens, hits], best first
    slots: np.ndarray,  # [query tokens, hits]; -1 fills a short list
    weights: np.ndarray,  # [query tokens]
    rows: np.ndarray,  # the row of each slot; -1 for one that is gone
    rough: np.ndarray,  # [rows]
) -> None:
    """Add to each row, for each query token, its best hit above that token's weakest hit."""
    seen = np.full(len(rough), -1, np.int32)
    for token in range(len(slots)):
        hits = slots.shape[1]
        while hits and slots[token, hits - 1] < 0:
            hits -= 1
        for hit in range(hits):
            slot = slots[token, hit]
            row = rows[slot] if 0 <= slot < len(rows) else -1
            if row >= 0 and seen[row] != token:
                seen[row] = token
                margin = scores[token, hit] - scores[token, hits - 1] + 1e-3
                rough[row] += weights[token] * margin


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
