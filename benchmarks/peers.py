"""The retrievers that a user would build instead. They get our passages, with their titles."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import bm25s
import numpy as np
import regex
import Stemmer
from transformers import AutoModelForSequenceClassification

from hfystore import Bank
from hfystore.device import choose_device
from hfystore.model.embedder import Embedder
from hfystore.model.helper import Helper
from hfystore.model.source import Source

MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NAMES = ("bm25s", "MiniLM", "e5-small", "hybrid", "reranked")
DEPTH, RERANKED, FUSION = 100, 12, 60


class Reranker(Helper):
    def __init__(self, source: Source, device) -> None:
        super().__init__(source, AutoModelForSequenceClassification, device)

    def logits(self, question: str, texts: Sequence[str]) -> np.ndarray:
        found = np.empty(len(texts), np.float32)
        for batch, output, _ in self.run([self.tokenizer.encode(question, one) for one in texts]):
            found[batch] = output.logits[:, 0].float().cpu().numpy()
        return found


@cache
def model_named(name: str):
    return (Reranker if name == CROSS_ENCODER else Embedder)(Source(name), choose_device(None))


class Peers:
    """Each peer ranks places in `rows`. Passages' vectors are kept in `folder` between runs."""

    def __init__(self, bank: Bank, folder: Path, language: str = "english") -> None:
        snapshot, self._folder, self._language = bank.store.table.latest(), folder, language
        rows = snapshot.take(np.argsort(snapshot.uids), ["id", "text", "tokens", "lead"])
        self.rows, self.texts = rows, [bank.encoder.titled(row) for row in rows]
        self._vectors: dict[str, np.ndarray] = {}
        self.rank = cache(self.rank)

    def rank(self, peer: str, question: str, document: str | None = None) -> list[int]:
        """The best first; only those of one document, if it is given."""
        if peer == "reranked":
            found = self.rank("hybrid", question, document)
            logits = model_named(CROSS_ENCODER).logits(question, self._texts(found[:RERANKED]))
            return [found[n] for n in np.argsort(-logits)] + found[RERANKED:]
        if peer == "hybrid":  # reciprocal rank fusion
            votes = Counter[int]()
            for part in ("bm25s", "MiniLM", "e5-small"):
                ranked = enumerate(self.rank(part, question, document), FUSION + 1)
                votes.update({place: 1 / rank for rank, place in ranked})
            return [place for place, _ in votes.most_common()]
        if peer == "bm25s":
            scores = self._bm25.get_scores(self._words([question])[0] or ["-"])
        else:
            name = MINILM if peer == "MiniLM" else E5
            scores = self.vectors(name) @ _question_vector(name, question)
        order = np.argsort(-scores).tolist()
        return [n for n in order if document in (None, self.rows[n]["id"])][:DEPTH]

    def vectors(self, name: str) -> np.ndarray:
        if name not in self._vectors:
            digest = hashlib.sha256(repr([name, self.texts]).encode()).hexdigest()[:16]
            if not (file := self._folder / f"vectors-{digest}.npy").exists():
                np.save(file, model_named(name).passages(self.texts))
            self._vectors[name] = np.load(file)
        return self._vectors[name]

    def _texts(self, places: Sequence[int]) -> list[str]:
        return [self.texts[n] for n in places]

    @cached_property
    def _bm25(self) -> bm25s.BM25:
        (index := bm25s.BM25()).index(self._words(self.texts), show_progress=False)
        return index

    def _words(self, texts: Sequence[str]) -> list[list[str]]:
        """With the language's stemmer and stop words; for Chinese, pairs of characters."""
        if self._language == "chinese":
            pairs, words = regex.compile(r"\p{Han}{2}"), regex.compile(r"[\p{Latin}\d]+")
            return [pairs.findall(t, overlapped=True) + words.findall(t.lower()) for t in texts]
        options = {"stopwords": self._language, "stemmer": Stemmer.Stemmer(self._language)}
        return bm25s.tokenize(list(texts), **options, return_ids=False, show_progress=False)


@cache
def _question_vector(name: str, question: str) -> np.ndarray:
    return model_named(name).questions([question])[0]
