"""What belongs to what: a definition to its term, a list to its lead-in, a row to its header.

Only layout is used, so the same rules serve Markdown, plain text, manual pages and source code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from hfystore.documents.sentences import sentence_spans

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_ITEM = re.compile(r"(?:[-*+•]|\d{1,3}[.)]) ")
_FENCE = re.compile(r"```+|~~~+")
_UNDER_HEADER = re.compile(r"\|[\s|:-]*-[\s|:-]*$|\|\s*\|")  # the rule, or a row without a name
_SENTENCE_ENDS = tuple(".!?。！？।")
_DEEPEST = 8
_TERM_LINES, _HEADER_LINES = 4, 4
_TITLE, _LONGEST_LABEL = 80, 300  # characters


class Kind(IntEnum):
    """At one indentation, a block belongs to the nearest block above it of an earlier kind."""

    TEXT = 0
    ITEM = 1
    HEADER = 2
    ROW = 3
    CODE = 4


@dataclass
class Block:
    """A paragraph, a term, a list item, a table's header or row, or fenced code."""

    start: int
    end: int  # with the blank lines that follow it
    kind: Kind
    indent: int
    children: list["Block"] = field(default_factory=list)

    @property
    def stop(self) -> int:
        """Where its last descendant ends."""
        return self.children[-1].stop if self.children else self.end

    @property
    def is_term(self) -> bool:
        """Whether an indented definition follows it."""
        return bool(self.children) and self.children[0].indent > self.indent

    def label(self, text: str) -> tuple[int, int]:
        """The span of it that its children cannot be understood without."""
        own = text[self.start : self.end].rstrip()
        start, end = 0, len(own)
        if self.kind is not Kind.HEADER and end > _TITLE:
            spans = sentence_spans(own)
            start, end = spans[0] if self.kind is Kind.ITEM else spans[-1]
        return self.start + start, self.start + min(end, start + _LONGEST_LABEL)


class _Line(NamedTuple):
    start: int
    end: int
    indent: int
    text: str  # without the space around it


def outline(text: str) -> list[Block]:
    """The outermost blocks. With their descendants they tile the text.

    >>> text = "Pack these:\\n- rope\\n- boots\\n\\nThen go."
    >>> [(text[block.start : block.end], len(block.children)) for block in outline(text)]
    [('Pack these:\\n', 2), ('Then go.', 0)]
    """
    roots: list[Block] = []
    path: list[Block] = []
    for block in _blocks(text):
        if not (path and _introduces(text, path[-1], block)):
            while path and (path[-1].indent, path[-1].kind) >= (block.indent, block.kind):
                path.pop()
        del path[_DEEPEST:]
        (path[-1].children if path else roots).append(block)
        path.append(block)
    return roots


def _introduces(text: str, above: Block, block: Block) -> bool:
    """Whether a line that ends in a colon, or a title, stands right above a paragraph."""
    if above.kind is not Kind.TEXT or block.kind is not Kind.TEXT or block.indent < above.indent:
        return False
    own = text[above.start : above.end].strip()
    is_title = len(own) <= _TITLE and "\n" not in own and own[-1:].isalnum()
    follows_as_text = text[block.start : block.end].rstrip().endswith((*_SENTENCE_ENDS, ":"))
    return own.endswith((":", "：")) or (is_title and follows_as_text)


def _blocks(text: str) -> list[Block]:
    blocks: list[Block] = []
    lines: list[_Line] = []  # of the last block
    fence, after_blank, is_hanging = None, False, False
    for line in _lines(text):
        if fence or not line.text:
            after_blank = not line.text
            fence = None if fence and line.text.startswith(fence) else fence
            continue
        last, kind = blocks[-1] if blocks else None, _kind(line)
        if last and not after_blank and _continues(last, lines, is_hanging, line, kind):
            lines.append(line)
            continue
        indent = line.indent
        if kind is Kind.CODE:
            marks = _FENCE.findall(line.text)
            fence = None if marks[1:] else marks[0]
            indent = max(indent, last.indent if last else 0)  # HTML's code is not indented
        if kind is Kind.ROW and (after_blank or not last or last.kind not in (Kind.HEADER, kind)):
            kind = Kind.HEADER
        if last:
            last.end = line.start
        is_hanging = bool(last and not after_blank and indent)
        blocks.append(Block(line.start if last else 0, len(text), kind, indent))
        lines, after_blank = [line], False
    return blocks


def _lines(text: str) -> Iterator[_Line]:
    for match in _LINE.finditer(text):
        line = match[0].expandtabs(4)
        closes = line.lstrip().startswith((")", "]", "}"))  # so it belongs to the line that opened
        yield _Line(*match.span(), len(line) - len(line.lstrip()) + closes, line.strip())


def _kind(line: _Line) -> Kind:
    if _FENCE.match(line.text):
        return Kind.CODE
    if line.text.startswith("|"):
        return Kind.ROW
    return Kind.ITEM if _ITEM.match(line.text) else Kind.TEXT


def _continues(block: Block, lines: list[_Line], is_hanging: bool, line: _Line, kind: Kind) -> bool:
    """Whether a line is more of the block right above it, which has `lines` so far."""
    if block.kind is Kind.HEADER and kind is Kind.ROW:
        return len(lines) < _HEADER_LINES and bool(_UNDER_HEADER.match(line.text))
    if kind is not Kind.TEXT or block.kind not in (Kind.TEXT, Kind.ITEM):
        return False
    if line.indent < block.indent:  # a paragraph may indent its first line; a definition ends
        return not is_hanging
    could_be_term = len(lines) <= _TERM_LINES and not lines[-1].text.endswith(_SENTENCE_ENDS)
    return not (block.kind is Kind.TEXT and line.indent > block.indent and could_be_term)
