"""Each passage's one sentence vector: comparing a query with it, and finding the nearest."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from hfystore.store.arrow import flatten
from hfystore.store.indexing.index import highest
from hfystore.store.kernels.vectors import vector_cosines
from hfystore.store.matching import Memory, Probe
from hfystore.store.snapshot import Snapshot
from hfystore.store.view import View

# A single vector must look into more lists than each of a query's tokens, and has no sketch to
# mend its rough codes.
_EFFORT, _RESCORED = 8.0, 64


class VectorSnapshot(Snapshot):
    """The table as if each passage's only key were its sentence vector, and it had no terms.

    So the token index, with its upkeep and its repair, indexes these too.
    """

    def __init__(self, table: Snapshot) -> None:
        super().__init__(table.dataset, table.place)
        self.table, self.fragments = table, table.fragments

    def column(self, name: str) -> pa.Array:
        return self.table.column(name)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.ones(len(self), np.int32)

    def cosines(self, probe: Probe, rows: np.ndarray) -> np.ndarray:
        _kept_alive, addresses = self._located
        return _cosines_at(probe, addresses[rows])

    @cached_property
    def _located(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each fragment's codes, and the address of each row's."""
        pieces = [flatten(piece)[0] for piece in self.chunks("vector").chunks]
        each = (codes.ctypes.data + codes.shape[1] * np.arange(len(codes)) for codes in pieces)
        return pieces, np.concatenate([np.empty(0, np.int64), *each])

    def cells(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        if "keys" in columns:
            return super().cells(rows, ["vector"]).rename_columns(["keys"])
        fields = map(self.dataset.schema.field, columns)
        return pa.table({field.name: pa.array([[]] * len(rows), field.type) for field in fields})


def cosines_with(probe: Probe, memories: Sequence[Memory]) -> np.ndarray:
    """[memories], for a probe of one vector."""
    codes = np.concatenate([memory.vector for memory in memories])
    return _cosines_at(probe, codes.ctypes.data + codes.shape[1] * np.arange(len(codes)))


def _cosines_at(probe: Probe, addresses: np.ndarray) -> np.ndarray:
    (vector,) = probe.keys
    levels = np.pad(vector.astype(np.int16), (0, -len(vector) % 8))
    return vector_cosines(addresses, levels, 1 / max(float(np.linalg.norm(vector)), 1e-12))


def nearest_rows(view: View, probe: Probe, count: int, allowed: np.ndarray | None) -> np.ndarray:
    """The `count` allowed rows nearest to the probe, in no order."""
    assert isinstance(view.snapshot, VectorSnapshot)
    rows = view.by_tokens(probe, _RESCORED * count, allowed, _EFFORT)
    return rows[highest(view.snapshot.cosines(probe, rows), count)]
