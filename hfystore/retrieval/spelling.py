"""Mending a query's typing mistakes from the bank's own words."""

import re
from collections.abc import Callable, Iterator
from string import ascii_lowercase

import numpy as np

from hfystore.documents.language import language_of
from hfystore.model.tokens import Vocabulary
from hfystore.retrieval.terms import stem_terms, stems

Frequencies = Callable[[np.ndarray], np.ndarray]  # how many passages hold each term

# A shorter word is one slip from too many others. Parts of codes and identifiers are left alone.
_PLAIN_WORD = re.compile(r"(?<![\w.(/-])[A-Za-z]{4,24}(?![\w(/])")
_FIRST_WORD = re.compile(r"^[A-Za-z][a-z]{2,3}(?= (?:is|are|do|does|did|can|was|many|much|to)\b)")
_OPENINGS = {"wen": "when", "wat": "what", "wht": "what", "hwo": "how", "wer": "where"}
_VOWELS = frozenset("aeiou")
_ENDINGS = ("", "s", "es", "ed", "ing", "ly")
_MOST_WORDS = 8  # with more unknown words than this, the text is not merely mistyped


def respelled(text: str, holding: Frequencies, vocabulary: Vocabulary) -> str:
    """A word that neither the bank nor the model knows becomes the likeliest, one slip away."""
    if language_of(text) != "en":  # other languages' endings would be taken for slips
        return text
    text = _FIRST_WORD.sub(lambda match: _OPENINGS.get(match[0].lower(), match[0]), text)
    # Marta is no slip for Maria, so a word with a capital is left alone, but for the first.
    words = [one for one in _PLAIN_WORD.finditer(text) if one[0][one.start() == 0 :].islower()]
    counts = holding(stem_terms(stems([match[0].lower() for match in words])))
    unknown = [
        match
        for match, count in zip(words, counts, strict=True)
        if not count and not _is_known(match[0].lower(), vocabulary)
    ]
    for match in reversed(unknown if len(unknown) <= _MOST_WORDS else []):
        if meant := _likeliest(match[0].lower(), holding, vocabulary):
            meant = meant.capitalize() if match[0].istitle() else meant
            text = text[: match.start()] + meant + text[match.end() :]
    return text


def _is_known(word: str, vocabulary: Vocabulary) -> bool:
    bare = (word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending))
    return any(len(one) > 3 and vocabulary.is_word(one) for one in bare)


def _likeliest(typed: str, holding: Frequencies, vocabulary: Vocabulary) -> str | None:
    slips = dict(sorted(_one_slip_away(typed), key=lambda pair: pair[1]))
    roots = stems(list(slips))
    odds = {}
    for word, root, count in zip(slips, roots, holding(stem_terms(roots)), strict=True):
        # Only stems are stored, and "leavs" has that of "leaves": prefer what the model knows.
        if count and vocabulary.is_word(word):
            odds[word] = slips[word] * np.sqrt(count)
        elif count and word.removeprefix(root) in (*_ENDINGS, "e"):
            odds[word] = slips[word] * np.sqrt(count) * 0.1 ** len(vocabulary.ids(f" {word}"))
    return max(odds, key=odds.__getitem__, default=None)


def _one_slip_away(typed: str) -> Iterator[tuple[str, float]]:
    """What may have been meant, and about how often people slip that way."""
    yield typed[1] + typed[0] + typed[2:], 1.0  # otherwise the first letter is seldom wrong
    for at in range(1, len(typed) + 1):
        head, tail = typed[:at], typed[at:]
        yield from ((head + letter + tail, 1.0) for letter in ascii_lowercase)
        if tail:
            yield head + tail[1:], 1.0 if head.endswith(tail[0]) else 0.2
        for letter in ascii_lowercase if tail and len(typed) > 4 else ():
            yield head + letter + tail[1:], 1.0 if {letter, tail[0]} <= _VOWELS else 0.05
        if tail[1:]:
            yield head + tail[1] + tail[0] + tail[2:], 1.0
