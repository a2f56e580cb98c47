"""Cosines between a query's sentence vector and stored ones."""

import numpy as np
from numba import carray

from hfystore.store.kernels.simd import kernel, pointer


@kernel
def vector_cosines(addresses: np.ndarray, levels: np.ndarray, unit: float) -> np.ndarray:
    """[addresses]. Each is that of an int8 code. `levels` times `unit` is the unit query."""
    dim, cosines = len(levels), np.empty(len(addresses), np.float32)
    offset = 128 * levels.astype(np.int32).sum()
    for n, address in enumerate(addresses):
        code, dot = carray(pointer(address), dim, np.uint8), np.int32(0)
        for at in range(dim):
            dot = np.int32(dot + np.int32(code[at]) * np.int32(levels[at]))
        cosines[n] = (dot - offset) * unit * carray(pointer(address + dim), 1, np.float32)[0]
    return cosines
