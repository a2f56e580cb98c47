"""Cosines between a query and integer codes, reduced as they are computed."""

import numpy as np
from numba import carray, njit

from hfystore.hopfield.similarity import BLOCK, LEAD_GAIN
from hfystore.store.kernels.simd import (
    LANES,
    TILE,
    any_above,
    dot_tile,
    kernel,
    larger,
    load,
    pointer,
    prefetch,
    splat,
    store,
)

KEPT_SETS = 4


@kernel
def to_lanes(vectors: np.ndarray, padded: int, zero: float) -> tuple[np.ndarray, np.ndarray]:
    """Round a query to 8 bits, for codes of `padded` levels around `zero`.

    Returns its levels [sets, padded / 4, LANES, 4], and [sets, 2, LANES] of what makes a cosine
    of a dot product: `(dot - affine[0]) * affine[1] * the code's unit factor`.
    """
    sets = -(-len(vectors) // LANES)
    query = np.zeros((sets, padded // 4, LANES, 4), np.int8)
    affine = np.zeros((sets, 2, LANES), np.float32)
    levels = np.zeros(padded, np.int8)
    fours, lanes_of_fours = levels.view(np.int32), query.view(np.int32)
    magnitudes = vectors.view(np.int32)  # as integers, so that the maximum is vectorised
    for n in range(len(vectors)):
        peak, total, squares = np.int32(0), np.int64(0), np.int64(0)
        for at in range(vectors.shape[1]):
            peak = max(peak, np.int32(magnitudes[n, at] & 0x7FFFFFFF))
        divisor = np.int32(peak).view(np.float32) if peak else np.float32(1)
        for at in range(vectors.shape[1]):
            level = np.int32(np.rint(vectors[n, at] / divisor * np.float32(127)))
            levels[at] = level
            total += level
            squares += level * level
        for group in range(padded // 4):
            lanes_of_fours[n // LANES, group, n % LANES, 0] = fours[group]
        affine[n // LANES, 0, n % LANES] = total * zero
        affine[n // LANES, 1, n % LANES] = 1 / np.sqrt(squares) if squares else 0
    return query, affine


@kernel
def profile_codes(
    places: np.ndarray,  # [memories, 3]: the address of each one's codes, its length and its lead
    width: int,  # bytes a token
    bits: int,
    query: np.ndarray,
    affine: np.ndarray,
    weights: np.ndarray,  # [query tokens]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`hopfield.similarity.profile` in one pass over the codes, which are read where they lie."""
    sets, dim = len(query), query.shape[1] * 4
    size = dim * bits // 8
    best = np.full((len(places), sets * LANES), -np.inf, np.float32)
    frequency = np.zeros((len(places), sets * LANES), np.float32)
    window = np.full(len(places), -np.inf, np.float32)
    unpacked = np.empty((TILE, dim), np.uint8)
    current, previous, pair = np.empty((3, sets * LANES), np.float32)
    shares = np.zeros(sets * LANES, np.float32)
    shares[: len(weights)] = weights
    for memory in range(len(places)):
        address, length, lead = places[memory, 0], places[memory, 1], places[memory, 2]
        numbers = carray(pointer(address), (length, width // 4), np.float32)
        for lanes in range(sets):
            store(current, lanes, splat(-np.inf))
            store(previous, lanes, splat(-np.inf))
        for tile in range(0, length, TILE):
            at, stride, last = address + tile * width, width, min(TILE, length - tile) - 1
            ahead = at + TILE * width
            if tile + TILE >= length:
                ahead = places[min(memory + 1, len(places) - 1), 0]
            for line in range(0, TILE * width, 64):
                prefetch(ahead + line)
            if bits == 4:
                for row in range(last + 1):
                    _unpack(at + row * width, size, unpacked[row])
                at, stride = np.int64(unpacked.ctypes.data), dim
            for lanes in range(sets):
                offset, scale = load(affine, 2 * lanes), load(affine, 2 * lanes + 1)
                top, total = load(current, lanes), load(frequency, memory * sets + lanes)
                dots = dot_tile(at, stride, last, query, lanes)
                for row in range(TILE):
                    token = tile + min(row, last)  # a repeat cannot change a maximum
                    cosine = (dots[row] - offset) * scale * splat(numbers[token, size // 4])
                    gain = 0.0 if row > last else LEAD_GAIN if token < lead else 1.0
                    power = larger(cosine, splat(0))
                    power = power * power
                    top, total = larger(top, cosine), total + power * power * splat(gain)
                store(current, lanes, top)
                store(frequency, memory * sets + lanes, total)
            if (tile + TILE) % BLOCK and tile + TILE < length:
                continue
            near = splat(0)
            for lanes in range(sets):
                top, n = load(current, lanes), memory * sets + lanes
                near = near + load(shares, lanes) * larger(top, load(previous, lanes))
                store(best, n, larger(top, load(best, n)))
                store(previous, lanes, top)
                store(current, lanes, splat(-np.inf))
            store(pair, 0, near)
            mean = np.float32(0)
            for lane in range(LANES):
                mean += pair[lane]
            window[memory] = max(window[memory], mean)
    return best[:, : len(weights)], frequency[:, : len(weights)], window


@njit(inline="always")
def _unpack(address: int, size: int, levels: np.ndarray) -> None:
    codes, high = carray(pointer(address), size, np.uint8), levels[size:]
    for n in range(size):
        levels[n] = codes[n] & 15
        high[n] = codes[n] >> 4


@kernel
def nearest_codes(
    codes: np.ndarray,  # [a multiple of TILE, width] of the int8 codec
    query: np.ndarray,
    affine: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each lane's `count` nearest codes and their cosines, [sets * LANES, count], best first.

    Also every cosine, [sets, codes, LANES], if there are no more than KEPT_SETS sets.
    """
    sets, width = len(query), codes.shape[1]
    address, numbers, unit = np.int64(codes.ctypes.data), codes.view(np.float32), query.shape[1]
    table = np.empty((sets if sets <= KEPT_SETS else 1, len(codes), LANES), np.float32)
    nearest = np.zeros((sets * LANES, count), np.int64)
    cosines = np.full((sets * LANES, count), -2, np.float32)
    floors = np.empty(LANES, np.float32)
    for lanes in range(sets):
        offset, scale, own = (
            load(affine, 2 * lanes),
            load(affine, 2 * lanes + 1),
            lanes % len(table),
        )
        floors[:] = -2
        for tile in range(0, len(codes), TILE):
            dots, top = dot_tile(address + tile * width, width, TILE, query, lanes), splat(-2)
            for row in range(TILE):
                cosine = (dots[row] - offset) * scale * splat(numbers[tile + row, unit])
                store(table, own * len(codes) + tile + row, cosine)
                top = larger(top, cosine)
            if not any_above(top, load(floors, 0)):
                continue
            for code in range(tile, tile + TILE):
                if not any_above(load(table, own * len(codes) + code), load(floors, 0)):
                    continue
                for lane in range(LANES):
                    found = table[own, code, lane]
                    if found > floors[lane]:
                        n, at = lanes * LANES + lane, count - 1
                        while at > 0 and cosines[n, at - 1] < found:
                            cosines[n, at], nearest[n, at] = cosines[n, at - 1], nearest[n, at - 1]
                            at -= 1
                        cosines[n, at], nearest[n, at] = found, code
                        floors[lane] = cosines[n, count - 1]
    return nearest, cosines, table
