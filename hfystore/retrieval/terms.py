"""The lexical side of a text: integer terms that ignore case, accents and most inflection.

Terms are stored, so a change to how they are made needs a migration.
"""

import threading
import unicodedata
import zlib
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex
import Stemmer

from hfystore.retrieval.dates import Date, find_dates

# A term's top two bits give its family. The rest is a token id, or a hash.
TOKEN, WORD, GRAM, PAIR = range(4)
_FAMILY_SHIFT = 30

TITLE_GAIN = 4  # a word of the title or heading counts this often
_GRAM = 4  # letters
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Letters and digits are words of their own, so that AB-12, ab 12 and AB12 are alike.
_WORD = regex.compile(
    rf"(?V1)[{_UNSPACED}]|\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+"
)
# Latin accents, and the vowel marks of Hebrew and Arabic, which people mostly leave out.
_ACCENTS = regex.compile(r"(?V1)[\u0300-\u036f\u0640,[\p{Mn}&&[\u0591-\u06ed]]]")
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]").match
_stemmer, _stemming = Stemmer.Stemmer("english", maxCacheSize=0), threading.Lock()


class Word(NamedTuple):
    folded: str
    start: int
    end: int


def family(terms: np.ndarray) -> np.ndarray:
    return terms >> _FAMILY_SHIFT


def find_words(text: str) -> list[Word]:
    """Chinese and Japanese have a word for each character, so their pairs are character pairs.

    >>> [word.folded for word in find_words("CAFÉ B-12: 1,000 记忆")]
    ['cafe', 'b', '12', '1000', '记', '忆']
    """
    return [Word(_fold(match[0]), *match.span()) for match in _WORD.finditer(text)]


def passage_terms(title: str, text: str, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A passage's terms, sorted and each once, and how often it has each."""
    every = text_terms(title) * TITLE_GAIN + text_terms(text) + tokens.tolist()
    terms, counts = np.unique(np.array(every, np.uint32), return_counts=True)
    return terms, counts.clip(max=255).astype(np.uint8)


def text_terms(text: str) -> list[int]:
    words = list(map(_fold, _WORD.findall(text)))
    pairs, dates = map(pair_terms, words, words[1:]), map(date_terms, find_dates(text))
    return [*chain(*map(word_terms, words), *pairs, *dates)]


def stems(folded: list[str]) -> list[str]:
    """Nothing is cached, as most of them may be no words."""
    with _stemming:
        return _stemmer.stemWords(folded)


def stem_terms(roots: list[str]) -> np.ndarray:
    return np.array([_term(WORD, root) for root in roots], np.uint32)


def date_terms(date: Date) -> list[int]:
    """A date counts in each family, as its words would."""
    return [_term(kind, f"date {name}") for name in date.names for kind in (WORD, GRAM, PAIR)]


@lru_cache(1 << 16)
def _fold(word: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", word).casefold())


@lru_cache(1 << 16)
def _stem(folded: str) -> str:
    return stems([folded])[0]


@lru_cache(1 << 16)
def word_terms(folded: str) -> tuple[int, ...]:
    """The stem, and its runs of letters, which match across endings in any language."""
    stem = _stem(folded)
    if _IS_UNSPACED(stem):
        return (_term(WORD, stem),)
    marked = f"_{stem}_"
    grams = (marked[n : n + _GRAM] for n in range(max(1, len(marked) - _GRAM + 1)))
    return _term(WORD, stem), *(_term(GRAM, gram) for gram in grams)


@lru_cache(1 << 16)
def pair_terms(left: str, right: str) -> tuple[int, ...]:
    """Of two folded words in a row. In a script without spaces, the pair is also the gram."""
    pair = f"{_stem(left)} {_stem(right)}"
    if not pair.isascii() and _IS_UNSPACED(left) and _IS_UNSPACED(right):
        return _term(PAIR, pair), _term(GRAM, pair)
    return (_term(PAIR, pair),)


def _term(kind: int, text: str) -> int:
    return kind << _FAMILY_SHIFT | zlib.crc32(text.encode()) >> 32 - _FAMILY_SHIFT
