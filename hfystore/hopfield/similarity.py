"""Fixed similarities: between vectors, and between a query's tokens and ragged memories."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.hopfield.ragged import Ragged

BLOCK = 16  # tokens; two blocks are about a sentence
LEAD_GAIN = 3.0

Array = TypeVar("Array")


def dot(queries: Tensor, keys: Tensor) -> Tensor:
    """[..., queries, dim] and [..., patterns, dim] -> [..., queries, patterns]."""
    return queries @ keys.mT


def cosine(queries: Tensor, keys: Tensor) -> Tensor:
    return dot(normalize(queries, dim=-1), normalize(keys, dim=-1))


def closeness(queries: Tensor, keys: Tensor) -> Tensor:
    """The negative squared distance. Centring keeps its precision far from the origin."""
    centre = keys.detach().mean(-2, keepdim=True)
    queries, keys = queries - centre, keys - centre
    lengths = queries.square().sum(-1)[..., None] + keys.square().sum(-1)[..., None, :]
    return 2 * dot(queries, keys) - lengths


def cosines(query: Tensor, keys: Tensor) -> Tensor:
    """[query tokens, dim] and [tokens, dim] -> [tokens, query tokens]."""
    return cosine(keys, query)


def maxsim(similarity: Tensor, layout: Ragged, weights: Tensor | None = None) -> Tensor:
    """The weighted mean, over query tokens, of each one's best match in a memory.

    `similarity` is [tokens, query tokens], `weights` [query tokens]; returns [memories].
    """
    best = layout.max(similarity)  # [memories, query tokens]
    if weights is None:
        return best.mean(-1)
    used = weights > 0  # 0 * -inf would be NaN for a memory without tokens
    return best.where(used, 0.0) @ (weights / weights.sum())


class Profile(NamedTuple, Generic[Array]):
    """How each query token matches each memory: all that a score needs of the cosines."""

    best: Array  # [memories, query tokens]: the best cosine
    frequency: Array  # [memories, query tokens]: soft term frequency, sum of max(cos, 0)^4
    window: Array  # [memories]: MaxSim within the best two neighbouring blocks of tokens


def profile(similarity: Tensor, layout: Ragged, weights: Tensor, leads: Tensor) -> Profile[Tensor]:
    """Reduce cosines [tokens, query tokens]. `weights` [query tokens] sum to 1.

    A memory's first `leads` [memories] tokens are its title, and count `LEAD_GAIN` times.
    """
    place = layout.place
    gains = torch.where(place < leads[layout.owner], LEAD_GAIN, 1.0)
    frequency = layout.sum(similarity.clamp(min=0).square().square() * gains[:, None])

    count = -(-layout.longest // BLOCK)
    block = (layout.owner * count + place // BLOCK)[:, None].expand_as(similarity)
    best = similarity.new_full((len(layout) * count, len(weights)), -1.0)  # no cosine is lower
    best = best.scatter_reduce(0, block, similarity, "amax").unflatten(0, (-1, count))
    previous = torch.cat([best[:, :1], best[:, :-1]], 1)  # [memories, blocks, query tokens]
    return Profile(best.amax(1), frequency, (torch.maximum(best, previous) @ weights).amax(1))
