"""Filters in the Mongo convention."""

import json
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from hfystore.errors import InputError, first_line
from hfystore.store.fields import ORDERS, Condition, DocumentFields, typed
from hfystore.values import LONGEST_ID, check_nesting, check_text

Where = Mapping[str, Any]
Test = Callable[[DocumentFields], np.ndarray]

DEEPEST = 100  # objects and lists, one inside the other
_GLOB_PART = re.compile(r"(?s)\[(?P<not>!?)(?P<set>.[^]]*)]|.")


def spell_filter(where: object) -> str:
    """A filter as JSON, which can key a cache."""
    check_nesting("a filter", where, DEEPEST)
    compile_filter(where)
    try:
        return check_text("a filter", json.dumps(where, ensure_ascii=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"a filter must be JSON: {first_line(error)}") from error


def compile_filter(where: object) -> Test:
    if not isinstance(where, Mapping):
        raise InputError(f"a filter must be an object, not {where!r}")
    tests = [_clause(key, value) for key, value in where.items()] or [_everything]
    return _joined(np.logical_and, tests)


def _clause(key: object, value: Any) -> Test:
    if not isinstance(key, str):
        raise InputError(f"a filter's keys must be strings, not {key!r}")
    if key in ("$and", "$or"):
        if not isinstance(value, list | tuple) or not value or not all(value):
            raise InputError(f"{key} needs a list of one or more filters, none of them empty")
        join = np.logical_and if key == "$and" else np.logical_or
        return _joined(join, list(map(compile_filter, value)))
    if key == "$not":
        return _negated(compile_filter(value))
    if key.startswith("$"):
        raise InputError(f"unknown filter operator {key!r}")
    condition = _condition(value)
    return lambda documents: documents.passing(key, condition)


def _condition(value: Any) -> Condition:
    if not isinstance(value, Mapping) or not any(str(key).startswith("$") for key in value):
        return _operator("$eq", value)
    return _joined(np.logical_and, [_operator(*pair) for pair in value.items()])


def _operator(name: str, operand: Any) -> Condition:
    if name in ("$eq", "$ne"):
        return _operator("$in" if name == "$eq" else "$nin", [operand])
    if name in ("$in", "$nin"):
        if not isinstance(operand, list | tuple | set):
            raise InputError(f"{name} needs a list, not {operand!r}")
        wanted = set(map(typed, operand))
        return lambda field: field.among(wanted) == (name == "$in")
    if name in ORDERS:
        if typed(operand)[0] not in ("number", "string"):
            raise InputError(f"{name} needs a number or a string, not {operand!r}")
        return lambda field: field.compared(name, operand)
    if name == "$exists":
        if operand not in (True, False):
            raise InputError(f"$exists needs true or false, not {operand!r}")
        return lambda field: field.present == operand
    if name == "$glob":
        pattern = _as_regex(check_text("$glob's pattern", operand))
        return lambda field: field.like(pattern)
    if name == "$not":
        return _negated(_condition(operand))
    raise InputError(f"unknown filter operator {name!r}")


def _as_regex(glob: str) -> str:
    """For Arrow, whose RE2 takes linear time but cannot read what `fnmatch.translate` writes."""

    def spelled(text: str) -> str:
        return "".join(f"\\x{{{ord(letter):x}}}" for letter in text)

    def translated(match: re.Match[str]) -> str:
        if not match["set"]:
            return {"*": ".*", "?": "."}.get(match[0]) or spelled(match[0])
        spans = (sorted(span[::2]) for span in re.findall("(?s).-.|.", match["set"]))
        return f"[{'^' * bool(match['not'])}{''.join('-'.join(map(spelled, s)) for s in spans)}]"

    if len(glob) > LONGEST_ID:
        raise InputError(f"$glob's pattern may have {LONGEST_ID:,} characters")
    return f"(?s)^{_GLOB_PART.sub(translated, glob)}$"


def _joined(join: np.ufunc, tests: list[Any]) -> Callable[[Any], np.ndarray]:
    return lambda given: reduce(join, (test(given) for test in tests))


def _negated(test: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    return lambda given: ~test(given)


def _everything(documents: DocumentFields) -> np.ndarray:
    return np.ones(len(documents), bool)


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else list(value)
