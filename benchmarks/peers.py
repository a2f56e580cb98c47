"""The retrievers that hfystore is measured against. Each reads a title and its text."""

from collections.abc import Sequence

import bm25s
import regex
import Stemmer
import torch
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from hfystore import Document
from hfystore.device import choose_device, choose_dtype


def _texts(documents: Sequence[Document]) -> list[str]:
    return [f"{document.title or ''} {document.text}" for document in documents]


class Bm25:
    """With the language's stemmer and stop words; for Chinese, on character pairs."""

    def __init__(self, documents: Sequence[Document], language: str) -> None:
        self._documents, self._language = documents, language
        self._index = bm25s.BM25()
        self._index.index(self._tokenize(_texts(documents)), show_progress=False)

    def search(self, queries: Sequence[str], k: int) -> list[list[Document]]:
        found, _ = self._index.retrieve(self._tokenize(queries), k=k, show_progress=False)
        return [[self._documents[n] for n in row] for row in found]

    def _tokenize(self, texts: Sequence[str]) -> list[list[str]]:
        if self._language == "chinese":
            pairs, words = regex.compile(r"\p{Han}{2}"), regex.compile(r"[\p{Latin}\d]+")
            return [pairs.findall(t, overlapped=True) + words.findall(t.lower()) for t in texts]
        stemmer = Stemmer.Stemmer(self._language)
        return bm25s.tokenize(
            list(texts),
            stopwords=self._language,
            stemmer=stemmer,
            return_ids=False,
            show_progress=False,
        )


class MiniLm:
    """As its model card says: 256 tokens, mean pooling, cosine."""

    NAME = "sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self, documents: Sequence[Document]) -> None:
        device = choose_device(None)
        self._tokenizer = AutoTokenizer.from_pretrained(self.NAME)
        self._model = AutoModel.from_pretrained(self.NAME, dtype=choose_dtype(device)).to(device)
        self._documents = documents
        self._vectors = self._embed(_texts(documents))

    def search(self, queries: Sequence[str], k: int) -> list[list[Document]]:
        found = (self._embed(queries) @ self._vectors.T).topk(k).indices.tolist()
        return [[self._documents[n] for n in row] for row in found]

    @torch.inference_mode()
    def _embed(self, texts: Sequence[str]) -> torch.Tensor:
        vectors = torch.empty(len(texts), self._model.config.hidden_size)
        for batch in torch.tensor(list(map(len, texts))).argsort().split(16):
            inputs = self._tokenizer(
                [texts[n] for n in batch],
                padding=True,
                truncation=True,
                max_length=256,
                return_tensors="pt",
            ).to(self._model.device)
            states = self._model(**inputs).last_hidden_state.float()
            vectors[batch] = normalize((states * inputs.attention_mask[..., None]).sum(1)).cpu()
        return vectors
