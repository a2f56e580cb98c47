"""Checks of the arrays and tensors that users hand in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hfystore.errors import InputError, first_line
from hfystore.store.codecs import Codec

_NUMBERS_AT_ONCE = 1 << 19  # enough to outweigh the calls, and few enough to stay in the cache


def as_matrix(what: str, matrix: Any, dim: int) -> np.ndarray:
    """Finite float32, [tokens, dim]."""
    vectors = _as_numbers(what, matrix)
    if vectors.ndim != 2 or vectors.shape[1] != dim or not len(vectors):
        raise InputError(f"{what} must be one or more tokens x {dim}, not {vectors.shape}")
    return vectors


def encode_matrices(
    ids: Sequence[str], matrices: Sequence[Any], codec: Codec
) -> Iterator[np.ndarray]:
    batch, tokens = [], 0
    for n, (id_, matrix) in enumerate(zip(ids, matrices, strict=True), 1):
        batch.append(as_matrix(f"matrix {id_!r}", matrix, codec.dim))
        tokens += len(batch[-1])
        if tokens * codec.dim >= _NUMBERS_AT_ONCE or n == len(ids):
            codes = codec.encode(torch.from_numpy(np.concatenate(batch)))
            yield from np.split(codes, np.cumsum(list(map(len, batch)))[:-1])
            batch, tokens = [], 0


def as_weights(weights: Any, rows: int) -> np.ndarray:
    """One weight a query row; all alike if none are given."""
    values = np.ones(rows, np.float32) if weights is None else _as_numbers("weights", weights)
    if values.shape != (rows,) or values.min() < 0 or not values.any():
        raise InputError(f"weights must be {rows} numbers, none below 0 and not all 0")
    return values


def _as_numbers(what: str, values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().to("cpu", torch.float32).numpy()
    try:
        numbers = np.require(values, np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers: {first_line(error)}") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"{what} must not hold NaN or infinity")
    return numbers
