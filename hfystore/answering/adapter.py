"""An adapter: an aligner, and LoRA weights with which the upper layers read what it recalls.

The lower layers stay as they are, so stored states stay valid.
"""

import json
import os
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from hfystore.answering.aligner import Aligner, Shortlist
from hfystore.errors import HfyError, InputError, ModelError, first_line, needing
from hfystore.hopfield import Ragged
from hfystore.records import Hit
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.recollection import Recollection
from hfystore.store.arrow import Row

with needing("train"):
    from peft import LoraConfig, inject_adapter_in_model

MEMORIES = 3  # the best passages of a search
_RANK = 8


class Found(NamedTuple):
    """What a search found, as codes, so that thousands fit in memory."""

    query_keys: np.ndarray
    query_states: Tensor
    weights: np.ndarray
    rows: Sequence[Row]  # with "keys", and "states" or "tokens"
    scores: Sequence[float]


class Adapter:
    def __init__(self, encoder: Encoder, for_training: bool = False) -> None:
        if encoder.projection is None:
            raise InputError("adapters need the grounded preset")
        self._encoder, self._projection = encoder, encoder.projection
        self.model = encoder.model.fork(for_training)
        self.aligner = Aligner(self.model.identity.width).to(self.model.device).train(for_training)
        lora = LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear")
        upper = inject_adapter_in_model(lora, self.model.upper.module)
        self.lora = {name: one for name, one in upper.named_parameters() if one.requires_grad}
        for weight in self.lora.values():  # bfloat16 would round small updates away
            weight.data = weight.data.float()
        self._weights = self.lora | dict(self.aligner.named_parameters("aligner"))

    def shortlist(self, found: Found) -> Shortlist:
        encoder, device, standardise = (
            self._encoder,
            self.model.device,
            self._projection.standardise,
        )
        keys = np.concatenate([row["keys"] for row in found.rows])
        return Shortlist(
            torch.tensor(found.query_keys, device=device),
            standardise(found.query_states),
            torch.tensor(found.weights, device=device),
            encoder.codecs["keys"].decode(keys, device),
            standardise(torch.cat([encoder.states(row) for row in found.rows])),
            Ragged.of([len(row["keys"]) for row in found.rows], device),
            torch.tensor(found.scores, device=device),
        )

    def align(self, found: Found) -> tuple[Tensor, Tensor]:
        """The aligned state [query tokens, hidden], and the memories' weights."""
        trace = self.aligner(shortlist := self.shortlist(found))
        return self._projection.restore(trace.read(shortlist.states)), trace.weights[0]

    def read(self, recalled: Recollection) -> tuple[Tensor, list[Hit]]:
        """As `Recollection.read`."""
        probe, rows = recalled.scorer.probe, recalled.rows[:MEMORIES]
        (states,) = self.model.encode([recalled.scorer.query.tokens])
        found = Found(probe.units, states, probe.weights, rows, recalled.scores[:MEMORIES])
        state, weights = self.align(found)
        return state, list(compress(recalled.hits(), (weights > 0).tolist()))

    def to_bytes(self) -> bytes:
        weights = {name: one.detach().cpu() for name, one in self._weights.items()}
        return safetensors.torch.save(weights, self._fits)

    def load(self, file: Path) -> None:
        with safetensors.safe_open(file, "pt") as saved:
            if saved.metadata() != self._fits:
                raise ModelError(f"{file} is no adapter for {self.model.identity}")
            for name, weight in self._weights.items():
                weight.requires_grad_(False).copy_(saved.get_tensor(name))

    @property
    def _fits(self) -> dict[str, str]:
        model = self.model.identity
        return {"hfystore-adapter-1": json.dumps([model.weights, model.layer, model.prefix])}


def load_adapter(encoder: Encoder, file: str | os.PathLike[str]) -> Adapter:
    """The last one is kept with its encoder, and goes when that does."""
    try:
        version = (path := Path(file).resolve()), path.stat().st_mtime_ns
        if (last := encoder.last_adapter)[0] != version:
            (adapter := Adapter(encoder)).load(path)
            last = encoder.last_adapter = version, adapter
    except HfyError:
        raise
    except (OSError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"cannot load the adapter {file}: {first_line(error)}") from error
    return last[1]
