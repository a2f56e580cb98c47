"""Causal attention for a CPU, where torch's fused bfloat16 form takes three times as long."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

SHORTEST = 64  # tokens; torch is as fast below this
_ROWS = 64  # queries at a time, so that their scores stay in the cache


class BlockedAttention(TorchFunctionMode):
    """Within this context, and in this thread only, plain causal attention runs in blocks."""

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if (
            func is scaled_dot_product_attention
            and len(args) == 3
            and options.get("is_causal")
            and options.get("attn_mask") is None
            and args[0].shape[2] == args[1].shape[2]
        ):
            return causal_attention(args[0], args[1], args[2], options.get("scale"))
        return func(*args, **options)


def causal_attention(query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
    """All are [batch, heads, tokens, dim]. Several query heads may share a head of the others."""
    batch, heads, tokens, dim = query.shape
    keys, values, scale = keys.flatten(0, 1), values.flatten(0, 1), scale or dim**-0.5
    future = query.new_full((_ROWS, _ROWS), -torch.inf).triu(1)
    output = query.new_empty(batch, tokens, heads, values.shape[2])
    for start in range(0, tokens, _ROWS):
        end = min(tokens, start + _ROWS)
        rows, block = end - start, (query[:, :, start:end] * scale).reshape(len(keys), -1, dim)
        scores = (block @ keys[:, :end].mT).view(batch, heads, rows, end)
        scores[..., start:] += future[:rows, :rows]
        read = scores.softmax(-1).view(len(keys), -1, end) @ values[:, :end]
        output[:, start:end] = read.view(batch, heads, rows, -1).transpose(1, 2)
    return output.transpose(1, 2)
