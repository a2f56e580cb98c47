"""Prompts that hold injected states, on their way through both halves of the model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from hfystore.model.prompt import Prompt, length
from hfystore.model.split import Lower, Upper


class Decoding:
    """A batch, padded on the left. `watch` counts the layers below a state that is wanted."""

    def __init__(self, lower: Lower, upper: Upper, watch: int | None = None) -> None:
        self._lower, self._upper, self._watch = lower, upper, watch
        self._caches = lower.new_cache(), upper.new_cache()
        self.watched: Tensor | None = None  # [batch, hidden], at each prompt's last position

    def start(self, prompts: Sequence[Prompt], last: int = 1) -> Tensor:
        """Read the prompts; returns logits of their `last` positions, [batch, last, vocabulary].

        Gradients reach injected states, if the upper half was loaded for training.
        """
        device = self._lower.module.device
        can_join = all(type(one) is DynamicLayer for cache in self._caches for one in cache.layers)
        if len(prompts) > 1 and last == 1 and can_join and device.type == "cpu":
            return self._start_apart(prompts)
        ids, seen = zip(*(_visible(prompt, device) for prompt in prompts), strict=True)
        lower_mask = _stack([torch.ones_like(row) for row in ids])
        below = self._lower(_stack(ids), _stack(seen), lower_mask, self._caches[0])

        rows = [
            _inject(prompt, own[-len(positions) :], positions)
            for prompt, own, positions in zip(prompts, below, seen, strict=True)
        ]
        everywhere = [torch.arange(len(row), device=device) for row in rows]
        positions, upper_mask = _stack(everywhere), _stack(list(map(torch.ones_like, everywhere)))
        self._masks, self._position = [lower_mask, upper_mask], positions[:, -1:]
        with self._upper.watching([self._watch] if self._watch else []) as watched:
            logits = self._upper(_stack(rows), positions, upper_mask, self._caches[1], last)
        self.watched = watched[0] if watched else None
        return logits

    def _start_apart(self, prompts: Sequence[Prompt]) -> Tensor:
        """A CPU pays in full for padding, so prompts are read alone and their caches joined."""
        parts = [Decoding(self._lower, self._upper, self._watch) for _ in prompts]
        logits = [part.start([prompt]) for part, prompt in zip(parts, prompts, strict=True)]
        for half, cache in enumerate(self._caches):
            _join(cache, [part._caches[half] for part in parts])
        self._masks = [_stack([part._masks[half][0] for part in parts]) for half in (0, 1)]
        self._position = torch.cat([part._position for part in parts])
        watched = [part.watched for part in parts if part.watched is not None]
        self.watched = torch.cat(watched) if watched else None
        return torch.cat(logits)

    @torch.inference_mode()
    def advance(self, tokens: Tensor) -> Tensor:
        """Append one token to each row: [batch] -> logits [batch, 1, vocabulary]."""
        self._position = self._position + 1
        self._masks = [pad(mask, (0, 1), value=1) for mask in self._masks]
        states = self._lower(tokens[:, None], self._position, self._masks[0], self._caches[0])
        return self._upper(states, self._position, self._masks[1], self._caches[1])

    @torch.inference_mode()
    def keep(self, rows: Tensor) -> None:
        """Drop the other rows of the batch."""
        self._position, self._masks = self._position[rows], [mask[rows] for mask in self._masks]
        for cache in self._caches:
            cache.reorder_cache(rows)


def _visible(prompt: Prompt, device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids that the lower layers see, and their positions, which jump over each gap."""
    ids: list[int] = []
    positions: list[int] = []
    start = 0
    for part in prompt:
        ids += part.ids
        positions += range(start, start + len(part.ids))
        start += len(part)
    return torch.tensor(ids, device=device), torch.tensor(positions, device=device)


def _inject(prompt: Prompt, own: Tensor, positions: Tensor) -> Tensor:
    """The upper half's input, [positions, hidden]: the prompt's own states and the injected."""
    states = own.new_empty(length(prompt), own.shape[1])
    states[positions] = own
    start = 0
    for part in prompt:
        if part.states is not None:
            states[start : start + len(part)] = part.states
        start += len(part)
    return states


def _stack(rows: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True, padding_side="left")


def _join(empty: DynamicCache, caches: Sequence[DynamicCache]) -> None:
    """Fill a cache with others of one row each. Their layers hold [1, heads, positions, dim]."""
    longest = max(cache.get_seq_length() for cache in caches)
    for layer, *parts in zip(empty.layers, *(cache.layers for cache in caches), strict=True):
        keys, values = (
            torch.cat([pad(one, (0, 0, longest - one.shape[2], 0)) for one in tensors])
            for tensors in zip(*((part.keys, part.values) for part in parts), strict=True)
        )
        layer.update(keys, values)
