"""Text to token ids and back. No control id ever comes from a user's text."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from tokenizers import AddedToken, Tokenizer

from hfystore.errors import ModelError

Slot = TypeVar("Slot")

# Some tokenizers do not flag <think> or [INST] as special, though the model obeys them.
_MARKUP = re.compile(r"<.+>|\[.+\]", re.DOTALL)
_PROBE = " The 3 cafés' naïve\tanswer:\n\n  1,024 记忆!"


@dataclass(frozen=True)
class Tokens:
    """A text's token ids, with the characters that each one covers."""

    ids: np.ndarray  # [tokens], int32
    spans: np.ndarray  # [tokens, 2], int32; a character may be shared by several tokens

    def __len__(self) -> int:
        return len(self.ids)


class Vocabulary:
    """A private copy of a model's tokenizer. It never changes, so threads can share it."""

    def __init__(self, tokenizer: object) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise ModelError("the model needs a tokenizer.json, which gives character offsets")
        spec = json.loads(backend.to_str())
        spec.update(padding=None, truncation=None, post_processor=None)
        for token in spec["added_tokens"]:
            token["special"] |= bool(_MARKUP.fullmatch(token["content"]))
        self.controls = {t["content"]: t for t in spec["added_tokens"] if t["special"]}
        self.control_ids = {token["id"] for token in self.controls.values()}
        self.plain = Tokenizer.from_str(json.dumps(spec))
        self.plain.encode_special_tokens = True  # their spellings become ordinary characters
        self.size = self.plain.get_vocab_size(with_added_tokens=False)
        self.digest = self._hash()
        self._mark = secrets.token_hex(16)
        self.plain.add_tokens([AddedToken(self._mark, normalized=False)])
        self._mark_id = self.plain.token_to_id(self._mark)

    def _hash(self) -> str:
        entries = sorted(self.plain.get_vocab(with_added_tokens=False).items())
        return hashlib.sha256(json.dumps([entries, self.ids(_PROBE)]).encode()).hexdigest()

    def commonness(self, ids: np.ndarray) -> np.ndarray:
        """A guess, without a corpus, at the share of passages that hold each token.

        Vocabularies list tokens roughly from common to rare, and frequency falls with rank.
        """
        knee = 600.0
        return 0.9 * knee / (ids.clip(300) + knee - 300)

    def ids(self, text: str) -> list[int]:
        return self.plain.encode(text).ids

    def is_word(self, word: str) -> bool:
        """Whether one token spells it, as a word or as a name. Only common ones have one."""
        return any(len(self.ids(f" {one}")) == 1 for one in (word.lower(), word.capitalize()))

    def is_common_word(self, word: str) -> bool:
        """Whether it is a word rather than a name: its token is about as common in lower case."""
        lower, capital = (self.ids(f" {one}") for one in (word.lower(), word.capitalize()))
        return len(lower) == 1 and (len(capital) > 1 or lower[0] < 2 * capital[0])

    def encode(self, text: str, lead: str = "") -> Tokens:
        """Tokenize `text` behind `lead`. Spans count from the start of the text itself."""
        encoding = self.plain.encode(lead + text)
        spans = np.array(encoding.offsets, np.int32).reshape(-1, 2) - len(lead)
        return Tokens(np.array(encoding.ids, np.int32), spans.clip(0))

    def encode_around(self, pieces: Sequence[str | Slot]) -> list[int | Slot]:
        """Tokenize the strings as one text, leaving the other pieces where they stand."""
        slots = (piece for piece in pieces if not isinstance(piece, str))
        text = "".join(piece if isinstance(piece, str) else self._mark for piece in pieces)
        return [next(slots) if id_ == self._mark_id else id_ for id_ in self.ids(text)]

    def split_controls(self, trusted: str) -> list[str | int]:
        """Cut a chat template's own text into control ids and the strings between them."""
        if not self.controls:
            return [trusted]
        present = sorted((c for c in self.controls if c in trusted), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, present)) or '(?!)'})", trusted)
        for at in range(1, len(parts), 2):
            token = self.controls[parts[at]]
            parts[at] = token["id"]
            if token["lstrip"]:
                parts[at - 1] = parts[at - 1].rstrip()
            if token["rstrip"]:
                parts[at + 1] = parts[at + 1].lstrip()
        return parts
