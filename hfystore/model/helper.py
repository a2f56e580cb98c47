"""A small model beside the bank's own: loading it, tokenizing, and running texts in batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoTokenizer

from hfystore.device import choose_dtype
from hfystore.model.batching import similar_lengths
from hfystore.model.packing import pack_linear_layers
from hfystore.model.source import Source

_LONGEST = 512  # tokens
_LONGEST_TOKEN = 16  # characters; more text than the tokens can hold is not tokenized


class Helper:
    """A transformer that reads a whole text in one pass."""

    def __init__(self, source: Source, kind: Any, device: torch.device, longest: int = _LONGEST):
        with source.loading():
            config = AutoConfig.from_pretrained(source.name, **source.options)
            config._attn_implementation = None  # it can name a kernel to fetch from the hub
            wrapper = AutoTokenizer.from_pretrained(source.name, **source.options)
            self.tokenizer = wrapper.backend_tokenizer
        positions = getattr(config, "max_position_embeddings", longest) - 2  # RoBERTa skips two
        self._longest = min(longest, _LONGEST, wrapper.model_max_length, positions)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self._longest)
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text stays text
        self._padding = wrapper.pad_token_id or 0
        self._has_types = "token_type_ids" in wrapper.model_input_names
        self.module = source.weights(kind, config, choose_dtype(device)).to(device)
        pack_linear_layers(self.module)

    def tokenize(self, texts: Sequence[str]) -> list[Encoding]:
        """Each text's beginning."""
        return [self.tokenizer.encode(text[: _LONGEST_TOKEN * self._longest]) for text in texts]

    @torch.inference_mode()
    def run(self, texts: Sequence[Encoding]) -> Iterator[tuple[list[int], Any, Tensor]]:
        """For each batch: its places in `texts`, the output, and which tokens are real."""
        device = self.module.device

        def stacked(rows: list[list[int]], padding: int = 0) -> Tensor:
            return pad_sequence(list(map(torch.tensor, rows)), True, padding).to(device)

        for batch in similar_lengths(list(map(len, texts)), device):
            own = [texts[n] for n in batch]
            mask = stacked([text.attention_mask for text in own])  # [batch, tokens]
            inputs = {"input_ids": stacked([text.ids for text in own], self._padding)}
            if self._has_types:
                inputs["token_type_ids"] = stacked([text.type_ids for text in own])
            yield batch, self.module(**inputs, attention_mask=mask), mask
