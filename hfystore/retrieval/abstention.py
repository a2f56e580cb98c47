"""Whether a bank has evidence for a question, judged without generating."""

import numpy as np

from hfystore.retrieval.ranking import Ranking, Searcher
from hfystore.retrieval.scoring import Hybrid, MaxSim
from hfystore.retrieval.terms import WORD, family

_LEADING = 3  # passages that may cover the question's words
# In a large bank a stray question matches something by chance, and word counts say more.
# So there are weights for a small bank and for a large one, and sizes between get a blend.
_SIZES = (30, 1000)  # passages
_WEIGHTS = {
    "coverage": (0.125, 0.2),  # the share of the question's words in one passage
    "detail": (0.0, 0.06),  # how much the question says; more is harder to match by chance
    "strange and unmatched": (-0.075, -0.075),  # tokens rarer here than in ordinary text
    "strange but matched": (0.0, -0.075),
    "bar": (-0.22, -0.38),
}


def has_evidence(searcher: Searcher, scorer: MaxSim, ranking: Ranking) -> bool:
    """The article's score has no fixed scale, so under its preset any passage counts."""
    if not isinstance(scorer, Hybrid):
        return True
    query, probe, passages = scorer.query, scorer.probe, len(searcher.view.snapshot)
    memories = searcher.memories(ranking.rows[:_LEADING])
    words = query.term_weights * (family(query.terms) == WORD)
    matched = probe.profile(memories[:1]).best[0].clip(0, 1)  # [query tokens]
    expected = passages * searcher.encoder.model.vocabulary.commonness(query.tokens)
    found = searcher.view.frequencies(query.tokens.view(np.uint32))
    strange = np.log((expected + 0.5) / (found + 0.5)).clip(0, 4) * probe.weights
    signals = {
        "coverage": ((scorer.term_counts(memories) > 0) @ words).max() / max(words.sum(), 1e-9),
        "detail": np.log1p(words.sum()),
        "strange and unmatched": strange @ (1 - matched),
        "strange but matched": strange @ matched,
        "bar": 1.0,
    }
    support = searcher.encoder.tuning.untuned(ranking.scores[0]) + sum(
        signals[name] * np.interp(np.log(passages), np.log(_SIZES), weights)
        for name, weights in _WEIGHTS.items()
    )
    return bool(support >= 0)
