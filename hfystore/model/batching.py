"""Grouping sequences for one pass each."""

from collections.abc import Iterator, Sequence

import torch

# A CPU is fastest while a batch's activations fit its cache; a GPU wants to be filled.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}


def similar_lengths(lengths: Sequence[int], device: torch.device) -> Iterator[list[int]]:
    """Places in `lengths`, in batches that waste little on padding. The longest comes first."""
    budget = _BATCH_TOKENS.get(device.type, _BATCH_TOKENS["cpu"])
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    while waiting:
        width, batch = lengths[waiting[-1]], [waiting.pop()]
        while waiting and (len(batch) + 1) * width <= budget:
            is_much_shorter = lengths[waiting[-1]] < 0.85 * width
            if is_much_shorter and len(batch) * width >= budget // 12:
                break  # padding would cost more than another call
            batch.append(waiting.pop())
        yield batch
