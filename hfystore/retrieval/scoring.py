"""The score of a passage for a query. `docs/retrieval.md` gives the formula."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hfystore.hopfield import Ragged, maxsim
from hfystore.hopfield.similarity import Profile, profile
from hfystore.retrieval.query import Query
from hfystore.retrieval.terms import GRAM, PAIR, WORD, family, text_terms
from hfystore.store.kernels import count_terms
from hfystore.store.matching import Memory, Probe
from hfystore.store.snapshot import Snapshot

# The shares of the signals add up to 1, and each signal lies in [0, 1].
BEST, FREQUENCY, WINDOW, LEXICAL = 0.14, 0.18, 0.10, 0.58
_FAMILIES = {WORD: 0.2, GRAM: 0.37, PAIR: 0.43}  # of the lexical share
# (k, b) as in BM25: a count n gives n / (n + k (1 - b + b length / usual length)).
_SOFT_SATURATION, _TERM_SATURATION = (0.15, 0.9), (3.0, 0.75)
_USUAL_LENGTH = 100  # tokens; stands in for the mean of an empty bank


class MaxSim:
    """The article's score."""

    def __init__(self, query: Query, probe: Probe) -> None:
        self.query, self.probe = query, probe

    def __call__(self, memories: Sequence[Memory]) -> np.ndarray:
        """[memories]."""
        return (self.probe.profile(memories).best.numpy() @ self.probe.weights).clip(-1, 1)

    def of_cosines(self, memories: Sequence[Memory], similarity: Tensor, layout: Ragged) -> Tensor:
        """The same score from cosines [tokens, query tokens], as the HFY steps need it."""
        return maxsim(similarity, layout)

    def coverage(self, text: str) -> float:
        """The weighted share of the query's terms that a text has. This score has no terms."""
        return 0.0


class Hybrid(MaxSim):
    """Late interaction and word matches, on one fixed scale from 0 to 1."""

    def __init__(self, query: Query, probe: Probe, snapshot: Snapshot) -> None:
        super().__init__(query, probe)
        self._usual = snapshot.tokens / len(snapshot) if len(snapshot) else _USUAL_LENGTH

    @cached_property
    def term_weights(self) -> np.ndarray:
        """[terms], adding up to 1. A family that the query lacks leaves its share to the others."""
        kinds, weights = family(self.query.terms), self.query.term_weights
        shares = np.array([_FAMILIES.get(kind, 0.0) for kind in range(4)])
        weights = weights * shares[kinds] / np.bincount(kinds, weights, 4)[kinds].clip(1e-12)
        return (weights / (weights.sum() or 1.0)).astype(np.float32)

    def coverage(self, text: str) -> float:
        present = set(text_terms(text))
        return float(self.term_weights @ [term in present for term in self.query.terms.tolist()])

    def term_halves(self, lengths: np.ndarray) -> np.ndarray:
        """The count at which a term gives half its weight, in passages of these lengths."""
        return _half(_TERM_SATURATION, lengths / self._usual).astype(np.float32)

    def term_counts(self, memories: Sequence[Memory]) -> np.ndarray:
        """[memories, terms]."""
        terms = np.concatenate([memory.terms for memory in memories])
        counts = np.concatenate([memory.counts for memory in memories])
        offsets = np.cumsum([0, *(len(memory.terms) for memory in memories)])
        return count_terms(terms, counts, offsets, self.query.terms)

    def __call__(self, memories: Sequence[Memory]) -> np.ndarray:
        weights = torch.from_numpy(self.probe.weights)
        return self._combine(memories, self.probe.profile(memories), weights).numpy()

    def of_cosines(self, memories: Sequence[Memory], similarity: Tensor, layout: Ragged) -> Tensor:
        weights = similarity.new_tensor(self.probe.weights)
        leads = layout.lengths.new_tensor([memory.lead for memory in memories])
        return self._combine(memories, profile(similarity, layout, weights, leads), weights)

    def _combine(self, memories: Sequence[Memory], found: Profile, weights: Tensor) -> Tensor:
        lengths = np.array([len(memory.keys) for memory in memories])[:, None]
        counts = self.term_counts(memories)
        lexical = weights.new_tensor(
            counts / (counts + self.term_halves(lengths)) @ self.term_weights
        )
        half = weights.new_tensor(_half(_SOFT_SATURATION, lengths / self._usual))
        soft = found.frequency / (found.frequency + half)
        late = (BEST * found.best + FREQUENCY * soft) @ weights + WINDOW * found.window
        # Digits and scraps of words match almost any text, so terms stand in for them.
        present = weights.new_tensor((counts > 0) @ self.term_weights) * (1 - LEXICAL)
        late = late.lerp(present, self.query.fragments)
        return (late + LEXICAL * lexical).clamp(0, 1)


def _half(saturation: tuple[float, float], relative_length: np.ndarray) -> np.ndarray:
    k, b = saturation
    return k * (1 - b + b * relative_length)
