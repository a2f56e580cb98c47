"""Codecs: one token's vector as a fixed number of bytes. `docs/format.md` gives the layouts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

_GROUP = 64


@dataclass(frozen=True)
class Codec:
    dim: int
    name: ClassVar[str]

    @cached_property
    def width(self) -> int:
        """Bytes a token."""
        return self.encode(torch.ones(1, self.dim)).shape[1]

    def describe(self) -> dict[str, Any]:
        return {"codec": self.name, "dim": self.dim, "bytes": self.width}

    def encode(self, vectors: Tensor) -> np.ndarray:
        """[tokens, dim] -> [tokens, width] of uint8."""
        parts = [_bytes(part).cpu().numpy() for part in self._encode(vectors.float())]
        return np.concatenate(parts, 1)

    def decode(self, codes: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
        """[tokens, width] of uint8 -> [tokens, dim] of float32. A tensor stays on its device."""
        sent = codes if isinstance(codes, Tensor) else torch.tensor(codes, device=device)
        return self._decode(sent)[:, : self.dim]

    def units(self, codes: np.ndarray, device: torch.device) -> Tensor:
        """As `decode`, at unit length."""
        vectors = self.decode(codes, device)
        return normalize(vectors, dim=1, out=vectors)

    def is_finite(self, codes: np.ndarray) -> bool:
        """Only a code's last part holds floating-point numbers. They scale levels up to 128."""
        floats = torch.tensor(codes[:, self.width - self._floats.nbytes :])
        return bool((128 * _numbers(floats, self._floats.dtype)).isfinite().all())

    @cached_property
    def _floats(self) -> Tensor:
        parts = self._encode(torch.ones(1, self.dim))
        return torch.cat([part for part in parts if part.is_floating_point()], 1)

    def _encode(self, vectors: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _decode(self, codes: Tensor) -> Tensor:
        raise NotImplementedError


class Float32(Codec):
    name = "float32"

    def _encode(self, vectors: Tensor) -> list[Tensor]:
        return [vectors]

    def _decode(self, codes: Tensor) -> Tensor:
        return _numbers(codes, torch.float32)


class Integers(Codec):
    """Unsigned levels around `zero`, then the factor that gives them unit length."""

    zero: ClassVar[float]
    bits: ClassVar[int]

    @property
    def padded(self) -> int:
        return self.dim + -self.dim % 8

    def _unit_factor(self, levels: Tensor) -> Tensor:
        length = (levels[:, : self.dim] - self.zero).norm(dim=1, keepdim=True)
        return torch.where(length > 0, 1 / length, 0.0)


class Int8(Integers):
    """For vectors of any shape. Also keeps their length."""

    name, zero, bits = "int8", 128.0, 8

    def _encode(self, vectors: Tensor) -> list[Tensor]:
        peak = vectors.abs().amax(1, keepdim=True)
        scaled = vectors / peak.masked_fill(peak == 0, 1.0)
        length = scaled.norm(dim=1, keepdim=True) * peak
        levels = pad(scaled.mul_(127).round_(), (0, self.padded - self.dim)).add_(self.zero)
        return [levels.to(torch.uint8), self._unit_factor(levels), length]

    def _decode(self, codes: Tensor) -> Tensor:
        factors = _numbers(codes[:, self.padded :], torch.float32)
        return codes[:, : self.padded].float().sub_(self.zero).mul_(factors.prod(1, keepdim=True))


class Int4(Integers):
    """For whitened vectors, whose entries are about normal. Keeps only their direction."""

    name, zero, bits = "int4", 7.5, 4
    _STEP = 0.335  # deviations; the best uniform step for 16 levels of a normal variable

    def _encode(self, vectors: Tensor) -> list[Tensor]:
        steps = pad(normalize(vectors, dim=1), (0, self.padded - self.dim)) * self.dim**0.5
        levels = (steps / self._STEP + self.zero).round().clamp(0, 15)
        return [_pack(levels), self._unit_factor(levels)]

    def _decode(self, codes: Tensor) -> Tensor:
        levels = _unpack(codes[:, :-4]).float()
        return levels.sub_(self.zero).mul_(_numbers(codes[:, -4:], torch.float32))


class Int4Groups(Codec):
    """For standardised states: 4 bits an entry, and a bfloat16 step for each 64 of them."""

    name = "int4-groups"

    def _encode(self, vectors: Tensor) -> list[Tensor]:
        groups = pad(vectors, (0, -self.dim % _GROUP)).unflatten(1, (-1, _GROUP))
        # The step takes the sign of the group's largest entry, which then sits on level 0.
        low, high = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
        step = (torch.where(high > -low, high, low) / -8).bfloat16()
        levels = (groups / step.float().masked_fill(step == 0, 1.0)).round_().clamp_(-8, 7).add_(8)
        return [_pack(levels.flatten(1)), step[..., 0]]

    def _decode(self, codes: Tensor) -> Tensor:
        groups = -(-self.dim // _GROUP)
        levels = _unpack(codes[:, : -2 * groups]).unflatten(1, (groups, _GROUP))
        step = _numbers(codes[:, -2 * groups :], torch.bfloat16).float()
        return ((levels - 8.0) * step[..., None]).flatten(1)


CODECS = {codec.name: codec for codec in (Float32, Int8, Int4, Int4Groups)}


def codec_of(column: dict[str, Any]) -> Codec:
    """The codec that a manifest records for a column."""
    return CODECS[column["codec"]](column["dim"])


def _bytes(part: Tensor) -> Tensor:
    return part.reshape(-1).view(torch.uint8).view(len(part), part.shape[1] * part.element_size())


def _numbers(codes: Tensor, dtype: torch.dtype) -> Tensor:
    packed = codes.flatten()
    if packed.storage_offset() % dtype.itemsize or not len(packed):
        packed = packed.clone(memory_format=torch.contiguous_format)
    return packed.view(dtype).view(len(codes), codes.shape[1] // dtype.itemsize)


def _pack(levels: Tensor) -> Tensor:
    """The first half of a row goes in the low four bits, the second half in the high ones."""
    low, high = levels.to(torch.uint8).chunk(2, 1)
    return low | high << 4


def _unpack(codes: Tensor) -> Tensor:
    return torch.cat([codes & 15, codes >> 4], 1)
