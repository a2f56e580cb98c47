"""What a bank records of the models that wrote it."""

from array import array
from dataclasses import dataclass
from math import dist, hypot

from hfystore.errors import ModelError


@dataclass(frozen=True)
class Identity:
    """Stored states are valid for any model with the same layer, weights and tokenizer."""

    name: str
    revision: str | None
    layer: int
    width: int
    prefix: tuple[int, ...]  # every text is encoded behind these ids
    weights: str  # hash of the embeddings and the lower layers
    tokenizer: str  # hash of the vocabulary

    def __str__(self) -> str:
        hashes = f"weights {self.weights[:8]}, tokenizer {self.tokenizer[:8]}"
        return f"{self.name} at layer {self.layer} ({hashes})"

    def accepts(self, other: "Identity") -> bool:
        mine = (self.layer, self.prefix, self.weights, self.tokenizer)
        return mine == (other.layer, other.prefix, other.weights, other.tokenizer)

    def mismatch(self, bank: object, other: str) -> ModelError:
        return ModelError(
            f"{bank} was written by {self}, not by {other}; "
            "`hfystore reencode` moves a bank to another model or layer"
        )


@dataclass(frozen=True)
class EmbedderIdentity:
    name: str
    revision: str | None
    floor: float  # the mean cosine of a question with a text on another subject
    sample: str  # the first entries of a fixed text's vector, as signed bytes in hexadecimal

    def accepts(self, other: "EmbedderIdentity") -> bool:
        """Whether it gives about the same vectors, as it does on another device."""
        mine, theirs = (array("b", bytes.fromhex(one.sample)) for one in (self, other))
        return len(mine) == len(theirs) and dist(mine, theirs) <= 0.15 * hypot(*mine)
