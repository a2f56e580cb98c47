"""Inverted lists as FAISS's fast scan reads them: blocks of 32 codes, then the 64-bit labels.

In a block, each 4-bit field of the codes takes 16 bytes. Entry n and entry n + 16 share a byte,
and the bytes hold entries 0, 8, 1, 9 and so on.
"""

import numpy as np

from hfystore.store.kernels.simd import kernel

BLOCK = 32
FILLER = 1 << 62  # the label of an entry that only fills a block


@kernel
def pack_lists(
    codes: np.ndarray,  # [entries, bytes]
    labels: np.ndarray,  # [entries]
    order: np.ndarray,  # the entries, list by list
    sizes: np.ndarray,  # [lists]
) -> np.ndarray:
    width, rooms = codes.shape[1], (sizes + BLOCK - 1) // BLOCK * BLOCK
    data = np.zeros(rooms.sum() * (width + 8), np.uint8)
    numbers, start, done = data.view(np.int64), 0, 0
    for number, room in enumerate(rooms):
        first_label = (start + room * width) // 8
        numbers[first_label : first_label + room] = FILLER
        for n in range(sizes[number]):
            entry, (at, shift) = order[done + n], _place(n, width)
            numbers[first_label + n] = labels[entry]
            for byte in range(width):
                data[start + at + BLOCK * byte] |= (codes[entry, byte] & 15) << shift
                data[start + at + BLOCK * byte + 16] |= (codes[entry, byte] >> 4) << shift
        start, done = start + room * (width + 8), done + sizes[number]
    return data


@kernel
def unpack_lists(data: np.ndarray, sizes: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The codes and labels, list by list."""
    codes, labels = np.empty((sizes.sum(), width), np.uint8), np.empty(sizes.sum(), np.int64)
    numbers, start, done = data.view(np.int64), 0, 0
    for size in sizes:
        room = (size + BLOCK - 1) // BLOCK * BLOCK
        for n in range(size):
            at, shift = _place(n, width)
            labels[done + n] = numbers[(start + room * width) // 8 + n]
            for byte in range(width):
                low = data[start + at + BLOCK * byte] >> shift & 15
                high = data[start + at + BLOCK * byte + 16] >> shift & 15
                codes[done + n, byte] = low | high << 4
        start, done = start + room * (width + 8), done + size
    return codes, labels


@kernel
def _place(entry: int, width: int) -> tuple[int, int]:
    return entry // BLOCK * BLOCK * width + entry % 8 * 2 + entry // 8 % 2, entry // 16 % 2 * 4
