"""What a bank records of the model that wrote it."""

from dataclasses import dataclass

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
