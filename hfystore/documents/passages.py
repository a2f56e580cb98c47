"""Cutting a document into passages that tile its text, and that keep its structures whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hfystore.documents.headings import find_headings
from hfystore.documents.outline import Block, Kind, outline
from hfystore.documents.sentences import sentence_spans

Count = Callable[[str], int]  # how many tokens a text has
_Path = tuple[str, ...]

_SHORT, _SCRAP = 64, 20  # tokens; a short passage joins its neighbour, and a scrap even an entry
_LONGEST_TOKEN = 16  # characters; bounds the text that is counted in one go


@dataclass(frozen=True)
class Passage:
    start: int
    end: int
    headings: _Path = ()  # outermost first
    page: int | None = None
    context: _Path = ()  # the term, lead-in or table header that it was cut off from


@dataclass(frozen=True)
class _Piece:
    """A stretch of a section that is not cut further."""

    start: int
    end: int
    tokens: int
    context: _Path = ()
    joins: bool = False  # it would rather stay with the piece before it, as a row would
    is_entry: bool = False  # it starts with a term, and would rather stand alone


def cut_passages(text: str, count: Count, limit: int, marked: bool = True) -> list[Passage]:
    """Passages of `limit` tokens at most.

    They restart at pages, headings and paragraphs, so an edit changes only the passages around
    it. A form feed ends a page. Headings count only in text that is `marked` as in Markdown.
    """
    passages = []
    for begin, stop, headings, page in _paged_sections(text, marked):
        section = text[begin:stop]
        pieces = _Cutter(section, count, limit).pieces(outline(section), ())
        passages += [
            Passage(begin + piece.start, begin + piece.end, headings, page, piece.context)
            for piece in _joined(pieces, limit) or [_Piece(0, len(section), 0)]
        ]
    return passages


@dataclass(frozen=True)
class _Cutter:
    text: str
    count: Count
    limit: int

    def pieces(self, blocks: Sequence[Block], context: _Path) -> Iterator[_Piece]:
        """A block stays with all that belongs to it, unless that makes over half of the limit."""
        for block in blocks:
            is_entry = block.kind is Kind.TEXT and block.is_term
            joins = not is_entry and (block.kind is not Kind.TEXT or bool(context))
            room = self.limit if block.kind is Kind.HEADER else self.limit // 2
            whole = self._tokens(block.start, block.stop) if block.children else math.inf
            if whole <= room:
                yield _Piece(block.start, block.stop, int(whole), context, joins, is_entry)
                continue
            for start, end, tokens in self._sentence_runs(block):
                yield _Piece(start, end, tokens, context, joins, is_entry and start == block.start)
            if block.children:
                label = " ".join(self.text[slice(*block.label(self.text))].split())
                inner = context if label.startswith("#") else (*context, label)
                yield from self.pieces(block.children, inner)

    def _sentence_runs(self, block: Block) -> Iterator[tuple[int, int, int]]:
        """The block's own text, whole if it fits: each run's start, end and tokens."""
        if (tokens := self._tokens(block.start, block.end)) <= self.limit:
            return iter([(block.start, block.end, int(tokens))])
        sentences = [
            piece
            for start, end in sentence_spans(self.text[block.start : block.end])
            for piece in self._halved(block.start + start, block.start + end)
        ]
        return _pack(sentences, self.limit)

    def _halved(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Halve an overlong sentence, at a line break or a space if one is near, until it fits."""
        if (tokens := self._tokens(start, end)) <= self.limit or end - start == 1:
            yield start, end, int(tokens)
            return
        text, middle = self.text, (start + end) // 2
        near = max(middle - 200, (start + middle) // 2)
        cut = text.rfind("\n", near, middle) + 1 or text.rfind(" ", near, middle) + 1 or middle
        yield from self._halved(start, cut)
        yield from self._halved(cut, end)

    def _tokens(self, start: int, end: int) -> float:
        is_countable = end - start <= self.limit * _LONGEST_TOKEN
        return self.count(self.text[start:end].strip()) if is_countable else math.inf


def _joined(pieces: Iterator[_Piece], limit: int) -> list[_Piece]:
    """A short piece joins what follows it; a row, an item or a scrap what precedes it."""
    joined: list[_Piece] = []
    for piece in pieces:
        # A passage that starts inside a structure ends with it, so that its context stays true.
        if joined and piece.context[: len((last := joined[-1]).context)] == last.context:
            tokens = last.tokens + piece.tokens + 1  # one for the line break
            is_entry = last.is_entry or piece.is_entry
            is_short = last.tokens < (_SCRAP if is_entry and not piece.joins else _SHORT)
            is_wanted = piece.joins or (piece.tokens < _SCRAP and not piece.is_entry)
            if (is_short and tokens <= limit) or (is_wanted and tokens <= limit // 2):
                joined[-1] = replace(last, end=piece.end, tokens=tokens, is_entry=is_entry)
                continue
        joined.append(piece)
    return joined


def _pack(sentences: list[tuple[int, int, int]], limit: int) -> Iterator[tuple[int, int, int]]:
    """Group a long block's sentences into runs of about equal size."""
    total = sum(tokens for _, _, tokens in sentences)
    target = total / max(1, math.ceil(total / limit))
    begin, size = sentences[0][0], 0
    for start, _, tokens in sentences:
        if size and tokens and (size >= target or size + tokens > limit):
            yield begin, start, size
            begin, size = start, 0
        size += tokens
    yield begin, sentences[-1][1], size


def _paged_sections(text: str, marked: bool) -> Iterator[tuple[int, int, _Path, int | None]]:
    """An empty page joins the next one, or at the end, the last that has text."""
    start = begin = 0
    last = len(text.rstrip())
    for number, page in enumerate(text.split("\f"), 1):
        end = begin + len(page) + 1
        if page.strip() or not last:
            sections = list(_sections(page)) if marked else [(0, len(page), ())]
            stops = [begin + stop for _, stop, _ in sections[:-1]]
            stops.append(len(text) if end > last else end)
            for stop, (*_, headings) in zip(stops, sections, strict=True):
                yield start, stop, headings, number if len(page) < len(text) else None
                start = stop
        if end > last:
            return
        begin = end


def _sections(text: str) -> Iterator[tuple[int, int, _Path]]:
    """Each stretch under a heading. A heading with nothing under it joins the next one."""
    start = body = 0
    path: dict[int, str] = {}
    for heading in find_headings(text):
        if text[body : heading.start].strip():
            yield start, heading.start, tuple(path.values())
            start = heading.start
        body = heading.end
        path = {level: name for level, name in path.items() if level < heading.level}
        path[heading.level] = heading.text
    yield start, len(text), tuple(path.values())
