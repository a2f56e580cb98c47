"""The part of the score that a bank can learn: the signals' shares, and the query tokens' gains.

Search and `tune` both compute the score here, the second with gradients.
"""

from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from hfystore.hopfield.similarity import Profile

FILE = "tuning.safetensors"
FOOTPRINT = (1, 2, 4, 8)  # sums of this many best-matched query tokens are signals too


@dataclass(frozen=True)
class Tuning:
    """Each signal lies in [0, 1], and all shares add up to 1."""

    late: Tensor  # MaxSim, soft term frequency, the best window; then any of the footprint
    lexical: Tensor  # [4], by the terms' family
    token_weights: Tensor | None = None  # [key dim, 2]: log gains of a token, and of its word
    calibration: Tensor | None = None  # [2]: the line from these scores to the untuned ones

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.torch.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: t for name, t in vars(self).items() if t is not None})

    def gains(self, keys: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """Factors for a query's tokens and its terms. `anchors` [terms, 2] are a term's tokens."""
        logs = (
            keys.new_zeros(len(keys), 2)
            if self.token_weights is None
            else keys @ self.token_weights
        )
        return logs[:, 0].exp(), logs[anchors, 1].mean(1).exp()

    def term_shares(self, weights: Tensor, families: Tensor) -> Tensor:
        """[terms], adding up to 1. A family that the query lacks leaves its share to the others."""
        totals = weights.new_zeros(4).index_add(0, families, weights)
        weights = weights * (self.lexical / totals.clamp(min=1e-12))[families]
        return weights / weights.sum().clamp(min=1e-12)

    def words(self, counts: Tensor, halves: Tensor, shares: Tensor, *, fragments: float) -> Tensor:
        """[memories]: the terms' part of the score, from their counts [memories, terms]."""
        # Digits and scraps of words match almost any text, so terms stand in for them.
        stand_in = (counts > 0) * (self.late.sum() * fragments)
        return _weighed(self.lexical.sum() * counts / (counts + halves) + stand_in, shares)

    def score(
        self,
        found: Profile[Tensor],
        weights: Tensor,
        halves: Tensor,
        words: Tensor,
        *,
        fragments: float,
    ) -> Tensor:
        """[memories]. `weights` [query tokens] add up to 1."""
        best, frequency, window, *footprint = self.late  # as scalars, they serve any device
        soft = found.frequency / (found.frequency + halves)
        late = _weighed(best * found.best + frequency * soft, weights) + window * found.window
        if footprint:
            sums = (found.best * weights).sort(descending=True).values.cumsum(1)
            for share, count in zip(footprint, FOOTPRINT, strict=True):
                late = late + share * sums[:, min(count, len(weights)) - 1]
        return ((1 - fragments) * late + words).clip(0, 1)

    def untuned(self, score: float) -> float:
        """A score on the scale that the abstention's bar was set for."""
        slope, offset = (1, 0) if self.calibration is None else self.calibration.tolist()
        return slope * score + offset


def _weighed(rows: Tensor, weights: Tensor) -> Tensor:
    """A matrix product rounds a row by its place, so the table's order would show in a score."""
    return (rows * weights).sum(1)


UNTUNED = Tuning(torch.tensor([0.14, 0.18, 0.10]), 0.58 * torch.tensor([0, 0.2, 0.37, 0.43]))
