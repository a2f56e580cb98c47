"""Decoding from prompts that hold injected states."""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    LogitsProcessorList,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from hfystore.model.prompt import Prompt, length
from hfystore.model.sampling import Sampling
from hfystore.model.split import Lower, Upper


class Decoding:
    """A batch of prompts on their way through both halves, padded on the left."""

    def __init__(self, lower: Lower, upper: Upper) -> None:
        self._lower, self._upper = lower, upper
        self._lower_cache, self._upper_cache = lower.new_cache(), upper.new_cache()

    def start(self, prompts: Sequence[Prompt], last: int = 1) -> Tensor:
        """Read the prompts; returns logits of their `last` positions, [batch, last, vocabulary].

        Gradients reach injected states, if the upper half was loaded for training.
        """
        device = self._lower.module.device
        ids, seen = zip(*(_visible(prompt, device) for prompt in prompts), strict=True)
        self._lower_mask = _stack([torch.ones_like(row) for row in ids])
        below = self._lower(_stack(ids), _stack(seen), self._lower_mask, self._lower_cache)

        rows = [
            _inject(prompt, own[-len(positions) :], positions)
            for prompt, own, positions in zip(prompts, below, seen, strict=True)
        ]
        everywhere = [torch.arange(len(row), device=device) for row in rows]
        self._upper_mask = _stack([torch.ones_like(row) for row in everywhere])
        positions = _stack(everywhere)
        self._position = positions[:, -1:]
        return self._upper(_stack(rows), positions, self._upper_mask, self._upper_cache, last)

    @torch.inference_mode()
    def advance(self, tokens: Tensor) -> Tensor:
        """Append one token to each row: [batch] -> logits [batch, 1, vocabulary]."""
        self._position = self._position + 1
        self._lower_mask = pad(self._lower_mask, (0, 1), value=1)
        self._upper_mask = pad(self._upper_mask, (0, 1), value=1)
        states = self._lower(tokens[:, None], self._position, self._lower_mask, self._lower_cache)
        return self._upper(states, self._position, self._upper_mask, self._upper_cache)


def generate(
    lower: Lower,
    upper: Upper,
    prompts: Sequence[Prompt],
    max_new_tokens: int,
    end_ids: Collection[int] = (),
    sampling: Sampling | None = None,
) -> Iterator[list[int | None]]:
    """Yield each step's token for every prompt; None for one that has ended."""
    choose = _Chooser(sampling or Sampling(), lower.module.device)
    decoding = Decoding(lower, upper)
    with torch.inference_mode():
        logits = decoding.start(prompts)
    ended = [False] * len(prompts)
    for step in range(1, max_new_tokens + 1):
        tokens = choose(logits[:, -1])
        chosen = tokens.tolist()
        ended = [done or token in end_ids for done, token in zip(ended, chosen, strict=True)]
        if all(ended):
            return
        yield [None if done else token for done, token in zip(ended, chosen, strict=True)]
        if step < max_new_tokens:
            logits = decoding.advance(tokens)


class _Chooser:
    """Logits [batch, vocabulary] to tokens [batch]."""

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
        self._chosen: list[Tensor] = []
        self._greedy = sampling.temperature == 0
        self._penalty = RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty))
        self._each, self._once = sampling.frequency_penalty, sampling.presence_penalty
        self._warpers = LogitsProcessorList()
        if not self._greedy:
            self._warpers.append(TemperatureLogitsWarper(max(float(sampling.temperature), 1e-4)))
            if sampling.top_k:
                self._warpers.append(TopKLogitsWarper(int(sampling.top_k)))
            if sampling.top_p < 1:
                self._warpers.append(TopPLogitsWarper(sampling.top_p))
        self._random = torch.Generator(device)
        if sampling.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(int(sampling.seed))

    @torch.inference_mode()
    def __call__(self, logits: Tensor) -> Tensor:
        # The penalty covers the answer alone: copying from the prompt is what we want.
        if self._chosen and self._penalty.penalty != 1:
            logits = self._penalty(torch.stack(self._chosen, 1), logits)
        if self._chosen and (self._each or self._once):
            chosen = torch.stack(self._chosen, 1)
            counts = torch.zeros_like(logits).scatter_add_(1, chosen, logits.new_ones(chosen.shape))
            logits = logits - self._each * counts - self._once * (counts > 0)
        if self._greedy:
            tokens = logits.argmax(-1)
        else:
            odds = self._warpers(None, logits).softmax(-1)
            tokens = torch.multinomial(odds, 1, generator=self._random)[:, 0]
        self._chosen.append(tokens)
        return tokens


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
