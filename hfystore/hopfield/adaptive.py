"""Similarities that learn how queries differ from their sources, dimension by dimension."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid

from hfystore.hopfield.descent import descend
from hfystore.hopfield.pieces import in_pieces

_NUMBERS_AT_ONCE = 1 << 20  # of queries x patterns x dim; about what a CPU's cache holds
_BINS, _SAMPLE, _WIDE_SHARE = 96, 1 << 12, 0.05
_START = (1.0, 0.0, -2.0)  # a; the noise's logarithm, in units; the logit of m


class Adaptive(nn.Module):
    """Queries [..., queries, dim] and keys [..., patterns, dim] -> [..., queries, patterns]."""

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        exact = next(self.parameters()).dtype
        queries, keys = queries.to(exact), keys.to(exact)

        def against(piece: slice, queries: Tensor, keys: Tensor) -> Tensor:
            return self.pairwise(queries[..., :, None, :], keys[..., None, piece, :])

        each = torch.broadcast_shapes(queries.shape, keys[..., :1, :].shape).numel()
        size = _NUMBERS_AT_ONCE // max(1, each)
        return in_pieces(against, (queries, keys), self, keys.shape[-2], size)

    def pairwise(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Both broadcast to [..., dim]; returns [...]."""
        raise NotImplementedError

    def reset(self, keys: Tensor) -> None:
        """Start afresh, on the scale of these patterns."""

    def cue(self, recalled: Tensor) -> Tensor:
        """The query that a read-out stands for in the next update."""
        return recalled

    def fit(self, queries: Tensor, keys: Tensor, sources: Tensor, steps: int, seed: int) -> None:
        """Learn from queries [pairs, dim] that came from `keys[sources]`."""
        raise NotImplementedError


class Footprint(Adaptive):
    """A-Hop's similarity: a weighting of the footprints of distance and dot product.

    It starts as the negative squared distance. `sort` and `accumulate` are for the ablation.
    """

    unit: Tensor  # [2, dim]: what a weight of 1 is worth

    def __init__(self, dim: int, sort: bool = True, accumulate: bool = True) -> None:
        super().__init__()
        self.sort, self.accumulate = sort, accumulate
        weights = torch.zeros(2, dim)
        weights[0, -1 if accumulate else slice(None)] = dim
        self.weights = nn.Parameter(weights)
        self.register_buffer("unit", torch.full((2, dim), 1 / dim))

    def footprints(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[..., 2, dim]: for each k, the similarity in the k dimensions that agree best."""
        entries = torch.stack(self._entries(queries, keys), -2).flip(-1)
        return entries.cumsum(-1) if self.accumulate else entries

    def pairwise(self, queries: Tensor, keys: Tensor) -> Tensor:
        # To weigh running sums is to weigh each entry by the sum of the weights that it is under.
        weights = (self.weights * self.unit).flip(1)
        weights = weights.cumsum(1) if self.accumulate else weights
        near, along = self._entries(queries, keys)
        return near @ weights[0] + along @ weights[1]

    def fit(self, queries: Tensor, keys: Tensor, sources: Tensor, steps: int, seed: int) -> None:
        """Cross-entropy of each source among a sample of the patterns, whatever their number."""
        random, count, dim = torch.Generator().manual_seed(seed), 32, keys.shape[1]

        def draw(rows: Tensor, count: int) -> Tensor:
            return torch.randint(len(rows), (count,), generator=random).to(rows.device)

        with torch.no_grad():  # the first sums are far smaller than the last, and must count too
            spread = self.footprints(queries[draw(queries, 512)], keys[draw(keys, 512)]).std(0)
            self.unit.copy_(64 / dim / (spread + 1e-5 * spread.max() + 1e-12))
            self.weights.zero_()

        def loss() -> Tensor:
            chosen, rivals = draw(queries, count), draw(keys, _NUMBERS_AT_ONCE // (2 * count * dim))
            pool, places = torch.cat([sources[chosen], rivals]).unique(return_inverse=True)
            return cross_entropy(self(queries[chosen], keys[pool]), places[:count])

        descend(self.parameters(), loss, steps, 0.3)

    def _entries(self, queries: Tensor, keys: Tensor) -> list[Tensor]:
        """Each dimension's negative squared distance and product; if sorted, the worst first."""
        both = [(queries - keys).square().neg(), queries * keys]
        return list(map(_rising, both)) if self.sort else both


class Likelihood(Adaptive):
    """The log-likelihood of a query, if each of its entries came about in one of two ways.

    Either it is the source's entry, scaled, shifted and blurred by noise; or it is unrelated to the
    source, and follows a histogram. Each dimension has its own scale, shift, noise and odds, drawn
    towards those of the others. The score is

        sum_i log((1 - m_i) noise_i(q_i - a_i x_i - b_i) + m_i h(q_i))

    The noise is Gaussian, but a fixed share of it is wide. So a query that is noisier than any
    that it was fitted on still finds the nearest pattern.
    """

    span: Tensor  # [2]: where the histogram begins, and how wide it is
    unit: Tensor  # [dim]: the size of a dimension's noise before the fit
    spread: Tensor  # [dim]: of the patterns; the wide noise has half of it

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(dim))  # b, in units
        self.shared = nn.Parameter(torch.tensor(_START)[:, None])
        self.own = nn.Parameter(torch.zeros(3, dim))
        self.histogram = nn.Parameter(torch.zeros(_BINS))
        self.register_buffer("span", torch.tensor([-4.0, 8.0]))
        self.register_buffer("unit", torch.ones(dim))
        self.register_buffer("spread", torch.ones(dim))

    @torch.no_grad()
    def reset(self, keys: Tensor) -> None:
        sample = keys.flatten(0, -2)[:_SAMPLE].to(self.unit)
        spread = sample.std(0, correction=0)
        self.spread.copy_((spread + spread.mean()) / 2 if spread.any() else spread + 1)
        self.unit.copy_(self.spread)
        self.span.copy_(torch.stack([sample.mean() - 4 * self.spread.max(), 8 * self.spread.max()]))
        self.shared.copy_(torch.tensor(_START)[:, None])
        for weights in (self.shift, self.own, self.histogram):
            weights.zero_()

    def pairwise(self, queries: Tensor, keys: Tensor) -> Tensor:
        _, log_noise, logit = self.shared + self.own
        noise = log_noise.clamp(min=-3).exp() * self.unit  # exact copies would drive it to zero
        bins = ((queries.detach() - self.span[0]) * (_BINS / self.span[1])).nan_to_num()
        histogram = self.histogram.log_softmax(0) + (_BINS / self.span[1]).log()
        height = histogram.index_select(0, bins.clamp(0, _BINS - 1).long().flatten())
        unrelated = logsigmoid(logit) + height.view_as(bins)
        squared = (queries - self.cue(keys)).square()

        def odds(share: float, deviation: Tensor) -> Tensor:
            peak = logsigmoid(-logit) + (share / math.sqrt(2 * math.pi) / deviation).log()
            falling = torch.addcmul((peak - unrelated).clamp(max=40), squared, -0.5 / deviation**2)
            return falling.clamp(min=-40).exp()  # exponentials that underflow are slow

        related = odds(1 - _WIDE_SHARE, noise) + odds(_WIDE_SHARE, self.spread / 2)
        return unrelated.sum(-1) + related.log1p().sum(-1)

    def cue(self, recalled: Tensor) -> Tensor:
        return (self.shared[0] + self.own[0]) * recalled + self.shift * self.unit

    def fit(self, queries: Tensor, keys: Tensor, sources: Tensor, steps: int, seed: int) -> None:
        """Maximum likelihood. It needs no rivals, so the number of patterns does not matter."""
        random, (pairs, dim) = torch.Generator().manual_seed(seed), queries.shape
        self.reset(keys)
        with torch.no_grad():
            some = torch.randperm(pairs, generator=random)[:_SAMPLE]
            sample, misses = queries[some], queries[some] - keys[sources[some]]
            trust = pairs / (pairs + 10)
            middle = trust * misses.median(0).values
            spread = (misses - middle).abs().mean(0)
            self.unit.copy_(trust * spread + (1.02 - trust) * self.spread)
            self.shift.copy_(middle / self.unit)
            width = (sample.max() - sample.min()).clamp(min=self.spread.mean())
            self.span.copy_(torch.stack([sample.min(), width]))
        start, firmness = self.shared.detach().clone(), self.own.new_tensor([200, 50, 5])

        def loss() -> Tensor:
            chosen = torch.randint(pairs, (max(64, (1 << 16) // dim),), generator=random)
            prior = self.own.square().sum(1) @ firmness + self.shift.square().sum() / 2
            prior += dim * (self.shared - start).square().sum() + self.histogram.square().sum()
            return prior / pairs - self.pairwise(queries[chosen], keys[sources[chosen]]).mean()

        descend(self.parameters(), loss, steps, 0.1)


def _rising(entries: Tensor) -> Tensor:
    if entries.requires_grad or not entries.is_cpu or entries.element_size() < 4:
        return entries.sort().values
    entries.numpy().sort()  # vectorised, which torch's is not: ten times as fast
    return entries
