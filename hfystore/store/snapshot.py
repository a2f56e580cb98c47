"""One version of the table. It never changes, so a row's position names it."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.store.arrow import Row, to_rows
from hfystore.store.filters import Where, compile_filter

_BATCH_TOKENS = 1 << 16


class Snapshot:
    def __init__(self, dataset: lance.LanceDataset) -> None:
        self.dataset = dataset
        self.version: int = dataset.version
        self._columns: dict[str, pa.Array] = {}
        self._matching = lru_cache(16)(self._evaluate)

    def column(self, name: str) -> pa.Array:
        """A whole column of small values, kept in memory."""
        if name not in self._columns:
            self._columns[name] = self.dataset.to_table([name])[name].combine_chunks()
        return self._columns[name]

    @cached_property
    def uids(self) -> np.ndarray:
        """[rows]. A uid stands for a passage's content, whatever its version and position."""
        return self.column("uid").to_numpy()

    @cached_property
    def lengths(self) -> np.ndarray:
        """[rows], in tokens."""
        return self.column("length").to_numpy()

    @cached_property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    @cached_property
    def heads(self) -> np.ndarray:
        """Each document's first row."""
        return np.flatnonzero(self.column("part").to_numpy() == 0)

    @cached_property
    def _by_uid(self) -> np.ndarray:
        return np.argsort(self.uids)

    def __len__(self) -> int:
        return len(self.uids)

    def rows_of_uids(self, uids: np.ndarray) -> np.ndarray:
        """The row of each uid, or -1."""
        if not len(self):
            return np.full(len(uids), -1)
        rows = self._by_uid[np.searchsorted(self.uids, uids, sorter=self._by_uid) % len(self)]
        return np.where(self.uids[rows] == uids, rows, -1)

    def rows_of_ids(self, ids: Sequence[str]) -> np.ndarray:
        found = pc.is_in(self.column("id"), pa.array(ids, pa.string()))
        return np.flatnonzero(found.to_numpy(zero_copy_only=False))

    def best_first(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The order of the scores. Uids break ties, so the table's layout changes nothing."""
        return np.lexsort((self.uids[rows], -scores))

    def values(self, name: str, rows: np.ndarray) -> list:
        return self.column(name).take(rows).to_pylist()

    def matching(self, where: Where | None) -> np.ndarray | None:
        """[rows] of bool: whose metadata passes the filter. None when there is no filter."""
        if where is None or where == {}:
            return None
        compile_filter(where)
        return self._matching(json.dumps(where, default=list))

    def _evaluate(self, where: str) -> np.ndarray:
        test = compile_filter(json.loads(where))
        distinct, of_row = self._metadata
        return np.fromiter(map(test, distinct), bool, len(distinct))[of_row]

    @cached_property
    def _metadata(self) -> tuple[list[dict], np.ndarray]:
        encoded = self.column("metadata").dictionary_encode()
        return list(map(json.loads, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> list[Row]:
        """Some cells of some rows, in the order given."""
        return to_rows(self.dataset.take(pa.array(rows), list(columns))) if len(rows) else []

    def batches(
        self, rows: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """The rows in groups of a bounded number of tokens, each with its cells."""
        for part in self.groups(rows, _BATCH_TOKENS):
            yield part, self.dataset.take(pa.array(part), list(columns))

    def groups(self, rows: np.ndarray, tokens: int) -> list[np.ndarray]:
        """The rows in runs of about so many tokens."""
        group = np.cumsum(self.lengths[rows], dtype=np.int64) // tokens
        return np.split(rows, np.flatnonzero(np.diff(group)) + 1) if len(rows) else []
