"""Fitting the score's weights to contests. `tune` and the refit of the defaults both use this."""

import random
from collections.abc import Sequence
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from hfystore.hopfield.descent import descend
from hfystore.learning.contests import Contest
from hfystore.retrieval.formula import FOOTPRINT, Formula
from hfystore.weights import ScoreWeights

_BATCH, _STEPS = 8, (120, 500)  # the fewest steps, and the most
_PASSES = 3
# What a squared step from the start costs, in the loss of one contest. So few pairs move little.
_SHARES_PRIOR, _GAINS_PRIOR = 1.0, 1.0


class _Learner(nn.Module):
    """Its parameters are logarithms of changes to the weights that it starts from."""

    def __init__(self, start: ScoreWeights, key_dim: int | None) -> None:
        super().__init__()
        footprint = [0.004] * len(FOOTPRINT) if key_dim else []
        self._start = torch.tensor([*start.shares[:3], *footprint, *start.shares[3:]])
        self._meaning = torch.tensor(start.meaning).logit()
        self.shares = nn.Parameter(torch.zeros(len(self._start) + 1))  # the last is meaning's
        self.gains = nn.Parameter(torch.zeros(key_dim, 2)) if key_dim else None
        self.sharpness = nn.Parameter(torch.tensor(3.7))

    def forward(self) -> Formula:
        shares = self._start * self.shares[:-1].exp()
        shares, meaning = shares / shares.sum(), (self._meaning + self.shares[-1]).sigmoid()
        return Formula(shares[:-3], shares[-3:], meaning, self.gains)

    def penalty(self) -> Tensor:
        gains = 0.0 if self.gains is None else self.gains.square().sum()
        return _SHARES_PRIOR * self.shares.square().sum() + _GAINS_PRIOR * gains


def fit_score(
    lessons: Sequence[Contest], start: ScoreWeights, for_one_bank: bool = True
) -> ScoreWeights:
    """Gains of tokens and the footprint are learned only `for_one_bank`, whose keys they follow."""
    learner = _Learner(start, lessons[0].query_keys.shape[1] if for_one_bank else None)
    turns = cycle(random.Random(0).sample(list(lessons), len(lessons)))

    def loss() -> Tensor:
        formula, sharpness = learner(), learner.sharpness.exp()
        scores = (contest.scores(formula) for contest in islice(turns, _BATCH))
        missed = -torch.stack([(sharpness * own).log_softmax(0)[0] for own in scores])
        return missed.mean() + learner.penalty() / len(lessons)

    steps = min(max(_PASSES * len(lessons) // _BATCH, _STEPS[0]), _STEPS[1])
    descend(learner.parameters(), loss, steps, 0.04)
    return learner().weights()


def ndcg(contests: Sequence[Contest], weights: ScoreWeights) -> Tensor:
    """[contests]: nDCG@10."""
    formula = Formula.of(weights)
    ranks = torch.tensor([((own := one.scores(formula)) >= own[0]).sum() for one in contests])
    return (ranks <= 10) / (ranks + 1).log2()
