"""The Markdown headings of a text."""

import re
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

_BLOCKS = MarkdownIt("commonmark").disable("inline")
_COULD_BE_HEADING = re.compile(r"^ {0,3}(?:#|=+\s*$|-+\s*$)", re.MULTILINE)
_FRONT_MATTER = re.compile(r"---\r?\n[\w-]+:.*?\n---(?=\r?\n)", re.DOTALL)
_LINE_END = re.compile(r"\r\n|\r|\n")
_LONGEST = 300


class Heading(NamedTuple):
    start: int
    end: int
    level: int
    text: str


def find_headings(text: str) -> list[Heading]:
    if not _COULD_BE_HEADING.search(text):
        return []
    skipped = front.end() if (front := _FRONT_MATTER.match(text)) else 0
    lines = [skipped, *(m.end() for m in _LINE_END.finditer(text, skipped)), len(text)]
    blocks = _BLOCKS.parse(text[skipped:])
    return [
        Heading(lines[block.map[0]], lines[block.map[1]], int(block.tag[1]), name)
        for block, inline in pairwise(blocks)
        if block.type == "heading_open" and block.map and block.level == 0
        # Several lines above a row of dashes are a paragraph above a rule, whatever the spec says.
        if (name := inline.content) and "\n" not in name and len(name) <= _LONGEST
    ]


def headline(text: str) -> str | None:
    """The first heading, if it is of the top level."""
    return next((h.text for h in find_headings(text)[:1] if h.level == 1), None)
