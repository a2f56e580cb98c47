"""What the index learns from a sample: centroids, and 4-bit product codes for what they miss."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

import faiss
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.device import choose_dtype
from hfystore.store.codecs import Int8
from hfystore.store.indexing.shelf import ArrayFile, Shelf
from hfystore.store.kernels.cosines import nearest_codes, to_lanes

T = TypeVar("T")

SAMPLES_PER_LIST = 24
_ROUNDS = 5  # of k-means
_MOST_LISTS = 1 << 16  # a sketch numbers them in 16 bits
_FIELDS = (16, 64)  # the fewest and the most in a code; between these, one for four dimensions


def lists_for(tokens: int) -> int:
    return min(_MOST_LISTS, 2 ** round(math.log2(2.5 * math.sqrt(tokens))))


class Nearest(NamedTuple):
    lists: np.ndarray  # [tokens, count], best first
    cosines: np.ndarray  # [tokens, count]
    table: np.ndarray  # for a short query, [sets, lists, LANES]: its cosines with every centroid


class Centroids:
    """Kept at 8 bits, which the CPU kernel searches several times faster than FAISS does floats."""

    def __init__(self, codes: np.ndarray, codec: Int8) -> None:
        self.codes, self._codec = codes, codec

    @classmethod
    def of(cls, vectors: Tensor) -> Self:
        codec = Int8(vectors.shape[1])
        return cls(codec.encode(normalize(vectors, dim=1)), codec)

    def units(self, device: torch.device) -> Tensor:
        return self._codec.units(self.codes, device)

    def nearest(self, vectors: np.ndarray, count: int) -> Nearest:
        lanes = to_lanes(vectors, self._codec.padded, self._codec.zero)
        lists, cosines, table = nearest_codes(self.codes, *lanes, count)
        return Nearest(lists[: len(vectors)], cosines[: len(vectors)], table)

    def assign(self, units: Tensor) -> Tensor:
        """[tokens]: the nearest centroid, found on the device that holds `units`."""
        if units.is_cpu:
            parts = _in_threads(lambda part: self.nearest(part, 1).lists[:, 0], units.numpy())
            return torch.from_numpy(np.concatenate(parts))
        centroids = self.units(units.device).to(choose_dtype(units.device))
        return torch.cat(
            [(part.to(centroids) @ centroids.T).argmax(1) for part in units.split(8192)]
        )


class Codebook:
    def __init__(self, file: ArrayFile, dim: int) -> None:
        self.file, codec = file, Int8(dim)
        self.centroids = Centroids(file.arrays[0].reshape(-1, codec.width).copy(), codec)
        self.lists, self.quantizer = len(self.centroids.codes), _product_quantizer(dim)
        entries = file.arrays[1].view(np.float32).reshape(self.quantizer.d * 16)
        faiss.copy_array_to_vector(entries, self.quantizer.centroids)
        if self.lists < 8 or self.lists.bit_count() != 1:
            raise ValueError("the number of lists must be a power of two")

    @classmethod
    def train(cls, sample: Tensor, lists: int, shelf: Shelf) -> Self:
        """`sample` is shuffled unit vectors [samples, dim]."""
        sample, unseen = sample[:-2048], sample[-2048:]
        centroids = Centroids.of(sample[torch.arange(lists) % len(sample)])
        for _ in range(_ROUNDS):
            sums = centroids.units(sample.device).mul_(1e-3)
            centroids = Centroids.of(sums.index_add_(0, centroids.assign(sample), sample))
        quantizer = _product_quantizer(sample.shape[1])
        quantizer.cp.niter = 10
        residuals = unseen - centroids.units(sample.device)[centroids.assign(unseen)]
        with one_thread():
            quantizer.train(padded(residuals.cpu().numpy(), quantizer.d))
        file = shelf.write([centroids.codes, faiss.vector_to_array(quantizer.centroids)])
        return cls(file, sample.shape[1])

    def encoder(
        self, device: torch.device
    ) -> Callable[[Tensor], tuple[np.ndarray, np.ndarray, float]]:
        """From unit vectors to their lists, their codes and their summed squared residual."""
        centroids = self.centroids.units(device)

        def code(residuals: np.ndarray) -> np.ndarray:
            with one_thread():
                return self.quantizer.compute_codes(padded(residuals, self.quantizer.d))

        def encode(units: Tensor) -> tuple[np.ndarray, np.ndarray, float]:
            lists = self.centroids.assign(units)
            residuals = units.sub_(centroids.index_select(0, lists))
            error = float(torch.linalg.vector_norm(residuals)) ** 2
            codes = np.concatenate(_in_threads(code, residuals.cpu().numpy()))
            return lists.cpu().numpy().astype(np.uint16), codes, error

        return encode


def padded(vectors: np.ndarray, dim: int) -> np.ndarray:
    extra = dim - vectors.shape[1]
    return np.pad(vectors, [(0, 0), (0, extra)]) if extra else np.ascontiguousarray(vectors)


@contextmanager
def one_thread() -> Iterator[None]:
    """FAISS and torch each bring a thread pool, and their idle threads spin against each other."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def _product_quantizer(dim: int) -> faiss.ProductQuantizer:
    fields = int(np.clip(2 * math.ceil(dim / 8), *_FIELDS))
    return faiss.ProductQuantizer(dim + -dim % fields, fields, 4)


def _in_threads(work: Callable[[np.ndarray], T], rows: np.ndarray) -> list[T]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, np.split(rows, range(1024, len(rows), 1024))))
