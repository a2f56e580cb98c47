"""Exact late interaction between a query and stored keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.hopfield import Ragged, cosines
from hfystore.hopfield.similarity import Profile, profile
from hfystore.store.codecs import Codec, Integers, to_int8
from hfystore.store.kernels import profile_codes
from hfystore.store.simd import LANES


@dataclass(frozen=True)
class Memory:
    """What a score needs of one passage."""

    keys: np.ndarray  # [tokens, bytes], contiguous
    lead: int
    terms: np.ndarray  # sorted
    counts: np.ndarray

    COLUMNS = ("keys", "lead", "terms", "counts")

    @cached_property
    def address(self) -> int:
        return self.keys.ctypes.data

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.terms.nbytes + self.counts.nbytes + 700  # Python's share


class Probe:
    """A query's keys and their weights, ready to meet keys of one codec on one device."""

    def __init__(
        self, keys: Tensor, weights: np.ndarray, codec: Codec, device: torch.device
    ) -> None:
        keys = keys.to("cpu", torch.float32)
        # Against integer keys the query is rounded to 8 bits, on every device alike.
        self.keys = to_int8(keys) if isinstance(codec, Integers) else keys  # [query tokens, dim]
        self.weights = (weights / weights.sum()).astype(np.float32)
        self._codec, self._device = codec, device

    @cached_property
    def units(self) -> Tensor:
        return normalize(self.keys, dim=1)

    def profile(self, memories: Sequence[Memory]) -> Profile:
        """The result is on the CPU."""
        lengths = [len(memory.keys) for memory in memories]
        leads = [memory.lead for memory in memories]
        if isinstance(codec := self._codec, Integers) and self._device.type == "cpu":
            addresses = [memory.address for memory in memories]
            places = np.array([addresses, lengths, leads], np.int64)
            found = profile_codes(*places, memories[0].keys.shape[1], codec.bits, *self._lanes)
            used = len(self.keys)
            return Profile(
                *map(torch.from_numpy, (found[0][:, :used], found[1][:, :used], found[2]))
            )
        device = self._device
        keys = codec.decode(np.concatenate([memory.keys for memory in memories]), device)
        result = profile(
            cosines(self.keys.to(device), keys),
            Ragged.of(lengths, device),
            torch.from_numpy(self.weights).to(device),
            torch.tensor(leads, device=device),
        )
        return Profile(*(part.cpu() for part in result))

    @cached_property
    def _lanes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The query as the kernel wants it, padded to whole sets of lanes."""
        assert isinstance(self._codec, Integers)
        used, dim = self.keys.shape
        sets = -(-used // LANES)
        levels = np.zeros((sets * LANES, self._codec.padded), np.float32)
        levels[:used, :dim] = self.keys.numpy()
        weights = np.zeros(sets * LANES, np.float32)
        weights[:used] = self.weights
        length = np.sqrt(np.square(levels).sum(1)).clip(1e-12)
        affine = np.stack([levels.sum(1) * self._codec.zero, 1 / length]).reshape(2, sets, LANES)
        query = levels.astype(np.int8).reshape(sets, LANES, -1, 4)
        return query.swapaxes(1, 2).copy(), affine.swapaxes(0, 1).copy(), weights
