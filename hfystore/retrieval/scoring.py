"""The score of a passage for a query. `docs/architecture.md` gives the formula."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hfystore.hopfield import Ragged
from hfystore.hopfield.similarity import Profile, profile
from hfystore.hopfield.step import Score
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.query import Query
from hfystore.retrieval.terms import family, text_terms
from hfystore.store.kernels.terms import count_terms
from hfystore.store.matching import Memory, Probe
from hfystore.store.sentence_vectors import cosines_with
from hfystore.store.snapshot import Snapshot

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
    """Late interaction, word matches and meaning, on one fixed scale from 0 to 1."""

    def __init__(self, query: Query, probe: Probe, snapshot: Snapshot, encoder: Encoder) -> None:
        super().__init__(query, probe)
        self._usual = snapshot.tokens / len(snapshot) if len(snapshot) else _USUAL_LENGTH
        self._formula, self.vector_probe = encoder.formula, None
        if encoder.embedder and query.vector is not None:
            self._floor, codec = encoder.embedder.identity.floor, encoder.codecs["vector"]
            self.vector_probe = Probe(query.vector[None], np.ones(1), codec, encoder.model.device)

    @cached_property
    def term_weights(self) -> np.ndarray:
        """[terms], adding up to 1."""
        given = self.query.term_weights.astype(np.float32), family(self.query.terms).astype(int)
        return self._formula.term_shares(*map(torch.from_numpy, given)).numpy()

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

    def soft_halves(self, lengths: np.ndarray) -> np.ndarray:
        """The same for the soft term frequency."""
        return _half(_SOFT_SATURATION, lengths / self._usual).astype(np.float32)

    def meaning(self, memories: Sequence[Memory]) -> np.ndarray | None:
        """[memories]: the sentence vectors' cosine, on a scale where an unrelated text has 0."""
        if self.vector_probe is None:
            return None
        return (cosines_with(self.vector_probe, memories) - self._floor) / (1 - self._floor)

    def __call__(self, memories: Sequence[Memory]) -> np.ndarray:
        found = Profile(*map(torch.from_numpy, self.probe.profile(memories)))
        constants = map(torch.from_numpy, self.constants(memories)[1:])
        return self._formula.score(found, *constants, fragments=self.query.fragments).numpy()

    def constants(self, memories: Sequence[Memory]) -> list[np.ndarray]:
        places = np.array([memory.place for memory in memories])
        lengths, counts = places[:, 1:2], self.term_counts(memories).astype(np.float32)
        given = map(torch.from_numpy, (counts, self.term_halves(lengths), self.term_weights))
        words = self._formula.words(*given, fragments=self.query.fragments).numpy()
        constants = [places[:, 2], self.probe.weights, self.soft_halves(lengths), words]
        return constants if (meaning := self.meaning(memories)) is None else [*constants, meaning]

    def of_cosines(self, constants: Sequence[Tensor]) -> Score:
        leads, weights, *others = constants

        def score(similarity: Tensor, layout: Ragged) -> Tensor:
            found = profile(similarity, layout, weights, leads)
            return self._formula.score(found, weights, *others, fragments=self.query.fragments)

        return score


def _half(saturation: tuple[float, float], relative_length: np.ndarray) -> np.ndarray:
    k, b = saturation
    return k * (1 - b + b * relative_length)
