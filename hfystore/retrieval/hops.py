"""Hops: a recalled passage's unmatched tokens become cues, and the index is asked again.

The article's update pulls a query onto what it has found. A hop is its complement: what was
matched loses weight, and what the passage adds joins the query.
"""

from typing import NamedTuple

import numpy as np

from hfystore.errors import InputError
from hfystore.retrieval.query import Query, join
from hfystore.retrieval.ranking import Ranking, Searcher
from hfystore.retrieval.scoring import Hybrid, MaxSim
from hfystore.retrieval.terms import GRAM, TOKEN, family, text_terms
from hfystore.retrieval.wording import subject_words

_MATCHED_WEIGHT = 0.2  # what a fully matched part of the query keeps
_CUE_SHARE = 0.7  # the cues' weight, as a share of the query's
_CUE_TOKENS, _CUE_TERMS = 32, 96
_DECAY = 0.95  # a passage that is surely linked scores this share of the one that led to it
_LINK = (0.5, 1.5)  # in words that no third passage has; chance gives up to the first
_FOLLOWED = 16  # of a hop's best passages


class Pass(NamedTuple):
    scorer: MaxSim
    ranking: Ranking
    links: np.ndarray | None = None  # of a hop: how surely each of its rows is linked, 0 to 1


def follow(searcher: Searcher, query: Query, k: int, hops: int) -> list[Pass]:
    """The first pass, then one from the best passage of each pass, never back to an earlier one."""
    if hops and searcher.encoder.is_bare:
        raise InputError("hops need the grounded preset")
    scorer = searcher.scorer(query)
    passes = [Pass(scorer, searcher.rank(scorer, k))]
    visited: list[int] = []
    while len(passes) <= hops and len(passes[-1].ranking.rows):
        visited.append(passes[-1].ranking.rows[0])
        assert isinstance(scorer, Hybrid)
        before, scorer = scorer, searcher.scorer(_next_query(searcher, scorer, visited[-1]))
        assert isinstance(scorer, Hybrid)
        rows, scores = searcher.rank(scorer, k).first(_FOLLOWED)
        links = _links(searcher, before.query, scorer, visited[-1], rows)
        kept = (links > 0) & ~np.isin(rows, visited)
        passes.append(Pass(scorer, Ranking(rows[kept], scores[kept]), links[kept]))
    return passes


def merge(searcher: Searcher, passes: list[Pass]) -> Ranking:
    """One ranking. A passage has its score for the question, raised as far as it is linked."""
    first, *later = passes
    if not later:
        return first.ranking
    rows, scores, leading = [first.ranking.rows], [first.ranking.scores], first.ranking.scores[0]
    for hop in filter(lambda one: len(one.ranking.rows), later):
        found, leading = hop.ranking, _DECAY * leading
        own = searcher.score(first.scorer, found.rows)
        reach = leading * found.scores / max(found.scores[0], 1e-9)
        rows.append(found.rows)
        scores.append(own + (reach - own).clip(0) * hop.links)
    every = searcher.ordered(np.concatenate(rows), np.concatenate(scores))
    best = np.sort(np.unique(every.rows, return_index=True)[1])
    return Ranking(every.rows[best], every.scores[best])


def _links(
    searcher: Searcher, asked: Query, scorer: Hybrid, leading: int, rows: np.ndarray
) -> np.ndarray:
    """[rows], from 0 to 1: how surely each shares rare words with the passage that led here."""
    snapshot, terms = searcher.view.snapshot, scorer.query.terms
    (row,) = snapshot.take(np.array([leading]), ["title", "text"])
    # In a small bank even "was" is rare.
    words = subject_words(f"{row['title'] or ''}\n{row['text']}")
    telling = text_terms(" ".join(word.folded for word in words))
    is_cue = np.isin(terms, telling) & ~np.isin(terms, asked.terms) & (family(terms) != GRAM)
    held = scorer.term_counts(searcher.memories(rows)) > 0
    shared = (
        held @ (is_cue * _link_strength(searcher, terms)) / np.log((len(snapshot) + 1) / 2 + 1e-6)
    )
    return np.interp(shared, _LINK, (0, 1)).astype(np.float32)


def _next_query(searcher: Searcher, scorer: Hybrid, row: int) -> Query:
    query, rows = scorer.query, np.array([row])
    (memory,) = searcher.memories(rows)
    keys = searcher.encoder.codecs["keys"].decode(memory.keys).numpy()  # [passage tokens, key dim]
    match = np.einsum("td,qd->tq", keys, scorer.probe.units).clip(0, 1) ** 2  # [.., query tokens]
    unmatched = query.scaled(
        1 - (1 - _MATCHED_WEIGHT) * match.max(0),
        np.where(scorer.term_counts([memory])[0] > 0, _MATCHED_WEIGHT, 1.0),
    )

    tokens = searcher.view.snapshot.take(rows, ["tokens"])[0]["tokens"]
    once = np.unique(tokens, return_index=True)[1]
    weights = _link_strength(searcher, tokens[once].view(np.uint32)) * (1 - match.max(1)[once])
    terms = memory.terms[(family(memory.terms) != TOKEN) & ~np.isin(memory.terms, query.terms)]
    strengths = _link_strength(searcher, terms)
    rarest = np.sort(np.argsort(-strengths)[:_CUE_TERMS])
    cues = Query(keys[once], tokens[once], weights, terms[rarest], strengths[rarest])
    cues = cues.heaviest(_CUE_TOKENS)
    cues = cues.scaled(
        _CUE_SHARE * query.weights.sum() / max(cues.weights.sum(), 1.0),
        _CUE_SHARE * query.term_weights.sum() / max(cues.term_weights.sum(), 1.0),
    )
    return join([unmatched, cues])


def _link_strength(searcher: Searcher, terms: np.ndarray) -> np.ndarray:
    """Rare terms link best, but one that no other passage has links to nothing."""
    holding = searcher.view.frequencies(terms)
    return np.log((len(searcher.view.snapshot) + 1) / holding.clip(1)) * (holding > 1) + 1e-6
