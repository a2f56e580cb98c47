"""Loading a model's parts from the hub or a folder, and telling one checkpoint from another."""

import copy
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from hfystore.errors import HfyError, check_count, first_line
from hfystore.model.packing import pack_linear_layers
from hfystore.model.source import Source
from hfystore.model.split import Lower, Upper, find_layers, keep_layers, refuse


class Checkpoint:
    """One revision of a model. Weights come from safetensors only; its code runs if trusted."""

    def __init__(self, name: str, revision: str | None = None, trust: bool = False) -> None:
        self._source = Source(name, revision, trust)
        self.name, self.revision = self._source.name, self._source.revision
        with self._source.loading():
            self.config = AutoConfig.from_pretrained(self.name, **self._source.options)
            self.config._attn_implementation = None  # it can name a kernel to fetch from the hub
            self._check_architecture()
            self.saved_config: dict = self._source.settings("config.json")
            self.tokenizer = AutoTokenizer.from_pretrained(self.name, **self._source.options)
        text = self.config.get_text_config(decoder=True)
        self.depth: int = text.num_hidden_layers
        self.width: int = text.hidden_size
        self.window: int = getattr(text, "max_position_embeddings", None) or 2048

    def lower(self, layer: int, device: torch.device, dtype: torch.dtype) -> tuple[Lower, str]:
        """The first `layer` layers alone, and a hash of their weights as they were saved."""
        check_count(f"layer (for {self.name})", layer, 1, self.depth - 1)
        model = self._weights("auto", layer)
        digest = _hash_weights(model)
        if model.dtype != dtype:  # `.to(dtype)` would also round the rotary frequencies
            model = self._weights(dtype, layer)
        lower = Lower(model)
        lower.module.to(device)
        pack_linear_layers(lower.module)
        self._check_lower(lower)
        return lower, digest

    def upper(self, lower: Lower, for_training: bool = False) -> Upper:
        """The other layers, once the halves are seen to give the whole model's logits."""
        device = lower.module.device
        model = self._weights(lower.module.dtype, self.depth).to(device)
        ids = _probe(lower)
        positions, mask = torch.arange(ids.shape[1], device=device)[None], torch.ones_like(ids)
        with torch.no_grad(), self._probing():
            expected = model(input_ids=ids, use_cache=False, logits_to_keep=1).logits[:, -1:]
            upper = Upper(model, len(lower.layers))
            if not for_training:  # packed layers give no gradients
                pack_linear_layers(model)
            states = lower(ids, positions, mask, lower.new_cache())
            _expect(upper(states, positions, mask, upper.new_cache()), expected)
        return upper

    def _weights(self, dtype: torch.dtype | str, layers: int) -> PreTrainedModel:
        config = copy.deepcopy(self.config)
        keep_layers(config, slice(layers))
        return self._source.weights(AutoModelForCausalLM, config, dtype)

    def _check_architecture(self) -> None:
        config = self.config
        is_known = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_custom = "AutoModelForCausalLM" in getattr(config, "auto_map", ())
        if config.is_encoder_decoder or not (is_known or is_custom):
            raise refuse(config, "it is not a decoder-only language model")
        if not getattr(config, "is_decoder", True) and config.model_type != "gpt_neox":
            raise refuse(config, "it is an encoder, not a decoder")
        if getattr(config.get_text_config(decoder=True), "num_kv_shared_layers", 0):
            raise refuse(config, "its upper layers reuse the attention cache of lower ones")

    def _check_lower(self, lower: Lower) -> None:
        """States must not depend on later tokens, and a cache must carry the earlier ones."""
        ids = _probe(lower)
        positions, mask = torch.arange(ids.shape[1], device=ids.device)[None], torch.ones_like(ids)
        with torch.inference_mode(), self._probing():
            whole, cache = lower(ids), lower.new_cache()
            head = lower(ids[:, :-1], positions[:, :-1], mask[:, :-1], cache)
            tail = lower(ids[:, -1:], positions[:, -1:], mask, cache)
            _expect(torch.cat([head, tail], 1), whole.view(*ids.shape, self.width))

    @contextmanager
    def _probing(self) -> Iterator[None]:
        try:
            yield
        except (HfyError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # a foreign forward can fail in any way
            raise refuse(self.config, first_line(error)) from error


def _probe(lower: Lower) -> torch.Tensor:
    return torch.arange(20, 28, device=lower.module.device)[None]


def _expect(actual: torch.Tensor, expected: torch.Tensor) -> None:
    # Loose enough for bfloat16 rounding; a wrong split is off by about the whole norm.
    gap = (actual.float() - expected.float()).norm(dim=-1)
    if not (gap <= 0.1 * expected.float().norm(dim=-1)).all():
        raise ValueError("its halves do not give the result of the whole")


def _hash_weights(model: PreTrainedModel) -> str:
    """Covers embeddings and layers. Number type and tensor names, which can change, stay out."""
    decoder, layers = find_layers(model)
    inputs = takewhile(lambda child: child is not layers, decoder.children())
    digests = []
    for name, tensor in torch.nn.ModuleList(
        [torch.nn.ModuleList(inputs), layers]
    ).named_parameters():
        digest = hashlib.sha256(repr(re.findall(r"\d+", name)[:2]).encode())
        for chunk in tensor.detach().flatten().split(1 << 18):
            digest.update(chunk.float().numpy().data)
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
