"""Token vectors for the search benchmark, saved once so that every system gets the same ones."""

import string
from pathlib import Path

import numpy as np
import torch
from common import parser
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer
from workload import Workload

from hfystore.evaluation import beir
from hfystore.model.checkpoint import Checkpoint
from hfystore.retrieval.loading import new_encoder
from hfystore.settings import GROUNDED

COLBERT = "colbert-ir/colbertv2.0"
QUESTIONS = 200


def keys(folder: Path, model: str) -> Workload:
    """A bank's keys for whole documents. Query tokens are weighted by IDF."""
    encoder = new_encoder(Checkpoint(model), None, GROUNDED, None)
    ids = encoder.model.vocabulary.ids
    documents = [ids(f" {d.title}\n") + ids(f" {d.text}") for d in beir.read_corpus(folder)]
    queries = [ids(f" {q.text}") for q in beir.sample(beir.read_questions(folder), QUESTIONS)]
    holding = np.bincount(
        np.concatenate([np.unique(d) for d in documents]), minlength=encoder.model.vocabulary.size
    )
    rarity = np.log((len(documents) + 1) / (holding + 0.5)).astype(np.float32)

    def encode(texts: list[list[int]]) -> list[np.ndarray]:
        states = encoder.model.encode(list(map(np.array, texts)))
        return [encoder.projection.keys(own).cpu().numpy() for own in states]

    return Workload.of(encode(documents), encode(queries), [rarity[q] for q in queries])


@torch.inference_mode()
def colbert(folder: Path) -> Workload:
    """As ColBERTv2 encodes: marked texts, no punctuation in documents, queries of 32 tokens."""
    tokenizer = AutoTokenizer.from_pretrained(COLBERT)
    model = AutoModel.from_pretrained(COLBERT, dtype=torch.bfloat16)
    linear = load_file(hf_hub_download(COLBERT, "model.safetensors"))["linear.weight"]
    punctuation = tokenizer.convert_tokens_to_ids(list(string.punctuation))

    def encode(text: str, is_query: bool) -> np.ndarray:
        first, *rest = tokenizer(
            text, truncation=True, max_length=31 if is_query else 299
        ).input_ids
        ids = [first, tokenizer.convert_tokens_to_ids("[unused0]" if is_query else "[unused1]")]
        ids += rest
        masks = [tokenizer.mask_token_id] * (32 - len(ids)) * is_query
        seen = torch.tensor([[1] * len(ids) + [0] * len(masks)])
        states = model(torch.tensor([ids + masks]), seen).last_hidden_state[0]
        vectors = normalize(states.float() @ linear.T, dim=1).numpy()
        return vectors if is_query else vectors[~np.isin(ids, punctuation)]

    documents = [encode(f"{d.title} {d.text}", False) for d in beir.read_corpus(folder)]
    queries = [encode(q.text, True) for q in beir.sample(beir.read_questions(folder), QUESTIONS)]
    return Workload.of(documents, queries, [np.ones(32, np.float32)] * len(queries))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("kind", choices=["keys", "colbert"])
    arguments.add_argument("set")
    given = arguments.parse_args()
    folder = given.data / given.set
    workload = keys(folder, given.model) if given.kind == "keys" else colbert(folder)
    workload.save(given.banks / f"{given.kind}-{given.set}")


if __name__ == "__main__":
    main()
