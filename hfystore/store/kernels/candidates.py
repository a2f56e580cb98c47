"""From FAISS's hits on tokens to the passages that are worth an exact score."""

import numpy as np
from numba import carray

from hfystore.store.kernels.simd import LANES, kernel, larger, load, pointer, prefetch, splat, store

_TRUST = 0.75  # in a centroid's cosine as a stand-in for that of a token near it


@kernel
def score_hits(
    cosines: np.ndarray,  # [query tokens, hits], best first
    slots: np.ndarray,  # [query tokens, hits]; -1 fills a short list
    weights: np.ndarray,  # [query tokens]
    rows: np.ndarray,  # the row of each slot; -1 for one that must not be found
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slots that were hit and their rough scores; and for each hit, its slot's place or -1.

    A rough score adds up, for each query token, the best hit above that token's weakest hit.
    """
    size = 2
    while size < 2 * min(slots.size, len(rows)):
        size *= 2
    table = np.full(size, -1, np.int32)  # a hash table, so that the bank's size costs nothing
    found, seen = np.empty(size // 2, np.int64), np.empty(size // 2, np.int32)
    rough, places = np.zeros(size // 2, np.float32), np.full(slots.shape, -1, np.int32)
    count = 0
    for token in range(len(slots)):
        hits = slots.shape[1]
        while hits and slots[token, hits - 1] < 0:
            hits -= 1
        for hit in range(hits):
            slot = slots[token, hit]
            if not 0 <= slot < len(rows) or rows[slot] < 0:
                continue
            at = slot * 2654435761 & size - 1
            while table[at] >= 0 and found[table[at]] != slot:
                at = at + 1 & size - 1
            if table[at] < 0:
                table[at], found[count], seen[count] = count, slot, -1
                count += 1
            place = table[at]
            if seen[place] != token:
                seen[place], places[token, hit] = token, place
                margin = cosines[token, hit] - cosines[token, hits - 1] + 1e-3
                rough[place] += weights[token] * margin
    return found[:count], rough[:count], places


@kernel
def estimate_maxsim(
    chosen: np.ndarray,  # places in `found`
    found: np.ndarray,
    places: np.ndarray,
    cosines: np.ndarray,
    weights: np.ndarray,
    centroids: np.ndarray,  # [sets, lists, LANES]: the query's cosines with every centroid
    sketches: np.ndarray,  # [slots, 2]: the address and length of each one's uint16 list numbers
) -> np.ndarray:
    """MaxSim of the chosen slots, from their hits or else the centroids of their tokens."""
    sets, lists = centroids.shape[:2]
    best = np.empty((len(chosen), sets * LANES), np.float32)
    order = np.full(len(found), -1, np.int32)
    for n, place in enumerate(chosen):
        order[place] = n
        slot, following = found[place], found[chosen[min(n + 1, len(chosen) - 1)]]
        for line in range(0, 2 * sketches[following, 1], 64):
            prefetch(sketches[following, 0] + line)
        sketch = carray(pointer(sketches[slot, 0]), sketches[slot, 1], np.uint16)
        for lanes in range(sets):
            front = back = splat(-1)
            for at in range((len(sketch) + 1) // 2):  # from both ends, for two chains of maxima
                front = larger(front, load(centroids, lanes * lists + (sketch[at] & lists - 1)))
                back = larger(back, load(centroids, lanes * lists + (sketch[~at] & lists - 1)))
            store(best, n * sets + lanes, larger(front, back) * splat(_TRUST))
    scores = np.zeros(len(chosen), np.float32)
    for token in range(len(places)):
        for hit in range(places.shape[1]):
            n = order[places[token, hit]] if places[token, hit] >= 0 else -1
            if n >= 0:
                best[n, token] = max(best[n, token], cosines[token, hit])
        for n in range(len(chosen)):
            scores[n] += weights[token] * best[n, token]
    return scores
