"""Text to what a bank stores and searches with, under either preset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hfystore.documents.passages import Passage, cut_passages
from hfystore.documents.readers import has_headings
from hfystore.documents.sentences import trim
from hfystore.errors import InputError
from hfystore.model.batching import similar_lengths
from hfystore.model.embedder import Embedder
from hfystore.model.language_model import LanguageModel
from hfystore.model.tokens import Tokens
from hfystore.records import Document
from hfystore.retrieval.formula import Formula
from hfystore.retrieval.projection import Projection
from hfystore.retrieval.terms import passage_terms
from hfystore.store.arrow import Row
from hfystore.store.codecs import Codec, Float32, Int4, Int4Groups, Int8
from hfystore.weights import Weights

PASSAGE_TOKENS = 512
_LEAD_TOKENS = 96  # of title and headings, and as many of context


@dataclass(frozen=True)
class Question:
    text: str
    tokens: Tokens
    states: Tensor  # [tokens, hidden]
    keys: np.ndarray  # [tokens, key dim]
    vector: np.ndarray | None = None  # [width], from the sentence encoder


@dataclass(eq=False)
class Encoder:
    """Without a projection this is the article's form: bare text, whole, and raw states as keys."""

    model: LanguageModel
    projection: Projection | None
    weights: Weights
    embedder: Embedder | None = None
    stores_states: bool = False

    def __post_init__(self) -> None:
        width = self.model.identity.width
        self.is_bare, self.formula = self.projection is None, Formula.of(self.weights.score)
        keys = Int4(self.projection.whitening.shape[1]) if self.projection else Float32(width)
        self.codecs: dict[str, Codec] = {"keys": keys}  # by column
        if self.stores_states:
            self.codecs["states"] = Int4Groups(width)
        if self.embedder:
            self.codecs["vector"] = Int8(self.embedder.width)
        self.state_columns = ["tokens", *self.codecs.keys() & {"states"}]  # what `states` reads
        self.last_adapter: tuple[Any, Any] = None, None  # a file's version, and its adapter
        self._space = "" if self.is_bare else " "  # a word in running text has a space before it
        self._limit = min(PASSAGE_TOKENS, self.model.longest_text // 2)

    def prepare(self, document: Document) -> list[Row]:
        """A checked document's passages, without their vectors."""
        text = document.text
        # A passage is often a piece that was just counted.
        encode = lru_cache(16)(partial(self.model.vocabulary.encode, lead=self._space))
        if self.is_bare:
            passages = [Passage(0, len(text))]
        else:
            marked = has_headings(document.source)
            passages = cut_passages(text, lambda piece: len(encode(piece)), self._limit, marked)
        rows: list[Row] = []
        for part, passage in enumerate(passages):
            title, own = _title(document, passage), text[passage.start : passage.end]
            cells = self._tokenize(title, passage.context, own, encode)
            place: Row = {"part": part, "start": passage.start}
            place |= {"heading": (None, *passage.headings)[-1], "page": passage.page}
            rows.append(cells | place)
        if self.is_bare and not 0 < rows[0]["length"] <= self.model.longest_text:
            raise InputError(
                f"{document.id!r} has {rows[0]['length']:,} tokens; the paper preset keeps each "
                f"text whole, and the model's window holds 1 to {self.model.longest_text:,}"
            )
        return rows

    def _tokenize(
        self, title: str, context: Sequence[str], text: str, encode: Callable[[str], Tokens]
    ) -> Row:
        vocabulary = self.model.vocabulary
        start, end = (0, len(text)) if self.is_bare else trim(text, 0, len(text))
        body = encode(text[start:end])
        if self.is_bare:
            cells = {"tokens": body.ids, "spans": body.spans, "terms": np.empty(0, np.uint32)}
            return cells | {
                "text": text,
                "lead": 0,
                "length": len(body),
                "counts": np.empty(0, np.uint8),
            }
        most = min(_LEAD_TOKENS, self._limit // 2)
        title, above = title[: 16 * most], "".join(f"{label}\n" for label in context)
        lead = vocabulary.ids(f" {title}\n")[:most] if title else []
        lead += vocabulary.ids(above)[-most:]  # the nearest matters most
        tokens = np.concatenate([np.array(lead, np.int32), body.ids])
        spans = np.concatenate([np.zeros((len(lead), 2), np.int32), body.spans + start])
        terms, counts = passage_terms(title, above + text, tokens)
        cells = {"tokens": tokens, "spans": spans, "terms": terms, "counts": counts}
        return cells | {"text": text, "lead": len(lead), "length": len(tokens)}

    def fill(
        self, rows: Sequence[Row], on_batch: Callable[[list[Row]], None] | None = None
    ) -> None:
        """Give prepared rows the vectors that they lack."""
        for batch in similar_lengths([row["length"] for row in rows], self.model.device):
            own = [rows[n] for n in batch]
            lacking = {name: [row for row in own if name not in row] for name in self.codecs}
            for row in lacking["keys"]:
                if "states" in row:
                    row["keys"] = self.keys_of(row)
            unread = [row for row in own if self.codecs.keys() - row.keys() - {"vector"}]
            if unread:
                self._run_model(unread)
            if self.embedder and lacking["vector"]:
                vectors = self.embedder.passages(list(map(self.titled, lacking["vector"])))
                codes = self.codecs["vector"].encode(torch.from_numpy(vectors))
                for row, code in zip(lacking["vector"], codes, strict=True):
                    row["vector"] = code[None]
            if on_batch:
                on_batch(own)

    def _run_model(self, rows: list[Row]) -> None:
        states = torch.cat(self.model.encode([row["tokens"] for row in rows])).float()
        vectors = {"keys": self._keys(states)}
        if self.projection and self.stores_states:
            vectors["states"] = self.projection.standardise(states)
        cuts = np.cumsum([row["length"] for row in rows])[:-1]
        for column, values in vectors.items():
            parts = np.split(self.codecs[column].encode(values), cuts)
            for row, codes in zip(rows, parts, strict=True):
                row[column] = codes

    def lead_of(self, row: Row) -> str:
        """A passage's title, headings and context."""
        return self.model.vocabulary.plain.decode(row["tokens"][: row["lead"]].tolist()).strip()

    def titled(self, row: Row) -> str:
        """A passage as the embedder reads it."""
        return f"{self.lead_of(row)}\n{row['text'].strip()}".lstrip()

    def keys_of(self, row: Row) -> np.ndarray:
        """The codes of a stored passage's keys under this projection."""
        return self.codecs["keys"].encode(self._keys(self.states(row)))

    def states(self, row: Row, positions: np.ndarray | None = None) -> Tensor:
        """Some or all of a passage's states as the model gave them, [tokens, hidden].

        They come from the row's "states", their codes; else from its tokens.
        """
        chosen = slice(None) if positions is None else positions
        if "states" not in row:
            needed = row["tokens"] if positions is None else row["tokens"][: positions.max() + 1]
            return self.model.encode([needed])[0][chosen].float()
        codes = row["states"][chosen], self.model.device
        if self.projection is None:
            return self.codecs["keys"].decode(*codes)
        return self.projection.restore(self.codecs["states"].decode(*codes))

    def questions(self, texts: Sequence[str]) -> list[Question]:
        """A text that is too long for one pass is encoded in pieces; none of it is dropped."""
        tokens = [self.model.vocabulary.encode(text, self._space) for text in texts]
        step = self.model.longest_text if self.is_bare else self._limit
        pieces = [one.ids[at : at + step] for one in tokens for at in range(0, len(one), step)]
        states, lengths = torch.cat(self.model.encode(pieces)), list(map(len, tokens))
        keys = np.split(self._keys(states).cpu().numpy(), np.cumsum(lengths)[:-1])
        vectors = self.embedder.questions(texts) if self.embedder else [None] * len(texts)
        return list(map(Question, texts, tokens, states.split(lengths), keys, vectors))

    def _keys(self, states: Tensor) -> Tensor:
        return states.float() if self.projection is None else self.projection.keys(states)


def _title(document: Document, passage: Passage) -> str:
    """The document's title and the passage's headings, but for one that the title repeats."""
    title = document.title or ""
    headings = [one for n, one in enumerate(passage.headings) if n or not title.startswith(one)]
    return " > ".join(dict.fromkeys(filter(None, (title, *headings))))
