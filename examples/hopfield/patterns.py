"""Patterns to store, and ways to spoil them."""

import gzip
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


def signs(*shape: int) -> Tensor:
    return torch.randint(2, shape) * 2.0 - 1


def mnist(folder: Path) -> tuple[Tensor, Tensor]:
    """The test set's images [10000, 784] in [-1, 1], and their digits."""

    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)

    return read("images-idx3", 16).view(-1, 784) / 127.5 - 1, read("labels-idx1", 8).long()


@dataclass(frozen=True)
class Variants:
    """Queries: a pattern, plus a fixed bias and Gaussian noise, with some entries drawn afresh."""

    patterns: Tensor  # [patterns, dim]
    bias: Tensor  # [dim]
    noise: float
    masked: float

    @classmethod
    def of(cls, patterns: Tensor, bias: float, noise: float, masked: float) -> "Variants":
        return cls(patterns, bias * signs(patterns.shape[1]), noise, masked)

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Queries [count, dim], and the rows that they came from."""
        sources = torch.randint(len(self.patterns), (count,))
        clean = self.patterns[sources]
        blurred = clean + self.bias + self.noise * torch.randn_like(clean)
        return blurred.where(torch.rand_like(clean) >= self.masked, uniform(*clean.shape)), sources

    def likelihood(self, queries: Tensor, patterns: Tensor) -> Tensor:
        """The true log-likelihood, [queries, patterns]. No similarity can do better."""
        noise, rows = max(self.noise, 1e-3), []
        for query in queries:
            miss = ((query - self.bias - patterns) / noise).square_().clamp_(max=120)
            kept = miss.mul_(-0.5).exp_().mul_((1 - self.masked) / (noise * math.sqrt(2 * math.pi)))
            rows.append(kept.add_(self.masked / 2 * (query.abs() <= 1)).log_().sum(1))
        return torch.stack(rows)
