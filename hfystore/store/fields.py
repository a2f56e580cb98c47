"""What a filter sees, indexed so that it tests every document at once."""

import json
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import InputError
from hfystore.times import parse_span
from hfystore.values import load_metadata

Typed = tuple[str, Any]

ORDERS = {
    "$gt": (operator.gt, pc.greater),
    "$gte": (operator.ge, pc.greater_equal),
    "$lt": (operator.lt, pc.less),
    "$lte": (operator.le, pc.less_equal),
}
_MISSING = object()
_LARGEST = 1e308


class Field(Protocol):
    """Each method gives a bool for each of the field's owners."""

    present: np.ndarray

    def among(self, values: Iterable[Typed]) -> np.ndarray: ...

    def compared(self, name: str, operand: str | float) -> np.ndarray: ...

    def like(self, pattern: str) -> np.ndarray: ...


Condition = Callable[[Field], np.ndarray]


class DocumentFields:
    """Metadata, and the built-in fields where a document's metadata lacks their names."""

    def __init__(self, records: "Records", column: Callable[[str], pa.Array]) -> None:
        self._records, self._column = records, column
        self._record_of = records.number(column("metadata"), column("id"))
        self._built_in: dict[str, Field] = {}

    def __len__(self) -> int:
        return len(self._record_of)

    def passing(self, key: str, condition: Condition) -> np.ndarray:
        """[documents] of bool."""
        passes, is_own = self._records.passing(key, condition)
        if key not in _BUILT_IN or (is_own := is_own[self._record_of]).all():
            return passes[self._record_of]
        if key not in self._built_in:
            self._built_in[key] = _BUILT_IN[key](self._column(key))
        return np.where(is_own, passes[self._record_of], condition(self._built_in[key]))


class _TextField:
    def __init__(self, cells: pa.Array) -> None:
        self._cells, self.present = cells, _flags(cells.is_valid())

    def among(self, values: Iterable[Typed]) -> np.ndarray:
        wanted = [value for kind, value in values if kind in ("string", "null")]
        return _flags(pc.is_in(self._cells, pa.array(wanted, self._cells.type)))

    def compared(self, name: str, operand: str | float) -> np.ndarray:
        if not isinstance(operand, str):
            return np.zeros(len(self._cells), bool)
        return _flags(ORDERS[name][1](self._cells, operand))

    def like(self, pattern: str) -> np.ndarray:
        return _flags(pc.match_substring_regex(self._cells, pattern))


class _TimeField:
    """Compares times, however they are spelled."""

    def __init__(self, cells: pa.Array) -> None:
        self._cells, self.present = cells, _flags(cells.is_valid())

    def among(self, values: Iterable[Typed]) -> np.ndarray:
        found = np.zeros(len(self._cells), bool)
        for _, one in values:
            is_null = one is None
            found |= (
                ~self.present
                if is_null
                else self.compared("$gte", one) & self.compared("$lte", one)
            )
        return found

    def compared(self, name: str, operand: str | float) -> np.ndarray:
        first, last = parse_span(operand)
        return _flags(ORDERS[name][1](self._cells, last if name in ("$gt", "$lte") else first))

    def like(self, pattern: str) -> np.ndarray:
        spelled = pc.strftime(self._cells.cast(pa.timestamp("us")), "%Y-%m-%dT%H:%M:%SZ")
        return _TextField(spelled).like(pattern)


_BUILT_IN: dict[str, Callable[[pa.Array], Field]] = {
    **dict.fromkeys(("id", "source", "title"), _TextField),
    "updated": _TimeField,
}


class _MetadataField:
    """One key's values over all records. A list is there whole, and so is each of its items."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._codes: dict[Typed, int] = {}
        self._entries = np.empty((2, 0), np.int64)  # a value's code, and its record
        self.present = np.empty(0, bool)  # [records]

    def catch_up(self, records: list[Any]) -> None:
        first = len(self.present)
        found = [_look_up(record, self._key) for record in records[first:]]
        entries = [
            (self._codes.setdefault(typed(item), len(self._codes)), n)
            for n, value in enumerate(found, first)
            for item in ([value, *value] if isinstance(value, list) else [value])
        ]
        self._entries = np.hstack([self._entries, np.array(entries, np.int64).reshape(-1, 2).T])
        self.present = np.r_[self.present, np.array([v is not _MISSING for v in found], bool)]
        vars(self).pop("_ordered", None)

    def among(self, values: Iterable[Typed]) -> np.ndarray:
        chosen = np.zeros(len(self._codes), bool)
        chosen[[self._codes[value] for value in values if value in self._codes]] = True
        return self._holding(chosen)

    def compared(self, name: str, operand: str | float) -> np.ndarray:
        (order, in_arrow), (values, numbers, strings) = ORDERS[name], self._ordered
        if isinstance(operand, str):
            chosen = _flags(in_arrow(strings, operand))
        else:
            chosen = order(numbers, rounded := _to_float(operand))
            for code in np.flatnonzero(numbers == rounded):  # large integers share a float
                chosen[code] = order(values[code][1], operand)
        return self._holding(chosen)

    def like(self, pattern: str) -> np.ndarray:
        return self._holding(_TextField(self._ordered[2]).like(pattern))

    @cached_property
    def _ordered(self) -> tuple[list[Typed], np.ndarray, pa.Array]:
        values = list(self._codes)
        numbers = [_to_float(value) if kind == "number" else np.nan for kind, value in values]
        strings = [value if kind == "string" else None for kind, value in values]
        return values, np.array(numbers), pa.array(strings, pa.large_string())

    def _holding(self, chosen: np.ndarray) -> np.ndarray:
        codes, owners = self._entries
        mask = np.zeros(len(self.present), bool)
        mask[owners[chosen[codes]]] = True
        return mask


class Records:
    """Distinct metadata. It only grows, so a new version of the table costs its new records."""

    def __init__(self) -> None:
        self._texts = pa.array([], pa.large_string())
        self._records: list[Any] = []
        self._fields: dict[str, _MetadataField] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._records)

    def number(self, texts: pa.Array, ids: pa.Array) -> np.ndarray:
        """The record of each JSON text."""
        with self._lock:
            numbers = pc.index_in(texts, self._texts)
            if numbers.null_count:
                new = texts.filter(numbers.is_null())
                distinct = new.unique()
                added = pc.add(pc.index_in(new, distinct), pa.scalar(len(self), pa.int32()))
                numbers = pc.replace_with_mask(numbers, numbers.is_null(), added)
                self._records += _parsed(distinct, ids.take(pc.index_in(distinct, texts)))
                self._texts = pa.concat_arrays([self._texts, distinct])
            return numbers.to_numpy()

    def passing(self, key: str, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
        """[records] each: which pass, and which have the key."""
        with self._lock:
            field = self._fields.pop(key, None) or _MetadataField(key)
            if len(field.present) < len(self):
                field.catch_up(self._records)
            self._fields = dict([*self._fields.items(), (key, field)][-64:])  # the last used
            return condition(field), field.present


def _parsed(texts: pa.Array, ids: pa.Array) -> list[Any]:
    with suppress(ValueError, TypeError):  # as one list it is several times faster
        if len(records := json.loads(f"[{','.join(texts.to_pylist())}]")) == len(texts):
            return records
    return list(map(load_metadata, texts.to_pylist(), ids.to_pylist()))


def _flags(found: pa.Array) -> np.ndarray:
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def typed(value: Any) -> Typed:
    """A hashable form in which 1 equals 1.0 but not true, and a missing field equals null."""
    if isinstance(value, str):
        return "string", value
    if value is None or value is _MISSING:
        return "null", None
    if isinstance(value, bool):
        return "boolean", value
    if isinstance(value, int | float):
        return "number", value
    if isinstance(value, list | tuple):
        return "list", tuple(map(typed, value))
    if isinstance(value, Mapping):
        return "object", frozenset((key, typed(item)) for key, item in value.items())
    raise InputError(f"a filter holds JSON values only, not {type(value).__name__}")


def _look_up(metadata: Any, key: str) -> Any:
    """A key as it is spelled; failing that, a dotted path into nested objects."""
    if not isinstance(metadata, dict):
        return _MISSING
    if key in metadata:
        return metadata[key]
    head, dot, rest = key.partition(".")
    return _look_up(metadata.get(head), rest) if dot else _MISSING


def _to_float(number: float) -> float:
    return float(min(max(number, -_LARGEST), _LARGEST))
