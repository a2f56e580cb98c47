"""The score's formula under some weights. Search computes it here, and so does `tune`."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from hfystore.hopfield.similarity import Profile
from hfystore.weights import ScoreWeights

FOOTPRINT = (1, 2, 4, 8)  # sums of this many best-matched query tokens are signals too


@dataclass(frozen=True)
class Formula:
    """`ScoreWeights` as tensors, which may have gradients. Each signal is 1 at most."""

    late: Tensor  # MaxSim, soft term frequency, the best window; then any of the footprint
    lexical: Tensor  # [3]: stems, letter runs, word pairs
    meaning: Tensor  # []
    token_gains: Tensor | None = None  # [key dim, 2]

    @classmethod
    def of(cls, weights: ScoreWeights) -> Self:
        late, lexical = [*weights.shares[:3], *weights.footprint], weights.shares[3:]
        gains = torch.tensor(weights.token_gains) if weights.token_gains else None
        return cls(torch.tensor(late), torch.tensor(lexical), torch.tensor(weights.meaning), gains)

    def weights(self) -> ScoreWeights:
        def listed(tensor: Tensor) -> list:
            return tensor.detach().double().round(decimals=4).tolist()

        shares, footprint = listed(self.late[:3]) + listed(self.lexical), listed(self.late[3:])
        gains = [] if self.token_gains is None else listed(self.token_gains)
        return ScoreWeights(shares, round(self.meaning.item(), 4), footprint, gains)

    def gains(self, keys: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """Factors for a query's tokens and its terms. `anchors` [terms, 2] are a term's tokens."""
        logs = keys.new_zeros(len(keys), 2) if self.token_gains is None else keys @ self.token_gains
        return logs[:, 0].exp(), logs[anchors, 1].mean(1).exp()

    def term_shares(self, weights: Tensor, families: Tensor) -> Tensor:
        """[terms], adding up to 1. A family that the query lacks leaves its share to the others."""
        totals = weights.new_zeros(4).index_add(0, families, weights)
        weights = weights * (pad(self.lexical, (1, 0)) / totals.clamp(min=1e-12))[families]
        return weights / weights.sum().clamp(min=1e-12)

    def words(self, counts: Tensor, halves: Tensor, shares: Tensor, *, fragments: float) -> Tensor:
        """[memories]: the terms' part of the score, from their counts [memories, terms]."""
        # Digits and scraps of words match almost any text, so terms stand in for them.
        stand_in = (counts > 0) * (self.late.sum() * fragments)
        return _weighed(self.lexical.sum() * counts / (counts + halves) + stand_in, shares)

    def score(
        self,
        found: Profile[Tensor],
        weights: Tensor,  # [query tokens], adding up to 1
        halves: Tensor,
        words: Tensor,
        meaning: Tensor | None = None,  # [memories]
        *,
        fragments: float,
    ) -> Tensor:
        """[memories], from 0 to 1."""
        best, frequency, window, *footprint = self.late  # as scalars, they serve any device
        soft = found.frequency / (found.frequency + halves)
        late = _weighed(best * found.best + frequency * soft, weights) + window * found.window
        if footprint:
            sums = (found.best * weights).sort(descending=True).values.cumsum(1)
            for share, count in zip(footprint, FOOTPRINT, strict=True):
                late = late + share * sums[:, min(count, len(weights)) - 1]
        score = (1 - fragments) * late + words
        if meaning is not None:
            score = (1 - self.meaning) * score + self.meaning * meaning
        return score.clip(0, 1)


def _weighed(rows: Tensor, weights: Tensor) -> Tensor:
    """A matrix product rounds a row by its place, so the table's order would show in a score."""
    return (rows * weights).sum(1)
