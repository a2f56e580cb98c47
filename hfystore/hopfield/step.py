"""The two-level Hopfield-Fenchel-Young step: weights over memories, then over their tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.errors import needing
from hfystore.hopfield.ragged import Ragged
from hfystore.hopfield.separation import Separation
from hfystore.hopfield.similarity import maxsim

Score = Callable[[Tensor, Ragged], Tensor]
Adapt = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Trace:
    """What the steps saw and chose. Row 0 is the query as given, row n follows the nth update."""

    scores: Tensor  # [steps + 1, memories]
    weights: Tensor  # [steps + 1, memories]
    attention: Tensor  # [tokens, query tokens]: w[j] * A[j, i, t] of the last update

    def read(self, values: Tensor) -> Tensor:
        """The last update's read-out of other values: [tokens, dim] -> [query tokens, dim]."""
        return _read(self.attention, values)


class Memories:
    """The parts of a step, in torch. On a GPU none of them waits for the device."""

    def __init__(self, keys: Tensor, layout: Ragged) -> None:
        self.keys, self.layout = keys, layout  # [tokens, dim]

    @cached_property
    def _norms(self) -> Tensor:
        exact = torch.promote_types(self.keys.dtype, torch.float32)
        return torch.linalg.vector_norm(self.keys, dim=1, keepdim=True, dtype=exact).clamp(
            min=1e-12
        )

    def match(self, query: Tensor, score: Score | None) -> tuple[Tensor, Tensor]:
        """Cosines [tokens, query tokens], and the memories' scores."""
        similarity = self.keys @ normalize(query, dim=-1).to(self.keys.dtype).T / self._norms
        return similarity, (score or maxsim)(similarity, self.layout)

    def weigh(self, scores: Tensor, over_memories: Separation) -> Tensor:
        return over_memories(scores)

    def read_out(
        self, similarity: Tensor, weights: Tensor, over_tokens: Separation
    ) -> tuple[Tensor, Tensor]:
        """`w[j] * A[j, i, t]` as [tokens, query tokens], and its sum of keys [query tokens, dim].

        A memory that scores `1 / (beta (alpha - 1))` or more below the best has no weight, and is
        not aligned. A GPU masks it instead, as counting the others would mean waiting.
        """
        every = torch.arange(len(weights), device=weights.device)
        recalled = every[weights > 0] if weights.is_cpu else every
        positions, real = self.layout.padded(recalled)  # [recalled, longest]
        weights = weights[recalled, None]
        padded = similarity[positions].masked_fill(~(real & (weights > 0))[..., None], -torch.inf)
        weighted = over_tokens(padded.mT).mT * weights[..., None]  # [.., longest, query tokens]
        attention = torch.zeros_like(similarity)
        attention = attention.index_add(0, positions.flatten(), weighted.flatten(0, 1))
        return attention, _read(attention, self.keys)


def iterate(
    query: Tensor,
    keys: Tensor,
    layout: Ragged,
    over_memories: Separation,
    over_tokens: Separation,
    steps: int = 1,
    *,
    score: Score | None = None,
    adapt: Adapt | None = None,
    anchor: float = 0.0,
    fused: bool = False,
) -> Trace:
    """Update `query` [query tokens, dim] `steps` times against `keys` [tokens, dim].

    Each update replaces a query token by its read-out of the keys. With an `anchor` above 0,
    that share of the original query stays, so that the query cannot drift onto what it found.
    `score` turns cosines [tokens, query tokens] into one score a memory, in place of MaxSim.
    `adapt` puts learned similarities and scores in place of both.
    `fused` runs Triton kernels, which give no gradients.
    """
    memories = Memories(keys, layout)
    if fused and layout.tokens:
        with needing("triton"):
            from hfystore.hopfield.fused import FusedMemories

        memories = FusedMemories(keys, layout)
    origin = anchor * normalize(query, dim=-1) if anchor else None
    scores, weights, attention = [], [], None
    for step in range(steps + 1):
        similarity, scored = memories.match(query, score if len(layout) else None)
        if adapt is not None:
            similarity, scored = adapt(similarity, scored)
        scores.append(scored)
        weights.append(memories.weigh(scored, over_memories))
        if step < steps:
            attention, query = memories.read_out(similarity, weights[-1], over_tokens)
            query = query if origin is None else origin + (1 - anchor) * query
    attention = torch.zeros_like(similarity) if attention is None else attention
    return Trace(torch.stack(scores), torch.stack(weights), attention)


def _read(attention: Tensor, values: Tensor) -> Tensor:
    if attention.is_cpu and 2 * len(used := attention.any(1).nonzero()[:, 0]) < len(values):
        attention, values = attention[used], values[used]
    return attention.T.to(values.dtype) @ values
