"""Choosing the tokens of a batch of answers."""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor
from transformers import (
    LogitsProcessorList,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from hfystore.model.decoding import Decoding
from hfystore.model.prompt import Prompt
from hfystore.model.sampling import Sampling


class Generation(Iterator[list[int | None]]):
    """Reads the prompts at once. A step then gives a token for each, or None once it has ended."""

    def __init__(
        self,
        decoding: Decoding,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        end_ids: Collection[int] = (),
        sampling: Sampling | None = None,
        written: Sequence[int] = (),
    ) -> None:
        """`written` is an earlier part of the answer, for the penalties."""
        self._decoding, self._left, self._end_ids = decoding, max_new_tokens, end_ids
        with torch.inference_mode():
            self._logits = decoding.start(prompts)[:, -1]
        self.watched = decoding.watched
        device = self._logits.device
        self._choose = _Chooser(sampling or Sampling(), device)
        self._chosen = torch.tensor([written] * len(prompts), dtype=torch.long, device=device)
        self._rows = list(range(len(prompts)))  # the prompts that are still in the batch
        self._ended, self._is_started = [False] * len(prompts), False

    def end(self, prompt: int) -> None:
        """Give this prompt no more tokens."""
        self._ended[prompt] = True

    @torch.inference_mode()
    def __next__(self) -> list[int | None]:
        if not self._left or all(self._ended):
            raise StopIteration
        if self._is_started:
            self._drop_ended()
            self._logits = self._decoding.advance(self._chosen[:, -1])[:, -1]
        tokens = self._choose(self._chosen, self._logits)
        self._chosen = torch.cat([self._chosen, tokens[:, None]], 1)
        self._left, self._is_started = self._left - 1, True
        step: list[int | None] = [None] * len(self._ended)
        for prompt, token in zip(self._rows, tokens.tolist(), strict=True):
            self._ended[prompt] |= token in self._end_ids
            step[prompt] = None if self._ended[prompt] else token
        if all(self._ended):
            raise StopIteration
        return step

    def _drop_ended(self) -> None:
        """That copies the caches, so it waits until a quarter of the batch has ended."""
        live = [n for n, prompt in enumerate(self._rows) if not self._ended[prompt]]
        if len(live) <= 0.75 * len(self._rows):
            self._decoding.keep(torch.tensor(live, device=self._chosen.device))
            self._rows, self._chosen = [self._rows[n] for n in live], self._chosen[live]


class _Chooser:
    """Logits [batch, vocabulary] to tokens [batch]."""

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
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

    def __call__(self, chosen: Tensor, logits: Tensor) -> Tensor:
        """`chosen` [batch, steps] is the answer so far."""
        # The penalty covers the answer alone: copying from the prompt is what we want.
        if chosen.numel() and self._penalty.penalty != 1:
            logits = self._penalty(chosen, logits)
        if self._each or self._once:
            counts = torch.zeros_like(logits).scatter_add_(1, chosen, logits.new_ones(chosen.shape))
            logits = logits - self._each * counts - self._once * (counts > 0)
        if self._greedy:
            return logits.argmax(-1)
        odds = self._warpers(None, logits).softmax(-1)
        return torch.multinomial(odds, 1, generator=self._random)[:, 0]
