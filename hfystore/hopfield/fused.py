"""The parts of a step as Triton kernels. `step.Memories` is their reference."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hfystore.hopfield.ragged import Ragged
from hfystore.hopfield.separation import Separation
from hfystore.hopfield.step import Memories, Score

_QUERIES, _TOKENS, _DIMS = map(tl.constexpr, (16, 64, 64))  # a tile
_DIMS_A_PROGRAM = tl.constexpr(256)
_HALVINGS = tl.constexpr(25)  # as many as float32 can tell apart


class FusedMemories(Memories):
    def __init__(self, keys: Tensor, layout: Ragged) -> None:
        super().__init__(keys.contiguous(), layout)
        # A product of 16-bit keys loses nothing in TF32; one of 32-bit keys needs three passes.
        self._precision = "tf32" if keys.element_size() == 2 else "tf32x3"
        self._shared = self.keys, layout.starts, layout.lengths.contiguous(), keys.shape[1]

    def match(self, query: Tensor, score: Score | None) -> tuple[Tensor, Tensor]:
        count, layout = len(query), self.layout
        similarity = query.new_empty(layout.tokens, count, dtype=torch.float32)
        best = similarity.new_full((len(layout), count), -torch.inf)
        grid = len(layout), _tiles(count, _QUERIES), _tiles(layout.longest, _TOKENS)
        with torch.cuda.device_of(self.keys):
            _match[grid](
                *self._shared, query.contiguous(), count, similarity, best, self._precision
            )
        return similarity, score(similarity, layout) if score else best.mean(-1)

    def weigh(self, scores: Tensor, over_memories: Separation) -> Tensor:
        weights = torch.empty_like(scores)
        with torch.cuda.device_of(self.keys):
            _weigh[(1,)](scores.contiguous(), len(scores), weights, *_settings(over_memories))
        return weights

    def read_out(
        self, similarity: Tensor, weights: Tensor, over_tokens: Separation
    ) -> tuple[Tensor, Tensor]:
        count, dim = similarity.shape[1], self.keys.shape[1]
        attention, state = torch.zeros_like(similarity), similarity.new_zeros(count, dim)
        grid = len(self.layout), _tiles(count, _QUERIES), _tiles(dim, _DIMS_A_PROGRAM)
        tensors = similarity, count, weights, attention, state
        with torch.cuda.device_of(self.keys):
            _read_out[grid](*self._shared, *tensors, *_settings(over_tokens), self._precision)
        return attention, state


def _tiles(size: int, tile: tl.constexpr) -> int:
    return triton.cdiv(size, tile.value)


def _settings(separation: Separation) -> tuple[float, float, bool]:
    """The scale of the scores, the power of what passes the threshold, and if it is softmax."""
    alpha, beta = float(separation.alpha), float(separation.beta)
    return (beta, 1.0, True) if alpha == 1 else (beta * (alpha - 1), 1 / (alpha - 1), False)


@triton.jit
def _match(keys, starts, lengths, dim, query, count, similarity, best, PRECISION: tl.constexpr):
    """One tile of one memory against one tile of the query; both are normalised on the way."""
    memory, first = tl.program_id(0), tl.program_id(2) * _TOKENS
    length = tl.load(lengths + memory)
    if first < length:
        places = first + tl.arange(0, _TOKENS)
        tokens, real = (tl.load(starts + memory) + places)[:, None], (places < length)[:, None]
        asked = tl.program_id(1) * _QUERIES + tl.arange(0, _QUERIES)
        dots = tl.zeros((_TOKENS, _QUERIES), tl.float32)
        key_squares = tl.zeros((_TOKENS, _DIMS), tl.float32)
        query_squares = tl.zeros((_DIMS, _QUERIES), tl.float32)
        for at in range(0, dim, _DIMS):
            dims = at + tl.arange(0, _DIMS)
            inside = real & (dims < dim)[None, :]
            left = tl.load(keys + tokens * dim + dims[None, :], inside, 0.0).to(tl.float32)
            wanted = (dims < dim)[:, None] & (asked < count)[None, :]
            right = tl.load(query + asked[None, :] * dim + dims[:, None], wanted, 0.0).to(
                tl.float32
            )
            dots = tl.dot(left, right, dots, input_precision=PRECISION)
            key_squares += left * left
            query_squares += right * right
        dots /= tl.maximum(tl.sqrt(tl.sum(key_squares, 1)), 1e-12)[:, None]
        dots /= tl.maximum(tl.sqrt(tl.sum(query_squares, 0)), 1e-12)[None, :]
        tl.store(
            similarity + tokens * count + asked[None, :], dots, real & (asked < count)[None, :]
        )
        top = tl.max(tl.where(real, dots, -float("inf")), 0)
        tl.atomic_max(best + memory * count + asked, top, asked < count)


@triton.jit
def _columns(scores, first, length, columns, count, ROWS: tl.constexpr):
    """A tile of `scores` [length, count], its offsets and which of them are real."""
    rows = first + tl.arange(0, ROWS)
    offsets = rows[:, None] * count + columns[None, :]
    real = (rows < length)[:, None] & (columns < count)[None, :]
    return tl.load(scores + offsets, real, -1e30), offsets, real


@triton.jit
def _mass(tile, top, threshold, scale, power, SOFTMAX: tl.constexpr):
    """Weights before they are made to add up to 1."""
    shifted = (tile - top[None, :]) * scale
    if SOFTMAX:
        mass = tl.exp(shifted)
    else:
        above = shifted - threshold[None, :]
        mass = tl.where(above > 0, tl.exp2(power * tl.log2(tl.maximum(above, 1e-30))), 0.0)
    return mass


@triton.jit
def _solve(scores, length, columns, count, scale, power, SOFTMAX: tl.constexpr, ROWS: tl.constexpr):
    """Each column's best score, its entmax threshold by bisection, and its mass above that."""
    top = tl.full(columns.shape, -1e30, tl.float32)
    for first in range(0, length, ROWS):
        top = tl.maximum(top, tl.max(_columns(scores, first, length, columns, count, ROWS)[0], 0))
    threshold = tl.full(columns.shape, -1.0, tl.float32)  # here the best alone has a mass of 1
    total, step = tl.full(columns.shape, 1.0, tl.float32), 0.0
    for halving in range(1 if SOFTMAX else _HALVINGS + 1):
        mass = tl.zeros(columns.shape, tl.float32)
        for first in range(0, length, ROWS):
            tile = _columns(scores, first, length, columns, count, ROWS)[0]
            mass += tl.sum(_mass(tile, top, threshold + step, scale, power, SOFTMAX), 0)
        keep = (mass >= 1) | (halving == 0)
        threshold, total = tl.where(keep, threshold + step, threshold), tl.where(keep, mass, total)
        step = tl.where(halving == 0, 0.5, step / 2)
    return top, threshold, tl.maximum(total, 1.0)


@triton.jit
def _weigh(scores, length, weights, scale, power, SOFTMAX: tl.constexpr):
    column = tl.arange(0, 1)
    top, threshold, total = _solve(scores, length, column, 1, scale, power, SOFTMAX, 512)
    for first in range(0, length, 512):
        tile, offsets, real = _columns(scores, first, length, column, 1, 512)
        mass = _mass(tile, top, threshold, scale, power, SOFTMAX)
        tl.store(weights + offsets, mass / total[None, :], real)


@triton.jit
def _read_out(
    keys, starts, lengths, dim, similarity, count, weights, attention, state,
    scale, power, SOFTMAX: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Align one memory with a tile of the query, and add its part of some dimensions of the sum."""
    memory = tl.program_id(0)
    weight = tl.load(weights + memory)
    if weight > 0:  # a memory beyond the entmax bound costs this one load
        start, length = tl.load(starts + memory), tl.load(lengths + memory)
        own, asked = (
            similarity + start * count,
            tl.program_id(1) * _QUERIES + tl.arange(0, _QUERIES),
        )
        top, threshold, total = _solve(own, length, asked, count, scale, power, SOFTMAX, 128)
        dims = tl.program_id(2) * _DIMS_A_PROGRAM + tl.arange(0, _DIMS_A_PROGRAM)
        read = tl.zeros((_QUERIES, _DIMS_A_PROGRAM), tl.float32)
        for first in range(0, length, 16):
            tile, offsets, real = _columns(own, first, length, asked, count, 16)
            mass = _mass(tile, top, threshold, scale, power, SOFTMAX)
            aligned = tl.where(real, mass * (weight / total)[None, :], 0.0)
            if tl.program_id(2) == 0:
                tl.store(attention + start * count + offsets, aligned, real)
            places = (first + tl.arange(0, 16))[:, None]
            inside = (places < length) & (dims < dim)[None, :]
            values = tl.load(keys + (start + places) * dim + dims[None, :], inside, 0.0)
            read = tl.dot(tl.trans(aligned), values.to(tl.float32), read, input_precision=PRECISION)
        wanted = (asked < count)[:, None] & (dims < dim)[None, :]
        tl.atomic_add(state + asked[:, None] * dim + dims[None, :], read, wanted)
