"""The one training loop."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


@torch.enable_grad()
def descend(
    parameters: Iterable[Any],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
) -> None:
    """Adam on a fresh `loss()` each step, with a short warm-up and a rate that falls to zero."""
    optimizer = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(20 * (step + 1) / steps, 1 - step / steps)
    )
    for _ in range(steps):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
