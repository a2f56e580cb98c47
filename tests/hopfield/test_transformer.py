"""A real model's attention and MLP are look-ups in our memories, on its own weights."""

import pytest
import torch
from transformer import mlp_memory
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from hfystore.hopfield import Hopfield
from hfystore.settings import PAPER_MODEL


@pytest.fixture(scope="module")
def seen():
    """The third layer's attention and MLP: each with its inputs and output for one sentence."""
    model = AutoModelForCausalLM.from_pretrained(
        PAPER_MODEL, dtype=torch.float32, num_hidden_layers=3
    ).requires_grad_(False)
    calls = []
    for part in (model.model.layers[2].self_attn, model.model.layers[2].mlp):
        part.register_forward_hook(lambda *call: calls.append(call), with_kwargs=True)
    tokenizer = AutoTokenizer.from_pretrained(PAPER_MODEL)
    model(**tokenizer("The capital of France is Paris, on the", return_tensors="pt"))
    return calls


def test_each_attention_head_is_one_softmax_update(seen):
    attention, _, given, (expected, _) = seen[0]
    queries, keys, values = (
        project(given["hidden_states"]).unflatten(2, (-1, attention.head_dim)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    queries, keys = apply_rotary_pos_emb(queries, keys, *given["position_embeddings"])
    earlier, heads = torch.ones(keys.shape[2], keys.shape[2], dtype=torch.bool).tril(), []
    for head, own in enumerate(queries[0]):
        shared = head // attention.num_key_value_groups
        memory = Hopfield(keys[0, shared], values=values[0, shared], beta=attention.head_dim**-0.5)
        heads.append(memory.retrieve(own, mask=earlier))
    assert torch.allclose(attention.o_proj(torch.cat(heads, 1)), expected[0], atol=1e-4)


def test_the_mlp_is_a_look_up_with_independent_gates(seen):
    mlp, (states,), _, expected = seen[1]
    memory, weights = mlp_memory(mlp, states)
    assert torch.allclose(memory.read(weights), expected, rtol=1e-4, atol=1e-4)
