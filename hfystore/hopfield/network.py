"""An associative memory: similarity, separation, read-out."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hfystore.errors import InputError, check_count, first_line
from hfystore.hopfield.adaptive import Adaptive, Footprint, Likelihood
from hfystore.hopfield.ragged import Ragged
from hfystore.hopfield.separation import Separation, separation_named
from hfystore.hopfield.similarity import closeness, cosine, cosines, dot, maxsim
from hfystore.hopfield.step import iterate
from hfystore.settings import Pair, as_pair

Similarity = Callable[[Tensor, Tensor], Tensor]
Work = Callable[[Tensor, Tensor | None], Tensor]  # of queries and their mask

_FIXED = {"dot": dot, "cosine": cosine, "distance": closeness, "maxsim": cosines}
_LEARNED = {"adaptive": Likelihood, "likelihood": Likelihood, "footprint": Footprint}
_SCORES_AT_ONCE = 1 << 22


class Hopfield(nn.Module):
    """Patterns [..., patterns, dim], recalled by queries [..., queries, dim] or by one [dim].

    An update scores the patterns, separates the scores into weights, and reads out their sum. Each
    read-out is the next update's query, and the last reads `values` if there are any. Patterns and
    values that are `nn.Parameter`s are trained with the module.

    Under "maxsim" a pattern is a matrix of any number of tokens, a query is [tokens, dim], and an
    update is the store's two-level step. A pair for alpha or beta is then (patterns, tokens).

    >>> memory = Hopfield(torch.eye(3), alpha=2, beta=4)
    >>> memory.retrieve(torch.tensor([0.9, 0.3, 0.0])).tolist()
    [1.0, 0.0, 0.0]
    """

    keys: Tensor
    values: Tensor | None

    def __init__(
        self,
        patterns: Any,
        similarity: str | Similarity = "dot",
        alpha: Pair = 1.0,
        beta: Pair = 1.0,
        *,
        values: Any = None,
        separation: str | Callable[[Tensor], Tensor] = "entmax",
        k: int = 1,
    ) -> None:
        super().__init__()
        alphas, betas = as_pair("alpha", alpha), as_pair("beta", beta)
        self.separation = separation_named(separation, alphas[0], betas[0], k)
        self._over_tokens = Separation(alphas[1], betas[1])
        self._lengths: list[int] | None = None
        if similarity == "maxsim":
            patterns, self._lengths = _end_to_end("patterns", patterns)
            values = None if values is None else _end_to_end("values", values)[0]
        keys = _numbers("patterns", patterns)
        if keys.ndim < 2 or 0 in keys.shape[-2:]:
            raise InputError(f"patterns must be one or more rows of numbers, not {[*keys.shape]}")
        if isinstance(values, nn.Parameter) and values.dtype != keys.dtype:
            raise InputError(f"values that are trained must be {keys.dtype}, as the patterns are")
        values = None if values is None else _numbers("values", values, keys)
        if values is not None and (values.ndim < 2 or values.shape[-2] != keys.shape[-2]):
            raise InputError(f"values must be {keys.shape[-2]} rows, not {[*values.shape]}")
        for name, tensor in {"keys": keys, "values": values}.items():
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(name, tensor)
            else:
                self.register_buffer(name, tensor)
        self.similarity = similarity if callable(similarity) else _similarity(similarity, keys)

    def scores(self, queries: Any, mask: Tensor | None = None) -> Tensor:
        """[..., queries, patterns]. Where the boolean `mask` is False, a pattern is hidden."""
        return self._each(self._scores, queries, mask)

    def weights(self, queries: Any, mask: Tensor | None = None) -> Tensor:
        """[..., queries, patterns]."""
        return self._each(lambda *given: self.separation(self._scores(*given)), queries, mask)

    def read(self, weights: Tensor) -> Tensor:
        """[..., queries, patterns] -> the weighted sum of the values."""
        if self._lengths is not None:
            raise InputError("under maxsim the read-out also weighs tokens: use retrieve")
        return weights.to(self.keys.dtype) @ self._stored

    def retrieve(self, queries: Any, steps: int = 1, mask: Tensor | None = None) -> Tensor:
        """The read-out after `steps` updates."""
        check_count("steps", steps, 1)
        update = self._update if self._lengths is None else self._update_tokens
        return self._each(partial(update, steps=steps), queries, mask)

    forward = retrieve

    def energy(self, queries: Any, mask: Tensor | None = None) -> Tensor:
        """[..., queries]: minus the smooth maximum of the scores, plus `|q|^2 / 2` under "dot".

        `docs/hopfield.md` says for which similarities no update raises it.
        """

        def energy(own: Tensor, mask: Tensor | None) -> Tensor:
            well = -self.separation.smooth_max(self._scores(own, mask))
            return (well + own.square().sum(-1) / 2 if self.similarity is dot else well)[..., None]

        return self._each(energy, queries, mask)[..., 0]

    def fit(self, queries: Any, sources: Any, steps: int = 400, seed: int = 0) -> Self:
        """Learn the similarity from queries [pairs, dim] and the rows that they came from."""
        if not isinstance(self.similarity, Adaptive):
            raise InputError(f"only these similarities can be fitted: {', '.join(_LEARNED)}")
        queries, rows = self._queries(queries).detach(), _tensor("sources", sources)
        if not (self.keys.ndim == queries.ndim == 2 and 0 < len(queries) == rows.numel()):
            raise InputError("fit needs one matrix of patterns, and a source for each query")
        if rows.is_floating_point() or not 0 <= rows.min() <= rows.max() < len(self.keys):
            raise InputError(f"sources must be row numbers from 0 to {len(self.keys) - 1}")
        if not (queries.isfinite().all() and self.keys.isfinite().all()):
            raise InputError("patterns and queries must not hold NaN or infinity")
        rows = rows.flatten().to(self.keys.device, torch.int64)
        exact = next(self.similarity.requires_grad_().parameters())
        keys = self.keys.detach().to(exact)
        self.similarity.fit(queries.to(exact), keys, rows, check_count("steps", steps, 1), seed)
        return self

    @property
    def _stored(self) -> Tensor:
        return self.keys if self.values is None else self.values

    @property
    def _layout(self) -> Ragged:
        return Ragged.of(self._lengths or (), self.keys.device)

    def _scores(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        scores = self.similarity(queries, self.keys)
        return _masked(scores if self._lengths is None else maxsim(scores, self._layout), mask)

    def _update(self, queries: Tensor, mask: Tensor | None, steps: int) -> Tensor:
        for _ in range(steps - 1):
            queries = self.separation(self._scores(queries, mask)).to(queries.dtype) @ self.keys
            if isinstance(self.similarity, Adaptive):
                queries = self.similarity.cue(queries)
        return self.read(self.separation(self._scores(queries, mask)))

    def _update_tokens(self, query: Tensor, mask: Tensor | None, steps: int) -> Tensor:
        given = query, self.keys, self._layout, self.separation, self._over_tokens, steps
        return iterate(*given, score=lambda *own: _masked(maxsim(*own), mask)).read(self._stored)

    def _each(self, work: Work, given: Any, mask: Tensor | None) -> Tensor:
        queries = self._queries(given)
        self._check_shapes(queries, mask)
        if self._lengths is not None:
            return self._one_by_one(work, torch.atleast_2d(queries), mask)
        if queries.ndim == 1:
            return self._in_parts(work, queries[None], mask)[..., 0, :]
        return self._in_parts(work, queries, mask)

    def _one_by_one(self, work: Work, queries: Tensor, mask: Tensor | None) -> Tensor:
        """`work` on each matrix of tokens."""
        if queries.ndim == 2:
            return work(queries, mask)
        if not len(queries):
            return self._one_by_one(work, queries.new_ones(1, *queries.shape[1:]), None)[:0]
        masks = (
            repeat(None) if mask is None else mask.expand(*queries.shape[:-2], len(self._layout))
        )
        return torch.stack(list(map(partial(self._one_by_one, work), queries, masks)))

    def _in_parts(self, work: Work, queries: Tensor, mask: Tensor | None) -> Tensor:
        """`work` on a few vectors at a time."""
        batch = torch.broadcast_shapes(queries.shape[:-2], self.keys.shape[:-2]).numel()
        size = max(1, _SCORES_AT_ONCE // (batch * self.keys.shape[-2] or 1))
        if queries.shape[-2] <= size:
            return work(queries, mask)
        masks: Iterable[Tensor | None] = repeat(mask)
        if mask is not None and mask.shape[-2:-1] > (1,):
            masks = mask.split(size, -2)
        # With gradients, a part's weights are computed again in the backward pass, not kept.
        if any(one.requires_grad for one in (queries, *self.parameters(), *self.buffers())):
            work = partial(checkpoint, work, use_reentrant=False)
        return torch.cat(list(map(work, queries.split(size, -2), masks)), -2)

    def _check_shapes(self, queries: Tensor, mask: Tensor | None) -> None:
        if mask is not None and getattr(mask, "dtype", None) != torch.bool:
            raise InputError("mask must be a tensor of booleans")
        stored = (*self.keys.shape[:-2], 1, self.keys.shape[-2])
        shapes = [(*queries.shape[:-1], 1), stored]
        if self._lengths is not None:
            shapes = [(*queries.shape[:-2], len(self._lengths))]
        try:
            torch.broadcast_shapes(*shapes, () if mask is None else mask.shape)
        except RuntimeError as error:
            raise InputError(f"queries, patterns and mask do not fit together: {error}") from error

    def _queries(self, given: Any) -> Tensor:
        queries, dim = _numbers("queries", given, self.keys), self.keys.shape[-1]
        if queries.shape[-1:] != (dim,):
            raise InputError(f"queries must have {dim} numbers each, not {[*queries.shape]}")
        return queries


def _similarity(name: str, keys: Tensor) -> Similarity:
    if name in _LEARNED:
        learned = _LEARNED[name](keys.shape[-1])
        learned.to(keys.device, torch.promote_types(keys.dtype, torch.float32)).reset(keys)
        return learned
    if name not in _FIXED:
        known = ", ".join([*_FIXED, *_LEARNED])
        raise InputError(f"similarity must be a function or one of {known}: {name!r}")
    return _FIXED[name]


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else scores.where(mask, -torch.inf)


def _end_to_end(what: str, matrices: Sequence[Any]) -> tuple[Tensor, list[int]]:
    if any(isinstance(one, nn.Parameter) for one in (matrices, *matrices)):
        raise InputError(
            f"maxsim copies its {what}: to train them, pass `1 * them` in each forward"
        )
    parts = [torch.atleast_2d(_numbers(what, matrix)) for matrix in matrices]
    if len({part.shape[1:] for part in parts}) != 1 or parts[0].ndim != 2:
        raise InputError(f"{what} must be one or more matrices of one width")
    return torch.cat(parts), list(map(len, parts))


def _numbers(what: str, given: Any, like: Tensor | None = None) -> Tensor:
    tensor = _tensor(what, given)
    if like is not None:
        return tensor.to(like)
    return tensor if tensor.is_floating_point() else tensor.float()


def _tensor(what: str, given: Any) -> Tensor:
    try:
        if isinstance(given, list | tuple) and given and hasattr(given[0], "shape"):
            return torch.stack([_tensor(what, row) for row in given])
        is_numpy = hasattr(given, "strides")  # its arrays may run backwards, and torch's may not
        return torch.as_tensor(given.copy() if is_numpy else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be an array of numbers: {first_line(error)}") from error
