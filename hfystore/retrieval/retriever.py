"""A bank's searches: from question texts to hits, scores and recollections."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from hfystore.documents.checks import checked
from hfystore.records import Explanation, Hit, Recall
from hfystore.retrieval.copies import split_copies
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.explanation import explain
from hfystore.retrieval.hops import Pass, follow, merge
from hfystore.retrieval.query import Query, weigh
from hfystore.retrieval.ranking import Ranking, Searcher
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.terms import WORD, family, find_words, word_terms
from hfystore.settings import Steps
from hfystore.store.filters import Where
from hfystore.store.matching import Memory
from hfystore.store.token_store import TokenStore
from hfystore.store.view import View

T = TypeVar("T")

_BATCH = 128  # texts encoded at a time
_MOST_COPIES = 2000  # that a search looks past
_TELLING = 0.3  # of the heaviest word's weight; lighter words are not marked


class Retriever:
    def __init__(self, store: TokenStore, encoder: Encoder) -> None:
        self._store, self.encoder = store, encoder

    def search(
        self,
        texts: Sequence[str],
        k: int,
        where: Where | None,
        distinct: bool,
        hops: int,
        exact: bool,
    ) -> list[list[Hit]]:
        def search_batch(searcher: Searcher, batch: Sequence[str]) -> list[list[Hit]]:
            queries = list(map(searcher.query, searcher.questions(batch)))
            rankings = [_ranking(searcher, query, k, distinct, hops) for query in queries]
            found = searcher.hits([ranking.first(k) for ranking in rankings])
            return [
                _copies_last(searcher, query, k, distinct, hops) if split_copies(hits)[1] else hits
                for query, hits in zip(queries, found, strict=True)
            ]

        batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
        return [
            hits
            for batch in batches
            for hits in self.read(partial(search_batch, batch=batch), where, exact)
        ]

    def recollect(
        self, text: str, context: Sequence[str], settings: Steps, where: Where | None, hops: int
    ) -> list[Recollection]:
        """One for the question, and one for each hop."""

        def run(searcher: Searcher) -> list[Recollection]:
            question, *earlier = searcher.questions([text, *context])
            query = searcher.query(question, earlier)
            passes = follow(searcher, query, settings.k, hops)
            shortlists = [_shortlist(searcher, one, settings.k) for one in passes]
            return [
                Recollection.of(searcher, question, one.scorer, shortlist, settings)
                for one, shortlist in zip(passes, shortlists, strict=True)
            ]

        return self.read(run, where)

    def respelled(self, text: str, where: Where | None) -> str:
        return self.read(lambda searcher: searcher.respelled(text), where)

    def recall(self, text: str, settings: Steps, where: Where | None) -> Recall:
        return self.recollect(text, (), settings, where, 0)[0].recall()

    def rerank(self, text: str, candidates: Sequence[str], max_tokens: int | None) -> list[float]:
        """Each text's score is that of its best passage, were it in the bank."""
        scorer = self.read(lambda one: one.scorer(one.query(one.questions([text])[0])))
        scores = np.full(len(candidates), -1.0 if self.encoder.is_bare else 0.0)
        for at in range(0, len(candidates), _BATCH):
            numbered = [
                (n, row)
                for n, candidate in enumerate(candidates[at : at + _BATCH], at)
                if candidate.strip()
                for row in self.encoder.prepare(checked(self._cut(candidate, max_tokens)))
            ]
            if numbered:
                owners, rows = zip(*numbered, strict=True)
                self.encoder.fill(rows)
                memories = list(map(Memory.of, rows))
                np.maximum.at(scores, list(owners), scorer(memories))
        return scores.tolist()

    def matched_words(self, text: str, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        query = self.read(lambda one: weigh(one.questions([text])[0], one.view, self.encoder))
        weights = query.term_weights * (family(query.terms) == WORD)
        telling = set(query.terms[weights > _TELLING * weights.max(initial=0)].tolist())
        return [
            [(w.start, w.end) for w in find_words(one) if word_terms(w.folded)[0] in telling]
            for one in texts
        ]

    def explain(self, text: str, settings: Steps, where: Where | None) -> Explanation:
        return explain(text, self.recollect(text, (), settings, where, 0)[0], settings)

    def _cut(self, text: str, tokens: int | None) -> str:
        spans = self.encoder.model.vocabulary.encode(text.strip()).spans if tokens else ()
        return text.strip()[: spans[tokens - 1][1]] if tokens and len(spans) > tokens else text

    def read(
        self, reader: Callable[[Searcher], T], where: Where | None = None, exact: bool = False
    ) -> T:
        def read(view: View) -> T:
            allowed = view.snapshot.matching(where)
            return reader(Searcher(self._store, view, self.encoder, allowed, exact))

        return self._store.read(read)


def _ranking(searcher: Searcher, query: Query, k: int, distinct: bool, hops: int) -> Ranking:
    """`k` or more, if the bank has as many."""
    depth = k
    while True:
        ranking = merge(searcher, follow(searcher, query, depth, hops))
        found = searcher.one_per_document(ranking) if distinct else ranking
        if len(found.rows) >= k or len(ranking.rows) < depth:
            return found
        depth *= 4  # a few documents hold all the candidates


def _copies_last(searcher: Searcher, query: Query, k: int, distinct: bool, hops: int) -> list[Hit]:
    """Copies of a hit come after all other passages, so that they crowd none out."""
    rank = partial(_ranking, searcher, query, distinct=distinct, hops=hops)
    _, hits, order = _past_copies(searcher, rank, k)
    return [hits[n] for n in order[:k]]


def _shortlist(searcher: Searcher, found: Pass, k: int) -> Ranking:
    """The best `k` passages that are no copies of each other."""
    if searcher.encoder.is_bare:
        return found.ranking.first(k)

    def rank(depth: int) -> Ranking:
        is_enough = depth <= len(found.ranking.rows) or found.links is not None
        return found.ranking if is_enough else searcher.rank(found.scorer, depth)

    ranking, hits, _ = _past_copies(searcher, rank, k)
    kept = split_copies(hits)[0][:k]
    return Ranking(ranking.rows[kept], ranking.scores[kept])


def _past_copies(
    searcher: Searcher, rank: Callable[[int], Ranking], k: int
) -> tuple[Ranking, list[Hit], list[int]]:
    """Look deeper until there are `k` different passages. Also gives the order with copies last."""
    depth = k
    while True:
        (hits,) = searcher.hits([ranking := rank(depth).first(depth)])
        different, copies = split_copies(hits)
        if len(different) >= k or len(hits) < depth or len(copies) >= _MOST_COPIES:
            return ranking, hits, different + copies
        depth *= 4
