"""One pass of search: candidates from the indexes, then their exact scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from hfystore.documents.sentences import trim
from hfystore.records import Hit
from hfystore.retrieval.encoder import Encoder, Question
from hfystore.retrieval.query import Query, join, uniform, weigh
from hfystore.retrieval.scoring import Hybrid, MaxSim
from hfystore.retrieval.spelling import respelled
from hfystore.store.arrow import Row
from hfystore.store.matching import Memory, Probe
from hfystore.store.sentence_vectors import nearest_rows
from hfystore.store.token_store import TokenStore
from hfystore.store.view import View
from hfystore.times import spell_time
from hfystore.values import load_metadata

HIT_COLUMNS = ("id", "text", "start", "title", "source", "page", "heading", "metadata", "updated")
_EFFORT = 0.5  # FAISS need not look as far as when it is the only source of candidates
_SPARE_CANDIDATES = 32  # from each index, beyond the k that are asked for
_CONTEXT_TOKENS = 24


class Ranking(NamedTuple):
    rows: np.ndarray  # best first
    scores: np.ndarray

    def first(self, k: int) -> "Ranking":
        return Ranking(self.rows[:k], self.scores[:k])


@dataclass(frozen=True)
class Searcher:
    """Searches the rows that a filter allows, in one version of a bank."""

    store: TokenStore
    view: View
    encoder: Encoder
    allowed: np.ndarray | None = None  # [rows] of bool
    exact: bool = False

    def respelled(self, text: str) -> str:
        """With its typing mistakes mended, from no words but those that the filter allows."""
        if self.encoder.is_bare:
            return text
        holding = partial(self.view.frequencies, allowed=self.allowed)
        return respelled(text, holding, self.encoder.model.vocabulary)

    def questions(self, texts: Sequence[str]) -> list[Question]:
        return self.encoder.questions(list(map(self.respelled, texts)))

    def query(self, question: Question, context: Sequence[Question] = ()) -> Query:
        """`context`, newest first, matters the more, the less the question says."""
        if self.encoder.is_bare:
            return join([uniform(part) for part in (question, *context)])
        own, *others = (weigh(part, self.view, self.encoder) for part in (question, *context))
        others = [other.heaviest(_CONTEXT_TOKENS) for other in others]
        shares = 0.6 ** np.arange(len(others))  # the newest counts most
        for other, share in zip(others, shares / max(shares.sum(), 1), strict=True):
            scale = min(1.0, share * own.weights.sum() ** 0.5 / other.weights.sum())
            own = join([own, other.scaled(scale, scale)])
        return own

    def scorer(self, query: Query) -> MaxSim:
        probe = Probe(
            query.keys, query.weights, self.encoder.codecs["keys"], self.encoder.model.device
        )
        return (
            MaxSim(query, probe)
            if self.encoder.is_bare
            else Hybrid(query, probe, self.view.snapshot, self.encoder)
        )

    def memories(self, rows: np.ndarray) -> list[Memory]:
        return [memory for batch in self.view.memories(rows) for memory in batch]

    def score(self, scorer: MaxSim, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([np.empty(0, np.float32), *map(scorer, self.view.memories(rows))])

    def rank(self, scorer: MaxSim, k: int) -> Ranking:
        """Every candidate, best first: `k` or more, if the bank has as many."""
        view = self.view
        # Raw states all point much the same way, which product codes cannot resolve.
        if self.exact or not isinstance(scorer, Hybrid):
            rows = view.everything(self.allowed)
        else:
            count = k + _SPARE_CANDIDATES
            terms = (
                scorer.query.terms,
                scorer.term_weights,
                scorer.term_halves(view.snapshot.lengths),
            )
            by_keys = view.by_sketches(scorer.probe, count, self.allowed)
            if by_keys is None:
                by_keys = view.by_tokens(scorer.probe, count, self.allowed, _EFFORT)
            rows = np.union1d(by_keys, view.by_terms(*terms, count, self.allowed))
            if scorer.vector_probe and len(rows) < len(view.snapshot):
                vectors = self.store.vector_view(view.snapshot)
                nearest = nearest_rows(vectors, scorer.vector_probe, count, self.allowed)
                rows = np.union1d(rows, nearest)
        return self.ordered(rows, self.score(scorer, rows))

    def ordered(self, rows: np.ndarray, scores: np.ndarray) -> Ranking:
        order = self.view.snapshot.best_first(rows, scores)
        return Ranking(rows[order], scores[order])

    def one_per_document(self, ranking: Ranking) -> Ranking:
        ids = np.array(self.view.snapshot.values("id", ranking.rows), object)
        kept = np.sort(np.unique(ids, return_index=True)[1])
        return Ranking(ranking.rows[kept], ranking.scores[kept])

    def hits(self, rankings: Sequence[Ranking]) -> list[list[Hit]]:
        """One read of the table serves them all."""
        rows, scores = map(np.concatenate, zip(*rankings, strict=True))
        hits = map(make_hit, self.view.snapshot.take(rows, HIT_COLUMNS), scores.tolist())
        return [list(islice(hits, len(ranking.rows))) for ranking in rankings]


def make_hit(row: Row, score: float, span: tuple[int, int] | None = None) -> Hit:
    """A row as a hit; cut to `span` of its text, if given."""
    start, end = trim(row["text"], *(span or (0, len(row["text"]))))
    return Hit(
        id=row["id"],
        text=row["text"][start:end],
        start=row["start"] + start,
        end=row["start"] + end,
        score=score,
        title=row["title"],
        source=row["source"],
        page=row["page"],
        heading=row["heading"],
        metadata=load_metadata(row["metadata"], row["id"]),
        updated=spell_time(row["updated"]),
    )
