"""A query: keys and terms, each weighted by how rare it is in the bank."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import regex
import torch

from hfystore.model.tokens import Vocabulary
from hfystore.retrieval.dates import Date, find_dates
from hfystore.retrieval.encoder import Encoder, Question
from hfystore.retrieval.terms import (
    WORD,
    Word,
    date_terms,
    family,
    find_words,
    pair_terms,
    word_terms,
)
from hfystore.retrieval.wording import is_asking
from hfystore.store.view import View

_PRIOR_PASSAGES = 30  # the bank is weighed as if it also held this many of ordinary text
_MOST_TOKENS = 512  # of a longer query, the heaviest tokens stand for its meaning; all words count

_ASKING_WEIGHT = 0.15
_IN_DATE_WEIGHT = 0.3  # the date as a whole says more than its words
# Scripts in which a run of letters is a phrase, which only matches by its parts.
_IS_PHRASE = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]").match
# In other scripts a model spells every word in small pieces, and that is no sign of a rare one.
_HAS_WHOLE_WORDS = regex.compile(r"[\p{Latin}\p{Han}\p{Hiragana}\p{Katakana}]").match


@dataclass(frozen=True)
class Query:
    keys: np.ndarray  # [tokens, key dim]
    tokens: np.ndarray  # [tokens]: ids
    weights: np.ndarray  # [tokens], not normalised
    terms: np.ndarray  # [terms], sorted
    term_weights: np.ndarray  # [terms], not normalised
    fragments: float = 0.0  # the share of its words that are spelled in digits, bytes or scraps
    vector: np.ndarray | None = None  # [width], from the sentence encoder

    def scaled(self, tokens: float | np.ndarray, terms: float | np.ndarray) -> "Query":
        return replace(self, weights=self.weights * tokens, term_weights=self.term_weights * terms)

    def heaviest(self, count: int) -> "Query":
        """With at most `count` tokens, in their order."""
        if len(self.tokens) <= count:
            return self
        kept = np.sort(np.argsort(-self.weights, kind="stable")[:count])
        return replace(
            self, keys=self.keys[kept], tokens=self.tokens[kept], weights=self.weights[kept]
        )


def join(queries: Sequence[Query]) -> Query:
    terms, place = np.unique(np.concatenate([q.terms for q in queries]), return_inverse=True)
    return Query(
        np.concatenate([q.keys for q in queries]),
        np.concatenate([q.tokens for q in queries]),
        np.concatenate([q.weights for q in queries]),
        terms,
        np.bincount(place, np.concatenate([q.term_weights for q in queries]), len(terms)),
        queries[0].fragments,
        queries[0].vector,
    )


def uniform(question: Question) -> Query:
    """The article's query: every token alike, and no terms."""
    ids = question.tokens.ids
    return Query(question.keys, ids, np.ones(len(ids)), np.empty(0, np.uint32), np.empty(0))


def weigh(question: Question, view: View, encoder: Encoder) -> Query:
    query, anchors = weigh_by_rarity(question, view, encoder.model.vocabulary)
    if encoder.formula.token_gains is not None:
        gains = encoder.formula.gains(torch.from_numpy(query.keys), torch.from_numpy(anchors))
        query = query.scaled(*(gain.numpy() for gain in gains))
    return query.heaviest(_MOST_TOKENS)


def weigh_by_rarity(
    question: Question, view: View | None, vocabulary: Vocabulary
) -> tuple[Query, np.ndarray]:
    """Rarity in the bank; without a `view`, in ordinary text.

    Also returns the tokens that end each term's first and last word, [terms, 2].
    """
    ids, spans = question.tokens.ids, question.tokens.spans
    words = find_words(question.text)
    token_prior, token_gain = vocabulary.commonness(ids), np.ones(len(ids))
    firsts = np.searchsorted(spans[:, 1], [word.start for word in words], "right")
    stops = np.searchsorted(spans[:, 0], [word.end for word in words], "left")
    word_prior, word_gain = np.ones(len(words)), np.ones(len(words))
    is_scraps = np.zeros(len(words))
    for n, (word, first, stop) in enumerate(zip(words, firsts, stops, strict=True)):
        own = token_prior[first:stop]
        # A word that takes several tokens is rarer than any of them.
        word_prior[n] = own.min(initial=1.0) * 0.2 ** (len(own) - 1)
        is_split = _HAS_WHOLE_WORDS(word.folded) and len(own) >= max(2, len(word.folded) / 2)
        is_scraps[n] = word.folded.isdigit() or bool(is_split)
        if is_asking(word, question.text):
            word_gain[n] = token_gain[first:stop] = _ASKING_WEIGHT
    token_gain[spans[:, 0] >= len(question.text.rstrip("?？!！.。 "))] = 1e-3 if words else 1.0

    found = _terms_of(words, dates := list(find_dates(question.text)))
    terms, once = np.unique(found[:, 0].astype(np.uint32), return_index=True)
    first, last = found[once, 1], found[once, 2]
    term_prior = word_prior[first] * np.where(first == last, 1.0, word_prior[last] / 2)
    for date in dates:
        word_gain[_words_in(date, words)] = _IN_DATE_WEIGHT
    term_gain = np.minimum(word_gain[first], word_gain[last])
    term_gain[np.isin(terms, [term for date in dates for term in date_terms(date)])] = 1.0

    rarity = _rarity(
        np.concatenate([ids.view(np.uint32), terms]), np.r_[token_prior, term_prior], view
    )
    _, same, repeats = np.unique(ids, return_inverse=True, return_counts=True)
    weights = rarity[: len(ids)] * token_gain / repeats[same]
    term_weights = rarity[len(ids) :] * term_gain
    word_weights = term_weights * (family(terms) == WORD)
    fragments = float(word_weights @ is_scraps[first] / max(word_weights.sum(), 1e-9))
    anchors = stops[found[once, 1:]] - 1
    return Query(
        question.keys, ids, weights, terms, term_weights, fragments, question.vector
    ), anchors


def _words_in(date: Date, words: Sequence[Word]) -> range:
    first = bisect_right(words, date.start, key=lambda word: word.end)
    return range(first, bisect_left(words, date.end, key=lambda word: word.start))


def _terms_of(words: Sequence[Word], dates: Sequence[Date]) -> np.ndarray:
    """[terms, 3]: each term, its first word and its last."""
    made = []
    for n, word in enumerate(words):
        terms = word_terms(word.folded)
        made += [(term, n, n) for term in (terms[1:] if _IS_PHRASE(word.folded) else terms)]
    for n, (left, right) in enumerate(pairwise(words)):
        made += [(term, n, n + 1) for term in pair_terms(left.folded, right.folded)]
    for date in dates:
        inside = _words_in(date, words)
        made += [(term, inside[0], inside[-1]) for term in date_terms(date)]
    return np.array(made, np.int64).reshape(-1, 3)


def _rarity(terms: np.ndarray, prior: np.ndarray, view: View | None) -> np.ndarray:
    """Inverse document frequency, as in BM25."""
    passages = (len(view.snapshot) if view else 0) + _PRIOR_PASSAGES
    holding = (view.frequencies(terms) if view else 0) + _PRIOR_PASSAGES * prior.clip(max=0.95)
    return np.log((passages + 1) / (holding + 0.5))
