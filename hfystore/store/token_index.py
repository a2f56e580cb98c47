"""The FAISS index over all tokens: inverted lists of 4-bit product codes.

FAISS keeps and scans the lists. Finding a vector's list is a plain matrix product, which torch
does several times faster than the BLAS in FAISS's wheels, and on the GPU when there is one.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import faiss
import numpy as np
import torch
from faiss.contrib.ivf_tools import add_preassigned
from torch import Tensor
from torch.nn.functional import normalize, pad

from hfystore.device import choose_dtype

Batch = tuple[Tensor, np.ndarray]  # unit vectors [tokens, dim], and their slots [tokens] as int64

SAMPLES_PER_LIST = 24
_ROUNDS = 5  # of k-means
_MOST_SUBVECTORS = 64


def lists_for(tokens: int) -> int:
    return 2 ** round(math.log2(2.5 * math.sqrt(tokens)))


class TokenIndex:
    """Not safe for threads. An entry's label is its passage's slot; entries are never removed."""

    def __init__(self, index: faiss.IndexIVFPQFastScan, device: torch.device) -> None:
        self._index = index
        self.lists: int = index.nlist
        centroids = torch.from_numpy(index.quantizer.reconstruct_n(0, self.lists))
        self._centroids = centroids.to(device, choose_dtype(device))  # [lists, dim]

    @classmethod
    def build(cls, sample: Tensor, lists: int, batches: Iterable[Batch]) -> "TokenIndex":
        """Fit to a shuffled `sample` of unit vectors [samples, dim], and add the batches."""
        subvectors = min(_MOST_SUBVECTORS, 2 * math.ceil(sample.shape[1] / 4))
        dim = sample.shape[1] + -sample.shape[1] % subvectors
        sample, fast = _padded(sample, dim), choose_dtype(sample.device)
        centroids = sample[:lists]
        for _ in range(_ROUNDS):
            nearest = _assign(sample, centroids.to(fast))
            centroids = normalize((centroids * 1e-3).index_add_(0, nearest, sample), dim=1)
        quantizer = faiss.IndexFlatIP(dim)
        quantizer.add(centroids.cpu().numpy())

        # A fast-scan index cannot be told the lists, so the codes pass through a plain one.
        # They pass all at once: in FAISS 1.15, `merge_from` writes past the end of full blocks.
        plain = faiss.IndexIVFPQ(quantizer, dim, lists, subvectors, 4, faiss.METRIC_INNER_PRODUCT)
        with _one_thread():
            plain.train(sample[-2048:].cpu().numpy())
        for units, slots in batches:
            nearest = _assign(units := _padded(units, dim), centroids.to(fast))
            add_preassigned(plain, units.cpu().numpy(), nearest.cpu().numpy(), slots)
        index = faiss.IndexIVFPQFastScan(plain)
        index.orig_invlists, index.referenced_objects = None, [quantizer]  # lets `plain` go
        return cls(index, sample.device)

    @classmethod
    def read(cls, file: IO[bytes], device: torch.device) -> "TokenIndex":
        return cls(faiss.read_index(faiss.PyCallbackIOReader(file.read)), device)

    def write(self, file: IO[bytes]) -> None:
        faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def add(self, units: Tensor, slots: np.ndarray) -> None:
        self._index.add_with_ids(_padded(units, self._index.d).cpu().numpy(), slots)

    def search(self, units: Tensor, probes: int, hits: int) -> tuple[np.ndarray, np.ndarray]:
        """Rough cosines and slots, [query tokens, hits] each, best first. -1 fills a short row."""
        units = _padded(units, self._index.d)
        coarse = (units.to(self._centroids) @ self._centroids.T).float().topk(probes)
        self._index.nprobe = probes
        with _one_thread():
            return self._index.search_preassigned(
                units.numpy(), hits, coarse.indices.cpu().numpy(), coarse.values.cpu().numpy()
            )


def _padded(units: Tensor, dim: int) -> Tensor:
    return units if units.shape[1] == dim else pad(units, (0, dim - units.shape[1]))


def _assign(units: Tensor, centroids: Tensor) -> Tensor:
    """[tokens]: the nearest centroid."""
    rows = 1 << 14 if centroids.is_cuda else 1024
    return torch.cat([_argmax(part.to(centroids) @ centroids.T) for part in units.split(rows)])


def _argmax(scores: Tensor) -> Tensor:
    if not scores.is_cpu:
        return scores.argmax(1)
    # NumPy's argmax is vectorised and torch's is not. Positive floats sort as their bits do.
    bits = scores.view(torch.int16) if scores.dtype == torch.bfloat16 else scores
    return torch.from_numpy(bits.numpy().argmax(1))


@contextmanager
def _one_thread() -> Iterator[None]:
    """FAISS and torch each bring a thread pool, and their idle threads spin against each other."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)
