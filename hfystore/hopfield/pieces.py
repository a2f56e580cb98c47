"""Working through a long axis in bounded memory, with or without gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Work = Callable[..., Tensor]


def in_pieces(
    work: Work, inputs: Sequence[Tensor], module: nn.Module, length: int, size: int
) -> Tensor:
    """`work(piece, *inputs)` on each run of `size` places, joined along the last axis.

    Gradients go to the inputs, and to the parameters of the module that `work` uses.
    """
    if length <= (size := max(1, size)):
        return work(slice(0, length), *inputs)
    pieces = [slice(at, min(at + size, length)) for at in range(0, length, size)]
    return _Pieces.apply((work, pieces, len(inputs)), *inputs, *module.parameters())


class _Pieces(torch.autograd.Function):
    """Keeps nothing of a piece, and computes it again for its gradient.

    torch's checkpoint keeps a small graph for each, which splinters the heap until it is as large
    as all pieces together.
    """

    @staticmethod
    def forward(context: Any, plan: Any, *tensors: Tensor) -> Tensor:
        work, pieces, count = plan
        context.given, whole = (plan, tensors), None
        for piece in pieces:
            part = work(piece, *tensors[:count])
            whole = part.new_empty(*part.shape[:-1], pieces[-1].stop) if whole is None else whole
            whole[..., piece] = part
        assert whole is not None
        return whole

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (work, pieces, count), tensors = context.given
        # Detached, because one input may derive from another, or from a parameter.
        inputs = [one.detach().requires_grad_(one.requires_grad) for one in tensors[:count]]
        reads = [*inputs, *tensors[count:]]
        totals = {one: torch.zeros_like(one) for one in reads if one.requires_grad}
        for piece in pieces:
            own = gradient[..., piece]
            with torch.enable_grad():
                found = work(piece, *inputs)
            parts = torch.autograd.grad(found, list(totals), own, materialize_grads=True)
            for total, part in zip(totals.values(), parts, strict=True):
                total += part
        return None, *map(totals.get, reads)
