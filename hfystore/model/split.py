"""A decoder cut in two. Each half is the model's own forward code over some of its layers."""

import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedConfig, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from hfystore.errors import ModelError


def refuse(config: PreTrainedConfig, reason: str) -> ModelError:
    return ModelError(f"the {config.model_type} architecture cannot be split: {reason}")


def keep_layers(config: PreTrainedConfig, kept: slice) -> None:
    """Make `config` describe only some of its layers."""
    text = config.get_text_config(decoder=True)
    count = text.num_hidden_layers
    for name, value in list(vars(text).items()):
        if isinstance(value, list) and len(value) == count and "layer" in name:
            setattr(text, name, value[kept])
    text.num_hidden_layers = len(range(count)[kept])


def find_layers(model: PreTrainedModel) -> tuple[PreTrainedModel, nn.ModuleList]:
    """The text decoder inside `model`, and its stack of layers."""
    decoder = model.get_decoder()
    count = model.config.get_text_config(decoder=True).num_hidden_layers
    stacks = [m for m in decoder.children() if isinstance(m, nn.ModuleList) and len(m) == count]
    if len(stacks) != 1:
        raise refuse(model.config, "it has no single stack of decoder layers")
    return decoder, stacks[0]


def _states_in(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


class _Half:
    def __init__(self, module: PreTrainedModel) -> None:
        self.module = module
        self._call = threading.local()  # carries states to and from a hook, apart for each thread

    def new_cache(self) -> DynamicCache:
        """Each half has its own cache, because only the upper one holds injected positions."""
        cache = DynamicCache(config=self.module.config)
        if all(cache.is_linear):  # the causal mask is sized from an attention layer, used or not
            cache.layers.append(DynamicLayer())
        return cache


class Lower(_Half):
    """Token ids to the states at the split. `model` holds only the lower layers."""

    def __init__(self, model: PreTrainedModel) -> None:
        decoder, self.layers = find_layers(model)
        super().__init__(decoder)
        self.layers[-1].register_forward_hook(self._catch)

    def _catch(self, _layer: nn.Module, _args: Any, output: Any) -> None:
        self._call.states = _states_in(output)

    def __call__(
        self,
        ids: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        cache: DynamicCache | None = None,
    ) -> Tensor:
        """[batch, tokens] -> [batch, tokens, hidden]. `mask` also covers what the cache holds."""
        self.module(
            input_ids=ids,
            position_ids=positions,
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
        )
        return vars(self._call).pop("states")


class Upper(_Half):
    """States at the split to logits. Takes `model` over, and drops its lower layers."""

    def __init__(self, model: PreTrainedModel, layer: int) -> None:
        super().__init__(model)
        _, layers = find_layers(model)
        del layers[:layer]
        keep_layers(model.config, slice(layer, None))
        for part in layers.modules():
            if isinstance(index := getattr(part, "layer_idx", None), int):
                vars(part)["layer_idx"] = index - layer
        layers[0].register_forward_pre_hook(self._supply)
        for below, one in enumerate(layers, layer + 1):
            one.register_forward_hook(partial(self._show, below))
        # Given a slice of the positions, torch would copy the vocabulary's matrix for each row.
        head = model.get_output_embeddings()
        head.register_forward_pre_hook(lambda _, args: (args[0].contiguous(), *args[1:]))

    def _supply(self, _layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        # Some models scale their input or add positions to it, which states must not undergo.
        return (vars(self._call).pop("states"), *args[1:])

    @contextmanager
    def watching(self, layers: Container[int]) -> Iterator[list[Tensor]]:
        """Collects the last position's state above so many layers, [batch, hidden] each."""
        seen: list[Tensor] = []
        self._call.watch = layers, seen
        try:
            yield seen
        finally:
            del self._call.watch

    def _show(self, below: int, _layer: nn.Module, _args: Any, output: Any) -> None:
        if (watch := getattr(self._call, "watch", None)) and below in watch[0]:
            watch[1].append(_states_in(output)[:, -1].clone())

    def __call__(
        self,
        states: Tensor,
        positions: Tensor,
        mask: Tensor,
        cache: DynamicCache | None = None,
        last: int = 1,
    ) -> Tensor:
        """[batch, tokens, hidden] -> logits of the `last` positions, [batch, last, vocabulary]."""
        self._call.states = states
        output = self.module(
            inputs_embeds=states,
            position_ids=positions,
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
            logits_to_keep=last,
        )
        return output.logits[:, -last:].to(torch.float32)
