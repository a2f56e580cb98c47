"""Telling passages that say the same, however many documents hold them."""

from collections.abc import Hashable
from pathlib import PurePath

from hfystore.records import Hit

_SPEAKS_FOR_ITSELF = 12  # words; a shorter text, such as "In stock", is about its title


def content_of(hit: Hit) -> Hashable:
    """Equal for copies. A title that is only the file's name says nothing."""
    words, file = hit.text.casefold().split(), PurePath(hit.source or "")
    if len(words) >= _SPEAKS_FOR_ITSELF:
        return tuple(words)
    return tuple(words), hit.heading, None if hit.title in (file.name, file.stem) else hit.title


def split_copies(hits: list[Hit]) -> tuple[list[int], list[int]]:
    """The places of the first of each content, and those of the others."""
    first: dict[Hashable, int] = {}
    copies = [n for n, hit in enumerate(hits) if first.setdefault(content_of(hit), n) != n]
    return list(first.values()), copies
