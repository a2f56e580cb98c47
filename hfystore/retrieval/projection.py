"""From raw states to search keys, and to the standard scale on which states are stored."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.device import choose_dtype

if TYPE_CHECKING:
    from hfystore.model.language_model import LanguageModel

FILE = "projection.safetensors"
KEY_DIM = 256
_SAMPLE_TOKENS = 1 << 14


@dataclass(frozen=True)
class Projection:
    """Fitted once, on seeded tokens: until `tune`, it depends on the model alone."""

    centre: Tensor  # [hidden], of unit states
    whitening: Tensor  # [hidden, key dim]
    mean: Tensor  # [hidden], of raw states
    deviation: Tensor  # [hidden]

    @classmethod
    def fit(cls, model: "LanguageModel") -> Self:
        length = min(128, model.longest_text)
        odds = model.vocabulary.commonness(np.arange(model.vocabulary.size))
        odds[list(model.vocabulary.control_ids & set(range(len(odds))))] = 0
        odds = odds / odds.sum() * 2 / 3 + (odds > 0) / np.count_nonzero(odds) / 3
        ids = np.random.default_rng(0).choice(len(odds), (_SAMPLE_TOKENS // length, length), p=odds)
        states = torch.cat(model.encode(list(ids))).float().cpu()
        units = normalize(states, dim=1)
        variance, axes = torch.linalg.eigh(torch.cov(units.T).double())
        variance = variance[-KEY_DIM:].clamp(min=variance[-1] * 1e-6)
        whitening = (axes[:, -KEY_DIM:] / variance.sqrt()).float().contiguous()
        # Quantiles, because a few random tokens act as attention sinks and are huge.
        low, mean, high = states[::4].quantile(states.new_tensor([0.16, 0.5, 0.84]), dim=0)
        parts = units.mean(0), whitening, mean.clone(), ((high - low) / 2).clamp(min=1e-6)
        return cls(*(part.to(model.device) for part in parts))

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device) -> Self:
        return cls(**{name: t.to(device) for name, t in safetensors.torch.load(data).items()})

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({f.name: getattr(self, f.name).cpu() for f in fields(self)})

    def keys(self, states: Tensor) -> Tensor:
        """[tokens, hidden] -> unit vectors [tokens, key dim]."""
        centred = normalize(states.float(), dim=1).sub_(self.centre)
        return normalize((centred.to(self._fast.dtype) @ self._fast).float(), dim=1)

    @cached_property
    def _fast(self) -> Tensor:
        return self.whitening.to(choose_dtype(self.whitening.device))

    def standardise(self, states: Tensor) -> Tensor:
        return (states.float() - self.mean).div_(self.deviation)

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.deviation + self.mean
