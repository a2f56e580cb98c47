"""A vector-memory store over a language model's own hidden states."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hfystore.errors import HfyError, InputError, MissingExtra, ModelError, ReadError, StoreError
from hfystore.records import (
    Answer,
    CheckReport,
    Document,
    Explanation,
    File,
    Hit,
    IngestReport,
    Match,
    Recall,
    SourceInfo,
    TuneReport,
)

if TYPE_CHECKING:
    from hfystore.bank import Bank
    from hfystore.collection import Collection
    from hfystore.store.token_store import TokenStore

__all__ = [
    "Answer",
    "Bank",
    "CheckReport",
    "Collection",
    "Document",
    "Explanation",
    "File",
    "HfyError",
    "Hit",
    "IngestReport",
    "InputError",
    "Match",
    "MissingExtra",
    "ModelError",
    "ReadError",
    "Recall",
    "SourceInfo",
    "StoreError",
    "TokenStore",
    "TuneReport",
]

# Loaded on first use, so that `hfystore.hopfield` and `hfystore.model` need no store library.
_HOMES = {
    "Bank": "hfystore.bank",
    "Collection": "hfystore.collection",
    "TokenStore": "hfystore.store.token_store",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hfystore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
