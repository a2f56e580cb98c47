"""Metadata filters in the Mongo convention."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from hfystore.errors import InputError

Where = Mapping[str, Any]
Test = Callable[[Any], bool]

DEEPEST = 32
_MISSING = object()
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(where: object, depth: int = 0) -> Test:
    """A test of one document's metadata.

    >>> compile_filter({"year": {"$gte": 2020}, "tags": "a"})({"year": 2024, "tags": ["a", "b"]})
    True
    """
    if not isinstance(where, Mapping):
        raise InputError(f"a filter must be an object, not {where!r}")
    _check_depth(depth)
    tests = [_clause(key, value, depth + 1) for key, value in where.items()]
    return lambda metadata: all(test(metadata) for test in tests)


def _clause(key: object, value: Any, depth: int) -> Test:
    if not isinstance(key, str):
        raise InputError(f"a filter's keys must be strings, not {key!r}")
    if key in ("$and", "$or"):
        if not isinstance(value, list | tuple) or not value or not all(value):
            raise InputError(f"{key} needs a list of one or more filters, none of them empty")
        tests, join = [compile_filter(part, depth) for part in value], all if key == "$and" else any
        return lambda metadata: join(test(metadata) for test in tests)
    if key == "$not":
        return _negated(compile_filter(value, depth))
    if key.startswith("$"):
        raise InputError(f"unknown filter operator {key!r}")
    condition = _condition(value, depth)
    return lambda metadata: condition(_look_up(metadata, key))


def _condition(value: Any, depth: int) -> Test:
    _check_depth(depth)
    if not isinstance(value, Mapping) or not any(str(key).startswith("$") for key in value):
        return _operator("$eq", value, depth)
    tests = [_operator(name, operand, depth + 1) for name, operand in value.items()]
    return lambda found: all(test(found) for test in tests)


def _operator(name: str, operand: Any, depth: int) -> Test:
    if name in ("$eq", "$ne"):
        return _operator("$in" if name == "$eq" else "$nin", [operand], depth)
    if name in ("$in", "$nin"):
        if not isinstance(operand, list | tuple | set):
            raise InputError(f"{name} needs a list, not {operand!r}")
        wanted = {_typed(item, depth) for item in operand}

        def among(found: Any) -> bool:
            return any(_typed(item) in wanted for item in _itself_and_items(found))

        return among if name == "$in" else _negated(among)
    if name in _ORDERS:
        kind, order = _typed(operand, depth)[0], _ORDERS[name]
        if kind not in ("number", "string"):
            raise InputError(f"{name} needs a number or a string, not {operand!r}")
        return lambda found: any(
            _typed(item)[0] == kind and order(item, operand) for item in _itself_and_items(found)
        )
    if name == "$exists":
        if operand not in (True, False):
            raise InputError(f"$exists needs true or false, not {operand!r}")
        return lambda found: (found is not _MISSING) == operand
    if name == "$not":
        return _negated(_condition(operand, depth))
    raise InputError(f"unknown filter operator {name!r}")


def _negated(test: Test) -> Test:
    return lambda found: not test(found)


def _look_up(metadata: Any, key: str) -> Any:
    """A key as it is spelled; failing that, a dotted path into nested objects."""
    if not isinstance(metadata, dict):
        return _MISSING
    if key in metadata:
        return metadata[key]
    head, dot, rest = key.partition(".")
    return _look_up(metadata.get(head), rest) if dot else _MISSING


def _itself_and_items(found: Any) -> list[Any]:
    return [found, *found] if isinstance(found, list) else [found]


def _typed(value: Any, depth: int | None = None) -> tuple[str, Any]:
    """A hashable form in which 1 equals 1.0 but not true, and a missing field equals null."""
    if depth is not None:
        _check_depth(depth := depth + 1)
    if value is None or value is _MISSING:
        return "null", None
    if isinstance(value, bool):
        return "boolean", value
    if isinstance(value, int | float):
        return "number", value
    if isinstance(value, str):
        return "string", value
    if isinstance(value, list | tuple):
        return "list", tuple(_typed(item, depth) for item in value)
    if isinstance(value, Mapping):
        return "object", frozenset((key, _typed(item, depth)) for key, item in value.items())
    raise InputError(f"a filter holds JSON values only, not {type(value).__name__}")


def _check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise InputError(f"a filter may nest {DEEPEST} levels at most")
