"""A transformer as two memories: what a question recalls from its prompt, and from the weights.

    hfystore ingest kb examples/handbook
    python examples/hopfield/transformer.py kb "What is the survey launch called?"

For models with Granite's layout, such as the default one, or Llama's.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from hfystore import Bank, HfyError
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner
from hfystore.hopfield import Hopfield
from hfystore.model.decoding import Decoding
from hfystore.model.prompt import Part, length
from hfystore.model.split import find_layers


class Heads(TorchFunctionMode):
    """Runs the model's attention as Hopfield look-ups, and keeps each layer's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []  # [heads, positions, positions]

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        if func is not scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        queries, *stored = args  # [1, heads, positions, dim]; heads share keys and values
        keys, values = (
            one.repeat_interleave(queries.shape[1] // one.shape[1], 1) for one in stored
        )
        beta = (kwargs or {}).get("scale") or queries.shape[-1] ** -0.5
        memory = Hopfield(keys.float(), values=values, beta=beta)
        earlier = torch.ones(keys.shape[2], keys.shape[2], dtype=torch.bool, device=keys.device)
        self.weights.append(memory.weights(queries, earlier.tril())[0])
        return memory.read(self.weights[-1][None]).to(queries.dtype)


def mlp_memory(mlp: nn.Module, states: Tensor) -> tuple[Hopfield, Tensor]:
    """A gated MLP's memory and its weights: one key opens each gate, and a second scales it."""
    if hasattr(mlp, "input_linear"):  # Granite keeps both keys in one matrix
        (gates, scales), values = mlp.input_linear.weight.chunk(2), mlp.output_linear.weight
        activation = mlp.activation
    else:
        gates, scales, values = mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight
        activation = mlp.act_fn
    memory = Hopfield(gates, values=values.T, separation=activation)
    return memory, memory.weights(states) * Hopfield(scales).scores(states)


def show(bank: Bank, question: str) -> None:
    model, options = bank.encoder.model, AskOptions(abstain=False)
    spell, top = model.vocabulary.plain.decode, model.upper.module
    prompt, as_text = (
        Planner(bank.edition.retriever, bank.preset, AskOptions(inject=inject, abstain=False))
        .plan(question)
        .prompt
        for inject in ("states", "text")
    )
    answer = [token for (token,) in model.generate([prompt], 24, options)]
    print("Answer:", spell(answer))
    tokens = [token for part in as_text for token in part.ids] + answer
    injected = torch.tensor([part.states is not None for part in prompt for _ in range(len(part))])

    decoder, layers = find_layers(top)
    inputs, mlps = [], [getattr(layer, "shared_mlp", None) or layer.mlp for layer in layers]
    for mlp in mlps:
        mlp.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0]))
    with Heads() as heads:
        Decoding(model.lower, model.upper).start([[*prompt, Part(answer)]])
    # [upper layers, heads, answer tokens, prompt]: the positions that choose the answer's tokens
    end = length(prompt)
    paid = torch.stack(heads.weights[-len(layers) :])[:, :, end - 1 : -1, :end].cpu()
    shares = paid[..., injected].sum(-1)
    print(f"\n{injected.sum()} of {end} prompt positions are injected memories.")
    print(f"They get {shares.mean():.0%} of the answer's attention above the split,")
    print(f"and {shares.mean(2).max():.0%} in the head that looks at them most.\n")

    print(f"{'token':14}{'injected':10}{'recalls from the prompt':36}strongest MLP memory")
    for n, token in enumerate(answer):
        watched = paid[:, :, n].mean((0, 1)) * injected
        recalled = " ".join(repr(spell([tokens[at]])) for at in watched.topk(3).indices)
        # The memory whose value pushes hardest towards this token, and the tokens that it favours.
        direction = top.lm_head.weight[token] * decoder.norm.weight
        found = []
        for number, (mlp, states) in enumerate(zip(mlps, inputs, strict=True)):
            memory, weights = mlp_memory(mlp, states[end - 1 + n])
            push, row = (weights * (memory.values @ direction)).max(0)
            found.append((push.item(), number, row.item(), memory.values[row] * weights[row]))
        _, number, row, value = max(found)
        favoured = top.lm_head(decoder.norm(value[None]))[0].topk(3).indices.tolist()
        print(
            f"{spell([token])!r:14}{shares[:, :, n].mean():<10.0%}{recalled:36}"
            f"layer {bank.identity.layer + number}, row {row}: {[spell([t]) for t in favoured]}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank")
    parser.add_argument("question")
    given = parser.parse_args()
    try:
        with torch.inference_mode():
            show(Bank.open(given.bank), given.question)
    except HfyError as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
