"""Documents and queries as token vectors, with the true ranking. Needs only NumPy."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

K = 10


@dataclass
class Workload:
    vectors: np.ndarray  # [tokens, dim], of unit length
    lengths: np.ndarray  # [documents]
    query_vectors: np.ndarray
    query_lengths: np.ndarray
    query_weights: np.ndarray  # [query tokens]
    truth: np.ndarray  # [queries, K]: the best documents by float32 MaxSim

    @classmethod
    def of(
        cls, documents: list[np.ndarray], queries: list[np.ndarray], weights: list[np.ndarray]
    ) -> Self:
        vectors, lengths = np.concatenate(documents), np.array(list(map(len, documents)))
        starts = lengths.cumsum() - lengths
        truth = [
            np.argsort(-(own @ np.maximum.reduceat(query @ vectors.T, starts, axis=1)))[:K]
            for query, own in zip(queries, weights, strict=True)
        ]
        query_side = np.concatenate(queries), np.array(list(map(len, queries)))
        return cls(vectors, lengths, *query_side, np.concatenate(weights), np.array(truth))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(np.load(folder / f"{f.name}.npy", mmap_mode="c") for f in fields(cls)))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in vars(self).items():
            np.save(folder / f"{name}.npy", array)

    def documents(self) -> list[np.ndarray]:
        return np.split(np.asarray(self.vectors), self.lengths.cumsum()[:-1])

    def queries(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each query's vectors and weights."""
        cuts = self.query_lengths.cumsum()[:-1]
        parts = (np.split(np.array(a), cuts) for a in (self.query_vectors, self.query_weights))
        return list(zip(*parts, strict=True))

    def recall(self, found: list[list[int]]) -> float:
        pairs = zip(found, self.truth.tolist(), strict=False)
        return float(np.mean([len(set(ours[:K]) & set(true)) / K for ours, true in pairs]))
