"""The sentence encoder: one vector for a text's meaning. It reads sentence-transformers' layout."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize
from transformers import AutoModel

from hfystore.errors import ModelError
from hfystore.model.helper import Helper
from hfystore.model.identity import EmbedderIdentity
from hfystore.model.source import Source

Pooling = Callable[[Tensor, Tensor], Tensor]  # [batch, tokens, hidden] and its mask, [.., 1]

_POOLINGS: dict[str, Pooling] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "lasttoken": lambda states, mask: states[range(len(mask)), mask.sum((1, 2)) - 1],
}
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}  # only their model cards say so
# Encoders differ in the cosine that they give to unrelated texts. These show it.
_QUESTIONS = (
    "How long should rice be soaked?",
    "who conducted the first performance of the symphony",
    "What is the offside rule?",
    "reset a forgotten router password",
    "When is the rent due?",
    "Which treaty ended the war?",
)
_TEXTS = (
    "Vitamin K helps the blood to clot, and newborns are often given a dose of it.",
    "Prune the apple trees in late winter, before the buds swell. Burn any diseased wood.",
    "The function returns a sorted copy of the list, and leaves the original as it was.",
    "Revenue rose in the third quarter, mainly because of higher prices abroad.",
    "The fox waited by the well until the miller's daughter came for water.",
    "Glaciers carve valleys into the shape of a U, and leave ridges of gravel behind.",
)
_END = 1000  # characters


class Embedder:
    def __init__(self, source: Source, device: torch.device) -> None:
        self.name = source.name
        self._poolings, self._layers = [_POOLINGS["mean"]], list[Callable[[Tensor], Tensor]]()
        with source.loading():
            for module in source.settings("modules.json") or ():
                self._add(source, module["type"].rpartition(".")[2], module["path"], device)
            longest = (source.settings("sentence_bert_config.json") or {}).get("max_seq_length")
            about = source.settings("config_sentence_transformers.json") or {}
        prompts = about.get("prompts") or {}
        if not any(prompts.values()):
            prompts = _E5_PROMPTS if "e5" in PurePosixPath(self.name).name.split("-") else {}
        self._query_prompt = prompts.get("query", "")
        self._passage_prompt = prompts.get("document") or prompts.get("passage", "")
        self._model = Helper(source, AutoModel, device, longest or 512)
        with source.loading():
            questions, texts = self.questions(_QUESTIONS), self.passages(_TEXTS)
        self.width: int = texts.shape[1]
        sample = np.round(127 * texts[0, :64] / abs(texts[0, :64]).max()).astype(np.int8)
        floor = round(float((questions @ texts.T).mean()), 3)
        self.identity = EmbedderIdentity(self.name, source.revision, floor, sample.tobytes().hex())

    def questions(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, [texts, width]."""
        # Of a query that the window cannot hold, the end says as much as the start.
        ends = (t if len(t) <= 2.5 * _END else f"{t[:_END]}\n{t[-_END:]}" for t in texts)
        return self._embed([self._query_prompt + text for text in ends])

    def passages(self, texts: Sequence[str]) -> np.ndarray:
        return self._embed([self._passage_prompt + text for text in texts])

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors: dict[int, np.ndarray] = {}
        for batch, output, mask in self._model.run(self._model.tokenize(texts)):
            states = output.last_hidden_state.float()
            pooled = torch.cat([pool(states, mask[..., None]) for pool in self._poolings], 1)
            for layer in self._layers:
                pooled = layer(pooled)
            if not pooled.isfinite().all():
                raise ModelError(f"model {self.name} gave a vector with NaN or infinity")
            vectors |= zip(batch, normalize(pooled).cpu().numpy(), strict=True)
        return np.stack([vectors[n] for n in range(len(texts))])

    def _add(self, source: Source, kind: str, folder: str, device: torch.device) -> None:
        if kind == "Pooling":
            settings = source.settings(f"{folder}/config.json")
            named = str(
                settings.get("pooling_mode") or [k for k, v in settings.items() if v is True]
            )
            self._poolings = [pool for name, pool in _POOLINGS.items() if name in named]
        elif kind == "Dense":
            weights = safetensors.torch.load_file(source.file(f"{folder}/model.safetensors"))
            matrix = weights["linear.weight"].to(device, torch.float32)
            bias = weights.get("linear.bias", torch.zeros(len(matrix))).to(matrix)
            name = source.settings(f"{folder}/config.json")["activation_function"].rpartition(".")[
                2
            ]
            activation = getattr(nn.modules.activation, name, nn.Identity)()
            self._layers.append(lambda pooled: activation(linear(pooled, matrix, bias)))
        elif kind not in ("Transformer", "Normalize"):
            raise ModelError(f"model {self.name} has a {kind} module; an embedder is a transformer")
