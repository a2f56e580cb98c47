"""Sentence bounds, as character offsets into the unchanged text."""

import re
from itertools import pairwise

import sentencex

# A blank line ends a sentence, and so does the line before a list item or a table row.
# Any other line break may be a wrapped line.
_BLOCK_END = re.compile(
    r"\n(?:[ \t\r]*\n)+|\n(?=[ \t]{0,16}(?:[-*+•] |\d{1,3}[.)] |\|))|^#{1,6} .*\n+", re.MULTILINE
)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Spans that tile `text`. Each one keeps the space that follows its sentence.

    >>> sentence_spans("Dr. Ode left. 他走了。Bye")
    [(0, 14), (14, 18), (18, 21)]
    """
    starts = []
    blocks = [0, *(match.end() for match in _BLOCK_END.finditer(text)), len(text)]
    for begin, end in pairwise(blocks):
        for found in sentencex.get_sentence_boundaries("en", text[begin:end]):
            if found["text"].strip():
                starts.append(begin + found["start_index"])
    return list(pairwise([0, *starts[1:], len(text)]))


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without the space at its ends."""
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())
