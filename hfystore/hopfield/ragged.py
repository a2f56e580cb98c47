"""Memories of different lengths, laid end to end without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ragged:
    """The layout of several memories along one token axis."""

    lengths: Tensor  # [memories], int64
    tokens: int  # their sum and their maximum, known without asking the device
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int], device: torch.device | str = "cpu") -> "Ragged":
        sent = torch.tensor(lengths, dtype=torch.int64, device=device)
        return cls(sent, sum(lengths), max(lengths, default=0))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owner(self) -> Tensor:
        """[tokens]: the memory that each token belongs to."""
        return torch.repeat_interleave(self.lengths, output_size=self.tokens)

    @cached_property
    def starts(self) -> Tensor:
        """[memories]: where each one's tokens begin."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def place(self) -> Tensor:
        """[tokens]: each token's position within its memory."""
        return torch.arange(self.tokens, device=self.lengths.device) - self.starts[self.owner]

    def max(self, values: Tensor) -> Tensor:
        """[tokens, n] -> [memories, n]; -inf for a memory without tokens."""
        best = values.new_full((len(self), values.shape[1]), -torch.inf)
        return best.scatter_reduce(0, self.owner[:, None].expand_as(values), values, "amax")

    def sum(self, values: Tensor) -> Tensor:
        """[tokens, n] -> [memories, n]."""
        return values.new_zeros(len(self), values.shape[1]).index_add(0, self.owner, values)

    def padded(self, memories: Tensor) -> tuple[Tensor, Tensor]:
        """Token positions of some memories, and which are real: both [len(memories), longest]."""
        lengths = self.lengths[memories]
        longest = int(lengths.max()) if lengths.is_cpu and len(lengths) else self.longest
        steps = torch.arange(longest, device=lengths.device)
        real = steps < lengths[:, None]
        return (self.starts[memories, None] + steps) * real, real
