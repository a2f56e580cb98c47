"""One language model, split at a layer: it encodes text and it answers."""

import copy
import hashlib
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hfystore.device import choose_device, choose_dtype
from hfystore.errors import ModelError
from hfystore.model.attention import SHORTEST, BlockedAttention
from hfystore.model.batching import similar_lengths
from hfystore.model.checkpoint import Checkpoint
from hfystore.model.decoding import Decoding
from hfystore.model.generator import Generation
from hfystore.model.identity import Identity
from hfystore.model.prompt import Part, Prompt, Template
from hfystore.model.sampling import Sampling
from hfystore.model.split import Upper
from hfystore.model.tokens import Vocabulary


class LanguageModel:
    """The lower layers load at once, and the upper ones when the first answer needs them."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        layer: int,
        *,
        prefix: Sequence[int] | None = None,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device = choose_device(device)
        self.window, self.depth = checkpoint.window, checkpoint.depth
        self.lower, weights = checkpoint.lower(
            layer, self.device, dtype or choose_dtype(self.device)
        )
        self.vocabulary = Vocabulary(checkpoint.tokenizer)
        self.template = Template(checkpoint.tokenizer, self.vocabulary)
        self.identity = Identity(
            name=checkpoint.name,
            revision=checkpoint.revision,
            layer=layer,
            width=checkpoint.width,
            prefix=tuple(self.template.prefix() if prefix is None else prefix),
            weights=weights,
            tokenizer=self.vocabulary.digest,
            config=checkpoint.saved_config,
        )
        self._checkpoint = checkpoint
        self._upper: Upper | None = None
        self._loading = threading.Lock()

    @property
    def upper(self) -> Upper:
        with self._loading:
            if self._upper is None:
                self._upper = self._checkpoint.upper(self.lower)
            return self._upper

    @cached_property
    def signature(self) -> str:
        """Tells one model from another, whatever its name, split and number type."""
        matrices = (one for one in self.lower.layers[0].parameters() if one.ndim == 2)
        sample = next(matrices).flatten()[:4096].to("cpu", torch.bfloat16).float()
        return hashlib.sha256(sample.numpy().data).hexdigest()[:16]

    @property
    def longest_text(self) -> int:
        """The most tokens that `encode` takes in one sequence."""
        return self.window - len(self.identity.prefix)

    @property
    def end_of_turn(self) -> int:
        return self._checkpoint.tokenizer.eos_token_id

    @torch.no_grad()
    def encode(self, sequences: Sequence[np.ndarray]) -> list[Tensor]:
        """Token ids to their states at the split, [tokens, hidden] each, in the order given."""
        states: dict[int, Tensor] = {}
        prefix = self.identity.prefix
        slow_attention = self.device.type == "cpu" and self.lower.module.dtype == torch.bfloat16
        lengths = [len(prefix) + len(sequence) for sequence in sequences]
        for batch in similar_lengths(lengths, self.device):
            width = lengths[batch[0]]
            # Padding goes on the right, where a causal model cannot see it: no mask is needed.
            ids = np.zeros((len(batch), width), np.int64)
            ids[:, : len(prefix)] = prefix
            for row, n in zip(ids, batch, strict=True):
                row[len(prefix) : len(prefix) + len(sequences[n])] = sequences[n]
            with BlockedAttention() if slow_attention and width >= SHORTEST else nullcontext():
                output = self.lower(torch.from_numpy(ids).to(self.device))[:, len(prefix) :]
            if not output.sum().isfinite():
                raise ModelError(f"model {self.identity.name} gave a state with NaN or infinity")
            states |= {n: own[: len(sequences[n])] for own, n in zip(output, batch, strict=True)}
        return [states[n] for n in range(len(sequences))]

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        sampling: Sampling | None = None,
        written: Sequence[int] = (),
        watch: int | None = None,
    ) -> Generation:
        """Each answer ends where the model ends its turn."""
        declared = self.upper.module.generation_config.eos_token_id
        end_ids = {*np.ravel(declared).tolist(), self.end_of_turn}
        decoding = Decoding(self.lower, self.upper, watch)
        return Generation(decoding, prompts, max_new_tokens, end_ids, sampling, written)

    def losses(self, prompts: Sequence[Prompt], answers: Sequence[Sequence[int]]) -> Tensor:
        """[prompts]: the mean cross-entropy of each answer's tokens after its prompt."""
        pairs = zip(prompts, answers, strict=True)
        whole = [[*prompt, Part(answer[:-1])] for prompt, answer in pairs]
        logits = Decoding(self.lower, self.upper).start(whole, last=max(map(len, answers)))
        targets = (torch.tensor(answer, device=self.device) for answer in answers)
        return torch.stack(
            [cross_entropy(own[-len(ids) :], ids) for own, ids in zip(logits, targets, strict=True)]
        )

    def fork(self, for_training: bool = False) -> "LanguageModel":
        """The same model with upper layers of its own, which may then be changed."""
        twin = copy.copy(self)
        twin._upper = self._checkpoint.upper(self.lower, for_training)
        return twin
