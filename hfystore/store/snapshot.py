"""One version of the table. It never changes, so a row's position names it."""

import json
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import interruptible
from hfystore.store.arrow import Row, is_among, to_rows
from hfystore.store.fields import DocumentFields, Records
from hfystore.store.filters import Where, compile_filter, spell_filter
from hfystore.store.fragments import ADDRESS, Files, Fragment, column_of, read_fragments
from hfystore.store.place import Place
from hfystore.store.schema import DOCUMENT_COLUMNS, LATER_COLUMNS

_BATCH_TOKENS = 1 << 16


class Snapshot:
    """Its rows are those of whole documents: one that lost a row to a damaged file is left out."""

    def __init__(
        self, dataset: lance.LanceDataset, table: Place, previous: "Snapshot | None" = None
    ) -> None:
        self.dataset, self.place = dataset, table
        self.version: int = dataset.version
        self._columns: dict[str, pa.Array] = {}
        self._known: dict[Files, Fragment] = previous._known if previous is not None else {}
        self._matching: dict[str, np.ndarray] = {}
        self._records: Records = previous._records if previous is not None else Records()

    @cached_property
    def fragments(self) -> list[Fragment]:
        self._known = read_fragments(self.dataset, self.place, self._known)
        return list(self._known.values())

    @cached_property
    def damaged(self) -> list[Fragment]:
        return [one for one in self.fragments if not one.columns]

    def column(self, name: str) -> pa.Array:
        """A whole column of small values, kept in memory."""
        if name not in self._columns:
            self._columns[name] = self.chunks(name).combine_chunks()
        return self._columns[name]

    def chunks(self, name: str) -> pa.ChunkedArray:
        """The same, fragment by fragment. Only those that the last version lacked are read."""
        readable = self.readable(name)
        return readable.filter(self._is_whole) if self.damaged else readable

    def readable(self, name: str) -> pa.ChunkedArray:
        """With the rows that are left of damaged documents."""
        pieces = column_of(self.dataset, [one for one in self.fragments if one.columns], name)
        return pa.chunked_array(pieces, pa.uint64() if name == ADDRESS else self._type(name))

    def _type(self, name: str) -> pa.DataType:
        return (self.dataset.schema if name in self.names else LATER_COLUMNS).field(name).type

    @cached_property
    def _is_whole(self) -> pa.ChunkedArray:
        rows = pa.table({name: self.readable(name) for name in ("id", "part", "parts")})
        each = rows.group_by("id").aggregate([("part", "count"), ("part", "max"), ("parts", "max")])
        expected = pc.coalesce(each["parts_max"], pc.add(each["part_max"], 1))
        return pc.is_in(rows["id"], each["id"].filter(pc.equal(each["part_count"], expected)))

    @cached_property
    def _offsets(self) -> np.ndarray:
        """[rows]: each one's place in Lance's count, which includes the damaged."""
        counts, is_read = zip(*((f.count, bool(f.columns)) for f in self.fragments), strict=True)
        return np.flatnonzero(np.repeat(is_read, counts))[self._is_whole.to_numpy()]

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
    def parts(self) -> np.ndarray:
        """[rows]: each one's place in its document."""
        return self.column("part").to_numpy()

    @cached_property
    def heads(self) -> np.ndarray:
        """Each document's first row."""
        return np.flatnonzero(self.parts == 0)

    def __len__(self) -> int:
        return len(self.uids)

    def rows_of_uids(self, uids: np.ndarray) -> np.ndarray:
        """The row of each uid, or -1."""
        rows = self.rows_where("uid", uids)
        found = pc.index_in(pa.array(uids), pa.array(self.uids[rows])).fill_null(-1)
        return np.append(rows, -1)[found.to_numpy()]

    def rows_of_ids(self, ids: Sequence[str]) -> np.ndarray:
        return self.rows_where("id", ids)

    def rows_where(self, name: str, among: Sequence | np.ndarray) -> np.ndarray:
        if not len(among):
            return np.empty(0, np.int64)
        return np.flatnonzero(is_among(self.chunks(name), among).to_numpy())

    def heads_of(self, rows: np.ndarray) -> np.ndarray:
        """The first row of each row's document."""
        heads = (rows - self.parts[rows]).clip(0)  # where it lies until it is rewritten alone
        if len(later := np.flatnonzero(self.parts[rows])):
            ids = self.column("id")
            is_own = pc.equal(ids.take(heads[later]), ids.take(rows[later]))
            lost = later[~is_own.to_numpy(zero_copy_only=False) | (self.parts[heads[later]] > 0)]
            if len(lost):
                found = pc.index_in(ids.take(rows[lost]), ids.take(self.heads))
                heads[lost] = self.heads[found.to_numpy()]
        return heads

    def best_first(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The order of the scores. Uids break ties, so the table's layout changes nothing."""
        return np.lexsort((self.uids[rows], -scores))

    def values(self, name: str, rows: np.ndarray) -> list:
        return self.column(name).take(rows).to_pylist() if len(rows) else []

    def matching(self, where: Where | None) -> np.ndarray | None:
        """[rows] of bool: whose document passes the filter. None when there is no filter."""
        if where is None or where == {}:
            return None
        if (found := self._matching.get(spelled := spell_filter(where))) is None:
            fields, of_row = self._fields
            found = compile_filter(json.loads(spelled))(fields)
            found = found if of_row is None else found[of_row]
            self._matching = dict([*self._matching.items(), (spelled, found)][-16:])
        return found

    @cached_property
    def _fields(self) -> tuple[DocumentFields, np.ndarray | None]:
        """What filters see; and each row's document in it, unless each row is one."""
        if len(self._records) > 2 * len(self.heads) + 1024:  # mostly of documents that are gone
            self._records = Records()
        heads, whole = self.heads, weakref.proxy(self)  # a cycle would keep old versions alive
        fields = DocumentFields(self._records, lambda name: whole.column(name).take(heads))
        if len(heads) == len(self):
            return fields, None
        return fields, (np.cumsum(self.parts == 0) - 1)[self.heads_of(np.arange(len(self)))]

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> list[Row]:
        """Some cells of some rows, in the order given. A document's come from its first row."""
        if not len(rows):
            return []
        shared = [name for name in columns if name in DOCUMENT_COLUMNS]
        if not (shared and self.parts[rows].any()):
            return to_rows(self.cells(rows, columns))
        heads, of_row = np.unique(self.heads_of(rows), return_inverse=True)
        documents = to_rows(self.cells(heads, shared))
        passages = to_rows(self.cells(rows, [name for name in columns if name not in shared]))
        return [row | documents[n] for row, n in zip(passages, of_row, strict=True)]

    def batches(
        self, rows: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """The rows in groups of a bounded number of tokens, each with its cells."""
        for part in self.groups(rows, _BATCH_TOKENS):
            yield part, self.cells(part, columns)

    @interruptible()
    def cells(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """As they are stored."""
        places = pa.array(self._offsets[rows] if self.damaged else rows)
        cells = self.dataset.take(places, [name for name in columns if name in self.names])
        for name in [name for name in columns if name not in self.names]:
            cells = cells.append_column(name, pa.nulls(len(rows), self._type(name)))
        return cells

    def groups(self, rows: np.ndarray, tokens: int) -> list[np.ndarray]:
        """The rows in runs of about so many tokens."""
        return runs(rows, self.lengths[rows], tokens)


def runs(items: np.ndarray, sizes: Sequence[int] | np.ndarray, size: int) -> list[np.ndarray]:
    """The items in runs whose sizes add up to about `size`."""
    group = np.cumsum(sizes, dtype=np.int64) // size
    return np.split(items, np.flatnonzero(np.diff(group)) + 1) if len(items) else []
