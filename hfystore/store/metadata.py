"""An index of metadata, which lets a filter test every row at once."""

import json
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import InputError

Typed = tuple[str, Any]

ORDERS = {
    "$gt": (operator.gt, pc.greater),
    "$gte": (operator.ge, pc.greater_equal),
    "$lt": (operator.lt, pc.less),
    "$lte": (operator.le, pc.less_equal),
}
_MISSING = object()
_LARGEST = 1e308


class Field:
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
            chosen = in_arrow(strings, operand).fill_null(False).to_numpy(zero_copy_only=False)
        else:
            chosen = order(numbers, rounded := _to_float(operand))
            for code in np.flatnonzero(numbers == rounded):  # large integers share a float
                chosen[code] = order(values[code][1], operand)
        return self._holding(chosen)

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
        self._fields: dict[str, Field] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._records)

    def number(self, texts: pa.Array) -> np.ndarray:
        """The record of each JSON text."""
        with self._lock:
            numbers = pc.index_in(texts, self._texts)
            if numbers.null_count:
                new = texts.filter(numbers.is_null())
                distinct = new.unique()
                added = pc.add(pc.index_in(new, distinct), pa.scalar(len(self), pa.int32()))
                numbers = pc.replace_with_mask(numbers, numbers.is_null(), added)
                self._records += json.loads(f"[{','.join(distinct.to_pylist())}]")
                self._texts = pa.concat_arrays([self._texts, distinct])
            return numbers.to_numpy()

    def passing(self, test: Callable[["Records"], np.ndarray]) -> np.ndarray:
        with self._lock:
            return test(self)

    def field(self, key: str) -> Field:
        found = self._fields.pop(key, None) or Field(key)
        if len(found.present) < len(self):
            found.catch_up(self._records)
        self._fields = dict([*self._fields.items(), (key, found)][-64:])  # the last used
        return found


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
