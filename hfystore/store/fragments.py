"""A table's fragments, with the small columns that have been read of each.

A fragment's files never change and its deletions only grow, so what was read of it serves every
later version of the table.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import interruptible
from hfystore.store.place import Place
from hfystore.store.schema import DOCUMENT_COLUMNS, LATER_COLUMNS

Files = tuple[str, ...]

ADDRESS = "_rowaddr"  # Lance's: the fragment's number, and the row's place in its files
_ALWAYS_READ = ("id", "part", "uid", "length")
_FILE_END = b"LANC"
_log = logging.getLogger("hfystore")


@dataclass(frozen=True)
class Fragment:
    stored: lance.LanceFragment
    count: int  # of its live rows
    columns: dict[str, pa.Array] = field(default_factory=dict)


def read_fragments(
    dataset: lance.LanceDataset, table: Place, known: Mapping[Files, Fragment]
) -> dict[Files, Fragment]:
    """A damaged fragment has no columns."""
    fragments = {}
    for stored in dataset.get_fragments():
        about = stored.metadata
        old = known.get(files := tuple(file.path for file in about.files))
        fragments[files] = Fragment(stored, about.num_rows)
        if old and old.columns:
            fragments[files].columns.update(_still_alive(dataset, fragments[files], old))
    new = [one for one in fragments.values() if not one.columns]
    try:
        _read(dataset, new, _ALWAYS_READ)
    except (OSError, ValueError):
        if dataset.latest_version != dataset.version:  # then it may only have been pruned
            raise
        sound = [one for one in new if not is_damaged(table, one.stored)]
        _read(dataset, sound, _ALWAYS_READ)
        if any(not one.columns and files not in known for files, one in fragments.items()):
            _log.warning("%s has a damaged file, whose documents are left out: run check", table)
    return fragments


def column_of(dataset: lance.LanceDataset, fragments: list[Fragment], name: str) -> list[pa.Array]:
    lacking = [one for one in fragments if name not in one.columns]
    if name not in dataset.schema.names:  # an older format that cannot be written to
        for one in lacking:
            one.columns[name] = pa.nulls(one.count, LATER_COLUMNS.field(name).type)
    elif name in DOCUMENT_COLUMNS:
        _read_heads(dataset, lacking, name)
    else:
        _read(dataset, lacking, [name])
    return [one.columns[name] for one in fragments]


def is_damaged(table: Place, fragment: lance.LanceFragment) -> bool:
    """Only what lasts counts: a file that is gone, cut or overwritten. Other errors are raised."""
    for file in fragment.data_files():
        try:
            size, end = (table / "data").ending(file.path, len(_FILE_END))
        except FileNotFoundError:
            return True
        if end != _FILE_END or size != (file.file_size_bytes or size):
            return True
    return False


def _still_alive(dataset: lance.LanceDataset, new: Fragment, old: Fragment) -> dict[str, pa.Array]:
    if new.count == old.count:
        return old.columns
    places = (one.to_numpy() & 0xFFFFFFFF for one in (old.columns[ADDRESS], _alive(dataset, new)))
    is_alive = pa.array(np.isin(*places, kind="table"))
    return {name: column.filter(is_alive) for name, column in list(old.columns.items())}


def _alive(dataset: lance.LanceDataset, fragment: Fragment) -> pa.Array:
    return _scan(dataset, [fragment], [])[ADDRESS].combine_chunks()


def _read(dataset: lance.LanceDataset, fragments: list[Fragment], names: Sequence[str]) -> None:
    if fragments:
        cells, start = _scan(dataset, fragments, names), 0
        for one in fragments:
            own, start = cells.slice(start, one.count), start + one.count
            one.columns.update({name: own[name].combine_chunks() for name in own.column_names})


def _read_heads(dataset: lance.LanceDataset, fragments: list[Fragment], name: str) -> None:
    """Null but on a document's first row. Format 2 repeated the value, which may be large."""
    if fragments:
        cells, start = _scan(dataset, fragments, [name], "part = 0")[name], 0
        for one in fragments:
            is_head = pc.equal(one.columns["part"], 0).to_numpy(zero_copy_only=False)
            own, start = cells.slice(start, is_head.sum()), start + is_head.sum()
            spread = pa.array(is_head.cumsum() - 1, mask=~is_head)
            one.columns[name] = own.combine_chunks().take(spread)


@interruptible()
def _scan(
    dataset: lance.LanceDataset,
    fragments: list[Fragment],
    names: Sequence[str],
    where: str | None = None,
) -> pa.Table:
    return dataset.scanner(
        list(names),
        where,
        fragments=[one.stored for one in fragments],
        with_row_address=True,
        late_materialization=True,
        batch_size=1 << 16,
    ).to_table()
