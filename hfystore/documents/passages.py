"""Cutting a document into passages that tile its text."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from hfystore.documents.headings import find_headings
from hfystore.documents.sentences import sentence_spans

Count = Callable[[str], int]  # how many tokens a text has
_Path = tuple[str, ...]

_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*\n")
_SHORT_PARAGRAPH = 64  # tokens; a shorter one joins the next
_USUAL_TOKEN = 6  # characters
_LONGEST_TOKEN = 16  # characters; bounds the text that is counted in one go


@dataclass(frozen=True)
class Passage:
    start: int
    end: int
    headings: _Path = ()  # outermost first
    page: int | None = None


def cut_passages(text: str, count: Count, limit: int, marked: bool = True) -> list[Passage]:
    """Passages of about `limit` tokens at most, cut at sentence bounds where there are any.

    They restart at pages, headings and paragraphs, so an edit changes only the passages around
    it. A form feed ends a page. Headings count only in text that is `marked` as in Markdown.
    """
    passages = []
    for begin, stop, headings, page in _paged_sections(text, marked):
        section = text[begin:stop].strip()
        is_short = len(section) <= limit * _USUAL_TOKEN and not _PARAGRAPH_BREAK.search(section)
        if is_short and count(section) <= limit:
            passages.append(Passage(begin, stop, headings, page))
            continue
        for paragraph in _paragraphs(text, begin, stop, count, limit):
            passages += [Passage(*span, headings, page) for span in _pack(paragraph, limit)]
    return passages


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


def _paragraphs(
    text: str, begin: int, stop: int, count: Count, limit: int
) -> Iterator[list[tuple[int, int, int]]]:
    """Each paragraph's sentences, as (start, end, tokens)."""
    sentences: list[tuple[int, int, int]] = []
    size = 0
    for start, end in sentence_spans(text[begin:stop]):
        pieces = list(_fit(text, begin + start, begin + end, count, limit))
        sentences += pieces
        size += sum(tokens for _, _, tokens in pieces)
        sentence = text[begin + start : begin + end]
        if size >= _SHORT_PARAGRAPH and _PARAGRAPH_BREAK.search(sentence, len(sentence.rstrip())):
            yield sentences
            sentences, size = [], 0
    if sentences:
        yield sentences


def _fit(
    text: str, start: int, end: int, count: Count, limit: int
) -> Iterator[tuple[int, int, int]]:
    """Halve an overlong sentence, at a line break or a space where one is near, until it fits."""
    if end - start <= limit * _LONGEST_TOKEN:
        tokens = count(text[start:end].strip())
        if tokens <= limit or end - start == 1:
            yield start, end, tokens
            return
    middle = (start + end) // 2
    near = max(middle - 200, (start + middle) // 2)
    cut = text.rfind("\n", near, middle) + 1 or text.rfind(" ", near, middle) + 1 or middle
    yield from _fit(text, start, cut, count, limit)
    yield from _fit(text, cut, end, count, limit)


def _pack(sentences: list[tuple[int, int, int]], limit: int) -> Iterator[tuple[int, int]]:
    """Group a paragraph's sentences into passages of about equal size."""
    total = sum(tokens for _, _, tokens in sentences)
    target = total / max(1, math.ceil(total / limit))
    cuts, size = [sentences[0][0]], 0
    for start, _, tokens in sentences:
        if size and tokens and (size >= target or size + tokens > limit):
            cuts.append(start)
            size = 0
        size += tokens
    return pairwise([*cuts, sentences[-1][1]])
