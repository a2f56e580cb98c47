"""What a bank records of the models that wrote it."""

from array import array
from dataclasses import dataclass, field
from math import dist, hypot
from typing import Any

from hfystore.errors import ModelError

# These entries of a model's configuration do not change its states.
_INCIDENTAL = {"transformers_version", "_name_or_path", "dtype", "torch_dtype", "use_cache"}
_INCIDENTAL |= {"architectures", "auto_map", "pad_token_id", "bos_token_id", "eos_token_id"}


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
    config: dict[str, Any] = field(default_factory=dict, compare=False)  # format 2 kept none

    def __str__(self) -> str:
        hashes = f"weights {self.weights[:8]}, tokenizer {self.tokenizer[:8]}"
        return f"{self.name} at layer {self.layer} ({hashes})"

    def accepts(self, other: "Identity") -> bool:
        mine = (self.layer, self.prefix, self.weights, self.tokenizer)
        return mine == (other.layer, other.prefix, other.weights, other.tokenizer)

    def check_config(self, config: dict[str, Any], is_copy: bool = False) -> None:
        """A copy that was saved by another version of transformers may spell out other keys."""
        keys = self.config.keys() & config.keys() if is_copy else {*self.config, *config}
        changed = [key for key in keys - _INCIDENTAL if self.config.get(key) != config.get(key)]
        if self.config and changed:
            raise ModelError(
                f"the config.json of {self.name} has another {min(changed)} than when the bank was "
                "written: put it back, or run `hfystore reencode --model`"
            )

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
