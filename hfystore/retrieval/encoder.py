"""Text to what a bank stores and searches with, under either preset."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hfystore.documents.checks import fingerprint
from hfystore.documents.passages import Passage, cut_passages
from hfystore.documents.readers import has_headings
from hfystore.documents.sentences import trim
from hfystore.errors import InputError
from hfystore.model.language_model import LanguageModel
from hfystore.model.tokens import Tokens
from hfystore.records import Document
from hfystore.retrieval.projection import Projection
from hfystore.retrieval.terms import passage_terms
from hfystore.retrieval.tuning import UNTUNED, Tuning
from hfystore.store.arrow import Row
from hfystore.store.catalog import dump_metadata, make_uid
from hfystore.store.codecs import Codec, Int4Groups

PASSAGE_TOKENS = 512
_TITLE_TOKENS = 96


@dataclass(frozen=True)
class Question:
    text: str
    tokens: Tokens
    states: Tensor  # [tokens, hidden]
    keys: np.ndarray  # [tokens, key dim]


class Encoder:
    """Without a projection this is the article's form: bare text, whole, and raw states as keys."""

    def __init__(
        self,
        model: LanguageModel,
        projection: Projection | None,
        codecs: dict[str, Codec],
        tuning: Tuning = UNTUNED,
    ) -> None:
        self.model, self.projection, self.codecs, self.tuning = model, projection, codecs, tuning
        self.is_bare = projection is None
        self.state_columns = ["tokens", *codecs.keys() & {"states"}]  # what `states` reads
        self.last_adapter: tuple[Any, Any] = None, None  # a file's version, and its adapter
        self._space = "" if self.is_bare else " "  # a word in running text has a space before it
        self._limit = min(PASSAGE_TOKENS, model.longest_text // 2)

    def storing(self, states: bool) -> "Encoder":
        """The same, for a bank with or without states."""
        stored = {"states": Int4Groups(self.model.identity.width)} if states else {}
        return Encoder(
            self.model, self.projection, {"keys": self.codecs["keys"], **stored}, self.tuning
        )

    def prepare(self, document: Document) -> list[Row]:
        """A checked document's rows, with every cell but the keys and states."""
        assert document.id is not None
        text = document.text
        # A passage is often a piece that was just counted.
        encode = lru_cache(16)(partial(self.model.vocabulary.encode, lead=self._space))
        if self.is_bare:
            passages = [Passage(0, len(text))]
        else:
            marked = has_headings(document.source)
            passages = cut_passages(text, lambda piece: len(encode(piece)), self._limit, marked)
        shared: Row = {
            "id": document.id,
            "hash": fingerprint(document),
            "source": document.source,
            "title": document.title,
            "metadata": dump_metadata(document.metadata),
        }
        rows: list[Row] = []
        seen = Counter[int]()
        for part, passage in enumerate(passages):
            names = dict.fromkeys(filter(None, (document.title, *passage.headings)))
            cells = self._tokenize(" > ".join(names), text[passage.start : passage.end], encode)
            content = make_uid(document.id, cells["tokens"].data, cells["terms"].data)
            seen[content] += 1  # a document may repeat a passage
            place: Row = {"part": part, "start": passage.start, "uid": content ^ seen[content]}
            place |= {"heading": (None, *passage.headings)[-1], "page": passage.page}
            rows.append(shared | cells | place)
        if self.is_bare and not 0 < rows[0]["length"] <= self.model.longest_text:
            raise InputError(
                f"{document.id!r} has {rows[0]['length']:,} tokens; the paper preset keeps each "
                f"text whole, and the model's window holds 1 to {self.model.longest_text:,}"
            )
        return rows

    def _tokenize(self, title: str, text: str, encode: Callable[[str], Tokens]) -> Row:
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
        title = title[: 16 * _TITLE_TOKENS]
        lead = (
            vocabulary.ids(f" {title}\n")[: min(_TITLE_TOKENS, self._limit // 2)] if title else []
        )
        tokens = np.concatenate([np.array(lead, np.int32), body.ids])
        spans = np.concatenate([np.zeros((len(lead), 2), np.int32), body.spans + start])
        terms, counts = passage_terms(title, text, tokens)
        cells = {"tokens": tokens, "spans": spans, "terms": terms, "counts": counts}
        return cells | {"text": text, "lead": len(lead), "length": len(tokens)}

    def fill(
        self, rows: Sequence[Row], on_batch: Callable[[list[Row]], None] | None = None
    ) -> None:
        """Give prepared rows their keys and states."""
        for batch in self.model.encode_batches([row["tokens"] for row in rows]):
            done, states = [rows[n] for n in batch], torch.cat(list(batch.values())).float()
            vectors = {"keys": self._keys(states)}
            if self.projection is not None and "states" in self.codecs:
                vectors["states"] = self.projection.standardise(states)
            cuts = np.cumsum([row["length"] for row in done])[:-1]
            for column, values in vectors.items():
                parts = np.split(self.codecs[column].encode(values), cuts)
                for row, codes in zip(done, parts, strict=True):
                    row[column] = codes
            if on_batch:
                on_batch(done)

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
        return list(map(Question, texts, tokens, states.split(lengths), keys))

    def _keys(self, states: Tensor) -> Tensor:
        return states.float() if self.projection is None else self.projection.keys(states)
