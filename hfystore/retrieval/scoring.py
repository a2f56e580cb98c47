"""The score of a passage for a query. `docs/architecture.md` gives the formula."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

from hfystore.hopfield import Ragged
from hfystore.hopfield.similarity import Profile, profile
from hfystore.hopfield.step import Score
from hfystore.retrieval.query import Query
from hfystore.retrieval.terms import GRAM, PAIR, WORD, family, text_terms
from hfystore.store.kernels.terms import count_terms
from hfystore.store.matching import Memory, Probe
from hfystore.store.snapshot import Snapshot

Array = TypeVar("Array", np.ndarray, Tensor)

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
        return (self.probe.profile(memories).best @ self.probe.weights).clip(-1, 1)

    def constants(self, memories: Sequence[Memory]) -> list[np.ndarray]:
        """What the score needs beside the cosines."""
        return []

    def of_cosines(self, constants: Sequence[Tensor]) -> Score | None:
        """The score as the HFY steps take it, given `constants` on their device. None is MaxSim."""
        return None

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
        return self._combine(self.probe.profile(memories), *self.constants(memories)[1:])

    def constants(self, memories: Sequence[Memory]) -> list[np.ndarray]:
        places = np.array([memory.place for memory in memories])
        lengths, counts = places[:, 1:2], self.term_counts(memories)
        lexical = counts / (counts + self.term_halves(lengths)) @ self.term_weights
        # Digits and scraps of words match almost any text, so terms stand in for them.
        stand_in = (counts > 0) @ self.term_weights * ((1 - LEXICAL) * self.query.fragments)
        halves = _half(_SOFT_SATURATION, lengths / self._usual).astype(np.float32)
        return [places[:, 2], self.probe.weights, halves, LEXICAL * lexical + stand_in]

    def of_cosines(self, constants: Sequence[Tensor]) -> Score:
        leads, weights, halves, words = constants

        def score(similarity: Tensor, layout: Ragged) -> Tensor:
            return self._combine(
                profile(similarity, layout, weights, leads), weights, halves, words
            )

        return score

    def _combine(self, found: Profile[Array], weights: Array, halves: Array, words: Array) -> Array:
        soft = found.frequency / (found.frequency + halves)
        late = (BEST * found.best + FREQUENCY * soft) @ weights + WINDOW * found.window
        return ((1 - self.query.fragments) * late + words).clip(0, 1)


def _half(saturation: tuple[float, float], relative_length: np.ndarray) -> np.ndarray:
    k, b = saturation
    return k * (1 - b + b * relative_length)
