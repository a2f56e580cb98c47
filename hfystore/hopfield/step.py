"""The two-level Hopfield-Fenchel-Young step: weights over memories, then over their tokens."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.hopfield.ragged import Ragged
from hfystore.hopfield.separation import Separation
from hfystore.hopfield.similarity import cosines, maxsim


@dataclass(frozen=True)
class Trace:
    """What the steps saw and chose. Row 0 is the query as given, row n follows the nth update."""

    scores: Tensor  # [steps + 1, memories]
    weights: Tensor  # [steps + 1, memories]
    attention: Tensor  # [tokens, query tokens]: w[j] * A[j, i, t] of the last update

    def read(self, values: Tensor) -> Tensor:
        """The last update's read-out of other values: [tokens, dim] -> [query tokens, dim]."""
        return self.attention.T @ values


def attend(similarity: Tensor, layout: Ragged, weights: Tensor, over_tokens: Separation) -> Tensor:
    """`w[j] * A[j, i, t]`, as [tokens, query tokens]. Memories without weight are not aligned."""
    recalled = weights.nonzero()[:, 0]
    positions, real = layout.padded(recalled)  # [recalled, longest]
    padded = similarity[positions].masked_fill(~real[..., None], -torch.inf)
    alignment = over_tokens(padded.mT).mT  # [recalled, longest, query tokens]
    weighted = alignment * weights[recalled, None, None]
    return torch.zeros_like(similarity).index_put((positions[real],), weighted[real])


def iterate(
    query: Tensor,
    keys: Tensor,
    layout: Ragged,
    over_memories: Separation,
    over_tokens: Separation,
    steps: int = 1,
    *,
    score: Callable[[Tensor, Ragged], Tensor] = maxsim,
    anchor: float = 0.0,
) -> Trace:
    """Update `query` [query tokens, dim] `steps` times against `keys` [tokens, dim].

    Each update replaces a query token by its read-out of the keys. With an `anchor` above 0,
    that share of the original query stays, so that the query cannot drift onto what it found.
    `score` turns cosines [tokens, query tokens] into one score a memory.
    """
    origin = normalize(query, dim=-1)
    unit_keys = normalize(keys, dim=-1)
    similarity = cosines(query, keys)
    attention = torch.zeros_like(similarity)
    scores = [score(similarity, layout)]
    weights = [over_memories(scores[-1])]
    for _ in range(steps):
        attention = attend(similarity, layout, weights[-1], over_tokens)
        query = anchor * origin + (1 - anchor) * (attention.T @ keys)
        similarity = unit_keys @ normalize(query, dim=-1).T
        scores.append(score(similarity, layout))
        weights.append(over_memories(scores[-1]))
    return Trace(torch.stack(scores), torch.stack(weights), attention)
