"""The tokens of some passages in FAISS's inverted lists, scanned straight from a mapped file."""

from collections.abc import Iterator, Sequence
from typing import Self

import faiss
import numpy as np

from hfystore.store.indexing.codebook import Codebook, Nearest, one_thread, padded
from hfystore.store.indexing.shelf import ArrayFile, Shelf
from hfystore.store.kernels.blocks import BLOCK, pack_lists, unpack_lists

_READ_AT_ONCE = 1 << 18  # entries


class Segment:
    """An entry's label is its passage's slot. A slot's sketch names its entries' lists."""

    def __init__(self, file: ArrayFile, codebook: Codebook) -> None:
        uids, sketch_sizes, sketches, sizes, lists = file.arrays
        self.file, self._width = file, codebook.quantizer.code_size
        self.uids, self._sizes = uids.view(np.int64), sizes.view(np.uint32).astype(np.int64)
        self._sketch_sizes, self._sketches = sketch_sizes.view(np.uint32), sketches.view(np.uint16)
        self.tokens = int(self._sizes.sum())
        header = _header(self._sizes, self._width)
        self._starts = len(header) + np.r_[0, _rooms(self._sizes).cumsum()] * (self._width + 8)
        self._lists = lists
        if not (
            (len(self._sizes), len(lists)) == (codebook.lists, self._starts[-1])
            and np.array_equal(lists[: len(header)], header)
            and len(self._sketch_sizes) == len(self.uids)
            and self._sketch_sizes.sum() == len(self._sketches)
        ):
            raise ValueError("the segment's arrays do not fit together")
        self._scanner = _scanner(codebook, lists)

    @classmethod
    def of(
        cls,
        uids: np.ndarray,  # [slots]
        slots: np.ndarray,  # [tokens], rising
        lists: np.ndarray,  # [tokens]
        codes: np.ndarray,  # [tokens, bytes]
        codebook: Codebook,
        shelf: Shelf,
    ) -> Self:
        pairs = np.sort(slots - slots[0] << 16 | lists)
        pairs = pairs[np.r_[True, pairs[1:] != pairs[:-1]]]
        sizes = np.bincount(lists, minlength=codebook.lists)
        packed = pack_lists(codes, slots, np.argsort(lists, kind="stable"), sizes)
        sketches = np.bincount(pairs >> 16).astype(np.uint32), pairs.astype(np.uint16)
        header = _header(sizes, codes.shape[1])
        return cls(
            shelf.write([uids, *sketches, sizes.astype(np.uint32), (header, packed)]), codebook
        )

    @classmethod
    def merged(cls, parts: Sequence["Segment"], codebook: Codebook, shelf: Shelf) -> Self:
        """A few lists at a time, in bounded memory."""
        sizes, width = np.sum([part._sizes for part in parts], 0), parts[0]._width

        def lists() -> Iterator[np.ndarray]:
            yield _header(sizes, width)
            for group in _groups(sizes):
                entries = zip(*(part._entries(group) for part in parts), strict=True)
                codes, slots, numbers = map(np.concatenate, entries)
                yield pack_lists(codes, slots, np.argsort(numbers, kind="stable"), sizes[group])

        joined = ([part.file.arrays[n] for part in parts] for n in range(3))
        return cls(shelf.write([*joined, sizes.astype(np.uint32), lists()]), codebook)

    def sketches(self) -> np.ndarray:
        """[slots, 2]: each sketch's address and length."""
        sizes = self._sketch_sizes.astype(np.int64)
        return np.stack([self._sketches.ctypes.data + 2 * (sizes.cumsum() - sizes), sizes], 1)

    def tokens_by_slot(self, slots: int) -> np.ndarray:
        """How many entries each of the index's slots has here."""
        labels = (self._entries(group)[1].clip(0, slots) for group in _groups(self._sizes))
        counts = (np.bincount(part, minlength=slots + 1)[:slots] for part in labels)
        return sum(counts, np.zeros(slots, np.int64))

    def search(
        self, units: np.ndarray, nearest: Nearest, hits: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rough cosines and slots, [query tokens, hits] each, best first. -1 fills a short row."""
        units = padded(units, self._scanner.d)
        found = np.empty((len(units), hits), np.float32), np.empty((len(units), hits), np.int64)
        # The Python wrapper would take the number of probes from the index, which threads share.
        options = faiss.SearchParametersIVF()
        options.nprobe = nearest.lists.shape[1]
        arrays = map(faiss.swig_ptr, (nearest.lists, nearest.cosines, *found))
        with one_thread():
            self._scanner.search_preassigned_c(
                len(units), faiss.swig_ptr(units), hits, *arrays, False, options
            )
        return found

    def _entries(self, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The codes, slots and list numbers in some neighbouring lists."""
        sizes = self._sizes[lists]
        codes, slots = unpack_lists(
            self._lists[self._starts[lists[0]] : self._starts[-1]], sizes, self._width
        )
        self.file.release()
        return codes, slots, lists.astype(np.uint16).repeat(sizes)


def _groups(sizes: np.ndarray) -> list[np.ndarray]:
    """The lists in runs of a bounded number of entries."""
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _READ_AT_ONCE)) + 1
    return np.split(np.arange(len(sizes)), cuts)


def _rooms(sizes: np.ndarray) -> np.ndarray:
    return sizes + -sizes % BLOCK


def _header(sizes: np.ndarray, width: int) -> np.ndarray:
    """How FAISS starts its plain inverted lists, the kind that it can read without a copy."""
    shape, rooms = np.array([len(sizes), width]), np.r_[len(sizes), _rooms(sizes)]
    return np.frombuffer(b"ilar" + shape.tobytes() + b"full" + rooms.tobytes(), np.uint8)


def _scanner(codebook: Codebook, lists: np.ndarray) -> faiss.IndexIVFPQFastScan:
    codes = codebook.quantizer
    scanner = faiss.IndexIVFPQFastScan(
        faiss.IndexFlatIP(codes.d), codes.d, codebook.lists, codes.M, 4, faiss.METRIC_INNER_PRODUCT
    )
    scanner.pq, scanner.by_residual, scanner.is_trained = codes, True, True
    mapped = faiss.read_InvertedLists(faiss.ZeroCopyIOReader(faiss.swig_ptr(lists), len(lists)))
    mapped.this.disown()
    scanner.replace_invlists(mapped, True)
    return scanner
