"""Exact late interaction between a query and stored keys."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch

from hfystore.device import upload
from hfystore.hopfield import Ragged, cosines
from hfystore.hopfield.similarity import Profile, profile
from hfystore.store.arrow import Row
from hfystore.store.codecs import Codec, Integers
from hfystore.store.kernels.cosines import profile_codes, to_lanes

_CUE_WEIGHT = 0.98  # the lightest tokens of a query, up to the rest, find no candidates


@dataclass(frozen=True)
class Memory:
    """What a score needs of one passage."""

    keys: np.ndarray  # [tokens, bytes], contiguous
    lead: int
    terms: np.ndarray  # sorted
    counts: np.ndarray
    vector: np.ndarray | None = None  # [1, bytes], if the bank has a sentence encoder

    @classmethod
    def columns(cls, among: Collection[str]) -> list[str]:
        return [field.name for field in fields(cls) if field.name in among]

    @classmethod
    def of(cls, row: Row) -> Self:
        """Copies, so that a memory does not keep its whole batch alive."""
        return cls(**{name: copy(row[name]) for name in cls.columns(row)})

    @cached_property
    def place(self) -> tuple[int, int, int]:
        """Its keys' address, their number and its lead."""
        return self.keys.ctypes.data, len(self.keys), self.lead

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.terms.nbytes + self.counts.nbytes + 1200  # all else


class Probe:
    """A query's keys and their weights, ready to meet keys of one codec on one device."""

    def __init__(
        self, keys: np.ndarray, weights: np.ndarray, codec: Codec, device: torch.device
    ) -> None:
        self.weights = (weights / weights.sum(dtype=np.float64)).astype(np.float32)
        self._codec, self._device = codec, device
        if isinstance(codec, Integers):  # the query is rounded to 8 bits, on every device alike
            self._lanes = to_lanes(np.ascontiguousarray(keys), codec.padded, codec.zero)
            levels = self._lanes[0].view(np.int32).swapaxes(1, 2).reshape(-1, codec.padded // 4)
            levels = np.ascontiguousarray(levels).view(np.int8)
            keys = levels[: len(keys), : codec.dim].astype(np.float32)
        self.keys = keys  # [query tokens, dim]

    @cached_property
    def units(self) -> np.ndarray:
        lengths = np.sqrt(np.einsum("ij,ij->i", self.keys, self.keys))
        return self.keys / np.maximum(lengths, 1e-12)[:, None]

    def cues(self, most: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The unit keys and weights of the tokens that are worth looking up, `most` to a group."""
        heaviest = (-self.weights).argsort(kind="stable")
        heaviest = heaviest[: self.weights[heaviest].cumsum().searchsorted(_CUE_WEIGHT) + 1]
        groups = -(-len(heaviest) // most)
        parts = np.array_split(heaviest, groups) if groups > 1 else [heaviest]
        return [(self.units[part], self.weights[part]) for part in parts]

    def profile(self, memories: Sequence[Memory]) -> Profile[np.ndarray]:
        places = np.array([memory.place for memory in memories], np.int64)
        if isinstance(codec := self._codec, Integers) and self._device.type == "cpu":
            return Profile(
                *profile_codes(places, codec.width, codec.bits, *self._lanes, self.weights)
            )
        arrays = [memory.keys for memory in memories], self.keys, self.weights, places
        codes, query, weights, sent = upload(arrays, self._device)
        layout = Ragged(sent[:, 1], len(codes), int(places[:, 1].max()))
        found = profile(cosines(query, codec.decode(codes)), layout, weights, sent[:, 2])
        return Profile(*(part.cpu().numpy() for part in found))
