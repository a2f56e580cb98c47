"""Whether a bank has evidence for a question, judged without generating."""

import math

import numpy as np

from hfystore.retrieval.ranking import Ranking, Searcher
from hfystore.retrieval.scoring import Hybrid, MaxSim
from hfystore.retrieval.terms import WORD, family

_COVERAGE, _STRANGENESS = 0.125, 0.073  # their weights beside the best score
_LEADING = 3  # passages that may cover the question's words
# More passages give a stray question more chances, up to about a thousand.
_BAR_FOR_ONE, _BAR_FOR_MANY, _MANY = 0.21, 0.26, 1000


def has_evidence(searcher: Searcher, scorer: MaxSim, ranking: Ranking) -> bool:
    """The article's score has no fixed scale, so under its preset any passage counts."""
    if not len(ranking.rows) or not isinstance(scorer, Hybrid):
        return bool(len(ranking.rows))
    query, passages = scorer.query, len(searcher.view.snapshot)
    memories = searcher.memories(ranking.rows[:_LEADING])

    words = query.term_weights * (family(query.terms) == WORD)
    coverage = ((scorer.term_counts(memories) > 0) @ words).max() / max(words.sum(), 1e-9)

    # A token that is unmatched, and rarer in this bank than in ordinary text, is off its topic.
    expected = passages * searcher.encoder.model.vocabulary.commonness(query.tokens)
    found = searcher.view.frequencies(query.tokens.view(np.uint32))
    unmatched = 1 - scorer.probe.profile(memories[:1]).best[0].numpy().clip(0, 1)
    strangeness = (
        np.log((expected + 0.5) / (found + 0.5)).clip(0, 4) * unmatched
    ) @ scorer.probe.weights

    support = ranking.scores[0] + _COVERAGE * coverage - _STRANGENESS * strangeness
    bar = np.interp(math.log(passages), [0, math.log(_MANY)], [_BAR_FOR_ONE, _BAR_FOR_MANY])
    return bool(support >= bar)
