"""Ragged Arrow columns to and from NumPy, without copying token by token."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Row = dict[str, Any]


def to_table(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """Rows whose ragged cells are arrays. A cell that is not given is null, or an empty list."""
    columns = [
        _ragged([row.get(field.name) for row in rows], field.type)
        if pa.types.is_large_list(field.type)
        else pa.array([row.get(field.name) for row in rows], field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def to_rows(table: pa.Table) -> list[Row]:
    """The inverse of `to_table`. Ragged cells are views of the table's memory."""
    columns = [
        _cells(column) if pa.types.is_large_list(column.type) else column.to_pylist()
        for column in table.columns
    ]
    names = table.column_names
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def flatten(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A ragged column's items end to end, and its offsets [rows + 1] into them."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    items, offsets = column.flatten(), column.offsets.to_numpy()
    if pa.types.is_fixed_size_binary(items.type):
        width = items.type.byte_width
        data = np.frombuffer(items.buffers()[1] or b"", np.uint8)
        values = data[items.offset * width :][: len(items) * width].reshape(-1, width)
    elif pa.types.is_fixed_size_list(items.type):
        values = items.flatten().to_numpy().reshape(-1, items.type.list_size)
    else:
        values = items.to_numpy()
    return values, offsets - offsets[0]


def is_among(cells: pa.ChunkedArray, values: Sequence | np.ndarray) -> pa.ChunkedArray:
    """To compare with one value is several times faster than to look each cell up."""
    wanted = pa.array(values, cells.type)
    return (
        pc.equal(cells, wanted[0]).fill_null(False) if len(wanted) == 1 else pc.is_in(cells, wanted)
    )


def _cells(column: pa.ChunkedArray) -> list[np.ndarray]:
    values, offsets = flatten(column)
    return [values[start:end] for start, end in pairwise(offsets.tolist())]


def _ragged(cells: Sequence[np.ndarray | None], kind: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    item = kind.value_type
    if not offsets[-1]:
        return pa.LargeListArray.from_arrays(offsets, pa.array([], item))
    values = np.ascontiguousarray(np.concatenate([cell for cell in cells if cell is not None]))
    if pa.types.is_fixed_size_binary(item):
        items = pa.Array.from_buffers(item, len(values), [None, pa.py_buffer(values)])
    elif pa.types.is_fixed_size_list(item):
        items = pa.FixedSizeListArray.from_arrays(values.ravel(), type=item)
    else:
        items = pa.array(values, item)
    return pa.LargeListArray.from_arrays(offsets, items)
