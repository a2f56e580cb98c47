"""Sentence bounds, as character offsets into the unchanged text."""

import re
from itertools import pairwise

import sentencex

from hfystore.documents.language import OTHER, language_of

# A blank line ends a sentence, and so does the line before a list item or a table row.
# Any other line break may be a wrapped line.
_BLOCK_END = re.compile(
    r"\n(?:[ \t\r]*\n)+|\n(?=[ \t]{0,16}(?:[-*+•] |\d{1,3}[.)] |\|))|^#{1,6} .*\n+", re.MULTILINE
)
_LONGEST_BLOCK = 1 << 15  # characters given to sentencex at once, which keeps its time linear
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")  # sentencex 1.0.32 panics on some of these
# sentencex never cuts between quotation marks or brackets, even if they mean inches.
_QUOTE, _LONGEST_QUOTE = re.compile(r"""["'`“”„‘’«»‹›「」『』《》()]"""), 400
_GERMAN_ORDINAL = re.compile(r"\b((?i:am|im|vom|zum|zur|ab|de[mnrs]|die|das|jeden) \d{1,2})\.(?= )")


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Spans that tile `text`. Each one keeps the space that follows its sentence.

    >>> sentence_spans("Dr. Ode left. 他走了。Bye")
    [(0, 14), (14, 18), (18, 21)]
    """
    text, language = _WIDE_SPACE.sub(" ", text), language_of(text)
    if language == "de":
        text = _GERMAN_ORDINAL.sub(r"\1 ", text)
    blocks = [0]
    for end in (*(match.end() for match in _BLOCK_END.finditer(text)), len(text)):
        while end - blocks[-1] > _LONGEST_BLOCK:
            window = blocks[-1] + _LONGEST_BLOCK // 2, blocks[-1] + _LONGEST_BLOCK
            cut = text.rfind(". ", *window) + 1 or text.rfind(" ", *window)
            blocks.append(cut + 1 if cut > 0 else window[1])
        blocks.append(end)
    starts = []
    for begin, end in pairwise(blocks):
        for start, stop in pairwise([*_starts(text[begin:end], begin, language), end]):
            if stop - start > _LONGEST_QUOTE:
                starts += _starts(_QUOTE.sub(" ", text[start:stop]), start, language)[1:]
            starts.append(start)
    return list(pairwise([0, *sorted(starts)[1:], len(text)]))


def _starts(block: str, offset: int, language: str) -> list[int]:
    found = sentencex.get_sentence_boundaries("en" if language == OTHER else language, block)
    return [offset + one["start_index"] for one in found if one["text"].strip()]


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without the space at its ends."""
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())
