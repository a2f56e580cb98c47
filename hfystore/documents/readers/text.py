"""Text, Markdown and source code."""

from collections.abc import Iterator
from pathlib import PurePath

from hfystore.documents.headings import headline
from hfystore.documents.readers import has_headings
from hfystore.documents.readers.source import Item, Source


def read_prose(source: Source) -> Iterator[Item]:
    text = source.lines().read()
    return source.whole(text, headline(text) if has_headings(source.name) else None)


def read_code(source: Source) -> Iterator[Item]:
    return source.whole(source.lines().read(), source.name and PurePath(source.name).name)
