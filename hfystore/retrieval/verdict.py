"""Whether the evidence answers a question.

The match tells the subject, for any model. Of the bank it knows only how many passages were
searched, so it judges ten alike, be they the whole bank or what a filter leaves. Whether the right
subject holds the very fact shows only in the model's state once it has read both.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.retrieval.encoder import Question
from hfystore.retrieval.query import weigh_by_rarity
from hfystore.retrieval.ranking import Searcher
from hfystore.retrieval.scoring import Hybrid
from hfystore.retrieval.terms import GRAM, WORD, family
from hfystore.store.matching import Memory
from hfystore.weights import Logistic, Reading, Weights

_LEADING = 3  # passages
_MOST_TOKENS = 64
_SIZES = (10, 3000)  # passages; the weights were fitted between these


def match_signals(searcher: Searcher, question: Question, memories: Sequence[Memory]) -> np.ndarray:
    """How well the best of the leading passages matches: by keys, stems, letters and meaning.

    First comes the number of passages searched, as one of many matches something by chance.
    """
    query, _ = weigh_by_rarity(question, None, searcher.encoder.model.vocabulary)
    query = query.heaviest(_MOST_TOKENS)
    scorer, memories = searcher.scorer(query), memories[:_LEADING]
    assert isinstance(scorer, Hybrid)
    held = scorer.term_counts(memories) > 0  # [memories, terms]
    stems, runs = (query.term_weights * (family(query.terms) == kind) for kind in (WORD, GRAM))
    stems = stems if stems.any() else runs  # a script without spaces has none
    signals = [(1 - query.fragments) * scorer.probe.profile(memories).window]
    signals += [held @ weights / max(weights.sum(), 1e-9) for weights in (stems, runs)]
    meaning = scorer.meaning(memories)
    searched = len(searcher.view.snapshot) if searcher.allowed is None else searcher.allowed.sum()
    size = np.log(np.clip(searched, *_SIZES))
    return np.r_[size, np.max(signals if meaning is None else [*signals, meaning], 1)]


def log_odds(fitted: Logistic, signals: np.ndarray) -> float:
    return float(signals @ fitted.weights + fitted.bias)


def reading_signals(state: Tensor, match: float) -> np.ndarray:
    """`state` [hidden] is that of the prompt's last position, from which the answer starts."""
    return np.append(normalize(state.float(), dim=0).cpu().numpy(), match)


def is_worth_reading(weights: Weights, match: float, reading: Reading | None) -> bool:
    """Where the model's reading cannot be judged, the match alone decides."""
    return match >= (reading.floor if reading else weights.match.bar)
