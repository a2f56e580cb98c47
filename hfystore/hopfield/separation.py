"""Separations: from scores to weights on the simplex."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from entmax import entmax_bisect
from torch import Tensor

from hfystore.errors import InputError


def entmax(scores: Tensor, alpha: float) -> Tensor:
    """Alpha-entmax over the last axis. Alpha 1 is softmax and alpha 2 is sparsemax.

    A score of -inf gets no weight, and a row without a finite score is all zeros.

    >>> entmax(torch.tensor([2.0, 0.0, -torch.inf]), alpha=2).tolist()
    [1.0, 0.0, 0.0]
    """
    _check_alpha(alpha)
    if scores.numel() == 0:
        return torch.zeros_like(scores)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    best = scores.detach().amax(-1, keepdim=True)
    hopeless = best == -torch.inf
    # With the best score at zero, the threshold keeps its precision at any beta.
    shifted = (scores - best).masked_fill(hopeless, 0.0)
    if alpha == 1:  # entmax_bisect gives uniform weights here
        weights = shifted.softmax(-1)
    else:
        halvings = 2 - int(math.log2(torch.finfo(scores.dtype).eps))
        # Given a number, it would copy that to the device and wait.
        weights = entmax_bisect(shifted, shifted.new_full((), alpha), n_iter=halvings)
    return weights.masked_fill(hopeless, 0.0)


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


def _check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 1 <= alpha < math.inf:
        raise InputError(f"alpha must be a number of 1 or more, not {alpha!r}")
