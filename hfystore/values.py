"""Checks of the plain values that users hand in: text, ids and metadata."""

import json
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from hfystore.errors import Damaged, InputError
from hfystore.settings import LONGEST_QUERY

_SURROGATE = re.compile("[\ud800-\udfff]")
LONGEST_ID = 4096
DEEPEST_METADATA = 200


def check_text(what: str, text: object) -> str:
    """A string that UTF-8 can hold: a lone surrogate becomes U+FFFD, and offsets stay."""
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, not {type(text).__name__}")
    return _SURROGATE.sub("\ufffd", text)


def check_query(text: object) -> str:
    query = check_text("the query", text).strip()
    if not query:
        raise InputError("the query is empty")
    if len(query) > LONGEST_QUERY:
        raise InputError(f"the query has {len(query):,} characters; the limit is {LONGEST_QUERY:,}")
    return query


def check_list(what: str, items: Any) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list, not {type(items).__name__}")
    return list(items)


def check_id(id_: object) -> str:
    if isinstance(id_, Integral) and not isinstance(id_, bool):
        return str(id_)
    if not isinstance(id_, str):
        raise InputError(f"an id must be a string, not {type(id_).__name__}")
    if not 0 < len(id_) <= LONGEST_ID or _SURROGATE.search(id_):
        raise InputError(f"an id must be 1 to {LONGEST_ID} valid characters, not {id_[:80]!r}")
    return id_


def check_ids(ids: object) -> list[str]:
    """One id or several. A string is one id, never a list of letters."""
    many = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [check_id(id_) for id_ in (ids if many else [ids])]  # type: ignore[attr-defined]


def check_nesting(what: str, value: object, deepest: int) -> None:
    level = [value]
    for _ in range(deepest + 1):
        nested = {id(one): one for one in level if isinstance(one, Mapping | list | tuple | set)}
        if not nested:
            return
        parts = (one.values() if isinstance(one, Mapping) else one for one in nested.values())
        level = [item for part in parts for item in part]
    raise InputError(f"{what} may nest {deepest} objects and lists at most")


def check_metadata(metadata: object) -> dict[str, Any]:
    """The metadata as it will come back from the store."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, not {type(metadata).__name__}")
    check_nesting("metadata", metadata, DEEPEST_METADATA)
    try:
        text = json.dumps(dict(metadata), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"metadata must be JSON: {error}") from error
    return json.loads(check_text("metadata", text))


def load_metadata(stored: str, id_: str) -> dict[str, Any]:
    try:
        return dict(json.loads(stored))
    except (ValueError, TypeError):
        raise Damaged(
            f"the metadata of {id_!r} is damaged: replace it with update, or delete the document"
        ) from None


def parse_json(what: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f'{what} must be JSON, such as \'{{"team": "x"}}\': {error}') from error
