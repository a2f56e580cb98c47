"""Separations: from scores to weights.

Each is the argmax of `weights . scores - penalty(weights)` over some set. The maximum itself, the
`smooth_max`, is what an energy is made of.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import torch
from entmax import budget_bisect, entmax_bisect, normmax_bisect
from torch import Tensor

from hfystore.errors import InputError, check_count


def entmax(scores: Tensor, alpha: float) -> Tensor:
    """Alpha-entmax over the last axis. Alpha 1 is softmax and alpha 2 is sparsemax.

    A score of -inf gets no weight, and a row without a finite score is all zeros.

    >>> entmax(torch.tensor([2.0, 0.0, -torch.inf]), alpha=2).tolist()
    [1.0, 0.0, 0.0]
    """
    _check_alpha(alpha)
    if alpha == 1:  # entmax_bisect gives uniform weights here
        return _on_simplex(scores, lambda shifted: shifted.softmax(-1))
    precision = torch.float64 if alpha > 3 else None  # the weights are a high root of a difference
    return _on_simplex(scores, lambda own: _bisect(entmax_bisect, own.to(precision), alpha).to(own))


@dataclass(frozen=True)
class Separation:
    """`entmax(beta * scores)`: alpha sets how sparse the weights are, beta how sharp."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        _check_alpha(self.alpha)
        if not isinstance(self.beta, Real) or not 0 < self.beta < math.inf:
            raise InputError(f"beta must be a number above 0, not {self.beta!r}")

    def __call__(self, scores: Tensor) -> Tensor:
        return entmax(self.beta * scores, self.alpha)

    def smooth_max(self, scores: Tensor) -> Tensor:
        """[..., memories] -> [...]. Its gradient is the weights; for softmax it is logsumexp."""
        weights = self(scores.detach())
        gained = (weights * scores.masked_fill(weights == 0, 0.0)).sum(-1)
        return gained - self._penalty(weights) / self.beta

    def _penalty(self, weights: Tensor) -> Tensor:
        if self.alpha == 1:
            return weights.xlogy(weights).sum(-1)
        return ((weights**self.alpha).sum(-1) - 1) / (self.alpha * (self.alpha - 1))


class Normmax(Separation):
    """Sparse, and the larger alpha is, the more alike the weights that remain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha == 1:
            raise InputError("normmax needs an alpha above 1")

    def __call__(self, scores: Tensor) -> Tensor:
        return _on_simplex(self.beta * scores, lambda own: _bisect(normmax_bisect, own, self.alpha))

    def _penalty(self, weights: Tensor) -> Tensor:
        return torch.linalg.vector_norm(weights, self.alpha, -1) - 1


@dataclass(frozen=True)
class Subsets(Separation):
    """SparseMAP over the subsets of `k` memories: weights of at most 1 that add up to `k`.

    >>> Subsets(1, 1, k=2)(torch.tensor([9.0, 0.0, 5.0]))
    tensor([1.0000, 0.0000, 1.0000])
    """

    k: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("k", self.k, 1)

    def __call__(self, scores: Tensor) -> Tensor:
        rows = _exact(self.beta * scores).reshape(-1, scores.shape[-1])
        k, hidden = min(self.k, rows.shape[1]), rows == -torch.inf
        # The threshold lies within 1 of the kth score, so the search can stay there.
        kth = rows.detach().topk(k).values[:, -1:]
        near = (rows - kth).clamp(-2, 2).masked_fill(hidden, -2.0)
        weights = _bisect(budget_bisect, near, k).masked_fill(hidden, 0.0)
        return weights.reshape(scores.shape)

    def _penalty(self, weights: Tensor) -> Tensor:
        return weights.square().sum(-1) / 2


@dataclass(frozen=True)
class Gates(Separation):
    """Each memory opens on its own score, as in an MLP. They do not compete."""

    activation: Callable[[Tensor], Tensor] = torch.relu

    def __call__(self, scores: Tensor) -> Tensor:
        hidden = scores == -torch.inf
        return self.activation(self.beta * scores.masked_fill(hidden, 0.0)).masked_fill(hidden, 0.0)

    def _penalty(self, weights: Tensor) -> Tensor:
        if self.activation is not torch.relu:
            raise InputError("of the gates, only torch.relu has an energy")
        return weights.square().sum(-1) / 2


def separation_named(
    name: str | Callable[[Tensor], Tensor], alpha: float, beta: float, k: int
) -> Separation:
    """A function is taken as the activation of gates."""
    if callable(name):
        return Gates(alpha, beta, name)
    makers: dict[str, Callable[[], Separation]] = {
        "entmax": lambda: Separation(alpha, beta),
        "softmax": lambda: Separation(1, beta),
        "sparsemax": lambda: Separation(2, beta),
        "normmax": lambda: Normmax(alpha, beta),
        "subsets": lambda: Subsets(alpha, beta, k),
        "relu": lambda: Gates(alpha, beta),
    }
    if name not in makers:
        raise InputError(f"separation must be a function or one of {', '.join(makers)}: {name!r}")
    return makers[name]()


def _on_simplex(scores: Tensor, solve: Callable[[Tensor], Tensor]) -> Tensor:
    if scores.numel() == 0:
        return torch.zeros_like(scores)
    scores = _exact(scores)
    best = scores.detach().amax(-1, keepdim=True)
    hopeless = best == -torch.inf
    # With the best score at zero, the threshold keeps its precision at any beta.
    return solve((scores - best).masked_fill(hopeless, 0.0)).masked_fill(hopeless, 0.0)


def _bisect(solver: Callable[..., Tensor], scores: Tensor, setting: float) -> Tensor:
    halvings = 2 - int(math.log2(torch.finfo(scores.dtype).eps))
    # Given a number, a solver would copy that to the device and wait.
    return solver(scores, scores.new_full((), setting), n_iter=halvings)


def _exact(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def _check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 1 <= alpha < math.inf:
        raise InputError(f"alpha must be a number of 1 or more, not {alpha!r}")
