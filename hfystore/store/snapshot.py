"""One version of the table. It never changes, so a row's position names it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import interruptible
from hfystore.store.arrow import Row, to_rows
from hfystore.store.filters import Where, compile_filter, spell_filter
from hfystore.store.metadata import Records

_BATCH_TOKENS = 1 << 16
_Name = tuple[tuple[str, ...], int]  # of a fragment: its files, and its live rows


class Snapshot:
    def __init__(self, dataset: lance.LanceDataset, previous: "Snapshot | None" = None) -> None:
        self.dataset = dataset
        self.version: int = dataset.version
        self._columns: dict[str, pa.Array] = {}
        self._pieces: dict[str, dict[_Name, pa.Array]] = (
            dict(previous._pieces) if previous is not None else {}
        )
        self._matching: dict[str, np.ndarray] = {}
        self._records: Records = previous._records if previous is not None else Records()

    def column(self, name: str) -> pa.Array:
        """A whole column of small values, kept in memory."""
        if name not in self._columns:
            nothing = pa.array([], self.dataset.schema.field(name).type)
            whole = pa.concat_arrays([nothing, *self.pieces(name)])
            self._pieces[name], self._columns[name] = _cut(whole, self._fragments), whole
        return self._columns[name]

    def pieces(self, name: str) -> list[pa.Array]:
        """A column, fragment by fragment. Only those that the last version lacked are read."""
        known = self._pieces.get(name, {})
        if new := {key: fragment for key, fragment in self._fragments.items() if key not in known}:
            with interruptible():
                cells = self.dataset.scanner([name], fragments=[*new.values()]).to_table()[name]
            known = known | _cut(cells.combine_chunks(), new)
        self._pieces[name] = {key: known[key] for key in self._fragments}
        return list(self._pieces[name].values())

    @cached_property
    def _fragments(self) -> dict[_Name, lance.LanceFragment]:
        return {_name(fragment): fragment for fragment in self.dataset.get_fragments()}

    @cached_property
    def names(self) -> list[str]:
        """Of its columns."""
        return self.dataset.schema.names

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
        if (found := self._matching.get(spelled := spell_filter(where))) is None:
            records, of_row = self._numbered
            found = records.passing(compile_filter(json.loads(spelled)))[of_row]
            self._matching = dict([*self._matching.items(), (spelled, found)][-16:])
        return found

    @cached_property
    def _numbered(self) -> tuple[Records, np.ndarray]:
        """The index of metadata, and each row's record in it."""
        if len(records := self._records) > 2 * len(self) + 1024:  # mostly of rows that are gone
            records = self._records = Records()
        return records, records.number(self.column("metadata"))

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> list[Row]:
        """Some cells of some rows, in the order given."""
        return to_rows(self._cells(rows, columns)) if len(rows) else []

    def batches(
        self, rows: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """The rows in groups of a bounded number of tokens, each with its cells."""
        for part in self.groups(rows, _BATCH_TOKENS):
            yield part, self._cells(part, columns)

    @interruptible()
    def _cells(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        return self.dataset.take(pa.array(rows), list(columns))

    def groups(self, rows: np.ndarray, tokens: int) -> list[np.ndarray]:
        """The rows in runs of about so many tokens."""
        return runs(rows, self.lengths[rows], tokens)


def runs(items: np.ndarray, sizes: Sequence[int] | np.ndarray, size: int) -> list[np.ndarray]:
    """The items in runs whose sizes add up to about `size`."""
    group = np.cumsum(sizes, dtype=np.int64) // size
    return np.split(items, np.flatnonzero(np.diff(group)) + 1) if len(items) else []


def _name(fragment: lance.LanceFragment) -> _Name:
    """Stands for its content: files never change, and a fragment's deletions only grow."""
    about = fragment.metadata
    return tuple(file.path for file in about.files), about.num_rows


def _cut(column: pa.Array, names: Iterable[_Name]) -> dict[_Name, pa.Array]:
    pieces, start = {}, 0
    for name in names:
        pieces[name], start = column.slice(start, name[1]), start + name[1]
    return pieces
