"""A bank's searches: from question texts to hits, scores and recollections."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from hfystore.documents.checks import checked
from hfystore.records import Explanation, Hit, Recall
from hfystore.retrieval.encoder import Encoder, Question
from hfystore.retrieval.explanation import explain
from hfystore.retrieval.hops import follow, merge
from hfystore.retrieval.query import weigh
from hfystore.retrieval.ranking import Ranking, Searcher
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.terms import WORD, family, find_words, word_terms
from hfystore.settings import Steps
from hfystore.store.filters import Where
from hfystore.store.matching import Memory
from hfystore.store.token_store import TokenStore

T = TypeVar("T")

_BATCH = 128  # texts encoded at a time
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
        def best(searcher: Searcher, question: Question) -> Ranking:
            query, depth = searcher.query(question), k
            while True:
                ranking = merge(searcher, follow(searcher, query, depth, hops))
                found = searcher.one_per_document(ranking) if distinct else ranking
                if len(found.rows) >= k or len(ranking.rows) < depth:
                    return found.first(k)
                depth *= 4  # a few documents hold all the candidates

        def search_batch(questions: list[Question]) -> list[list[Hit]]:
            return self._read(lambda one: one.hits([best(one, q) for q in questions]), where, exact)

        batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
        return [hits for batch in batches for hits in search_batch(self.encoder.questions(batch))]

    def recollect(
        self,
        text: str,
        context: Sequence[str],
        settings: Steps,
        where: Where | None,
        hops: int,
        judge: bool = False,
    ) -> list[Recollection]:
        """One for the question, and one for each hop. `judge` checks the first's evidence."""
        question, *earlier = self.encoder.questions([text, *context])

        def run(searcher: Searcher) -> list[Recollection]:
            passes = follow(searcher, searcher.query(question, earlier), settings.k, hops)
            return [
                Recollection.of(searcher, *one, settings, judge and one is passes[0])
                for one in passes
            ]

        return self._read(run, where)

    def recall(self, text: str, settings: Steps, where: Where | None) -> Recall:
        return self.recollect(text, (), settings, where, 0)[0].recall()

    def rerank(self, text: str, candidates: Sequence[str], max_tokens: int | None) -> list[float]:
        """Each text's score is that of its best passage, were it in the bank."""
        (question,) = self.encoder.questions([text])
        scorer = self._read(lambda searcher: searcher.scorer(searcher.query(question)), None)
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
                memories = [Memory(*(row[name] for name in Memory.COLUMNS)) for row in rows]
                np.maximum.at(scores, list(owners), scorer(memories))
        return scores.tolist()

    def matched_words(self, text: str, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        (question,) = self.encoder.questions([text])
        query = self._store.read(lambda view: weigh(question, view, self.encoder))
        weights = query.term_weights * (family(query.terms) == WORD)
        telling = set(query.terms[weights > _TELLING * weights.max(initial=0)].tolist())
        return [
            [(w.start, w.end) for w in find_words(one) if word_terms(w.folded)[0] in telling]
            for one in texts
        ]

    def explain(self, text: str, settings: Steps, where: Where | None) -> Explanation:
        return explain(text, self.recollect(text, (), settings, where, 0, judge=True)[0], settings)

    def _cut(self, text: str, tokens: int | None) -> str:
        spans = self.encoder.model.vocabulary.encode(text.strip()).spans if tokens else ()
        return text.strip()[: spans[tokens - 1][1]] if tokens and len(spans) > tokens else text

    def _read(self, reader: Callable[[Searcher], T], where: Where | None, exact: bool = False) -> T:
        return self._store.read(
            lambda view: reader(Searcher(view, self.encoder, view.snapshot.matching(where), exact))
        )
