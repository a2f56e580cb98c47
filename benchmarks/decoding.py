"""Decoding after injection, beside the model's own `generate` and the article's uncached loop."""

import argparse

import torch
from timing import print_machine, print_row, race, timed
from transformers import AutoModelForCausalLM

from hfystore.device import choose_device
from hfystore.model.checkpoint import Checkpoint
from hfystore.model.decoding import Decoding
from hfystore.model.generator import Generation
from hfystore.model.language_model import LanguageModel
from hfystore.model.prompt import Part
from hfystore.model.split import find_layers
from hfystore.settings import DEFAULT_MODEL, PAPER

INJECTED, PROMPT = 16, 48  # tokens, about as in the article


@torch.inference_mode()
def uncached(model, layer, ids, state, count):
    """Every token runs the whole sequence again, with the placeholders overwritten at the split."""

    def overwrite(_layer, arguments):
        arguments[0][:, : len(state)] = state

    with find_layers(model)[1][layer].register_forward_pre_hook(overwrite):
        for _ in range(count):
            logits = model(input_ids=ids, use_cache=False, logits_to_keep=1).logits
            ids = torch.cat([ids, logits[:, -1].argmax(-1, keepdim=True)], 1)


def compare(model, lower, upper, new_tokens=128, rounds=3):
    """`model` is the whole of what `lower` and `upper` are the halves of."""
    ids = torch.arange(100, 100 + INJECTED + PROMPT, device=model.device)[None]
    with torch.inference_mode():
        state = lower(ids.flip(1))[0, :INJECTED]
    prompt = [Part(ids[0, :INJECTED].tolist(), state), Part(ids[0, INJECTED:].tolist())]
    exactly = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "do_sample": False}
    calls = {
        "hfystore": lambda: list(Generation(Decoding(lower, upper), [prompt], new_tokens)),
        "generate": lambda: model.generate(ids, attention_mask=torch.ones_like(ids), **exactly),
    }
    times = race(calls, rounds)
    times["uncached"] = timed(uncached, model, len(lower.layers), ids, state, new_tokens)[0]
    print_row("ms a token", {name: 1e3 * seconds / new_tokens for name, seconds in times.items()})
    print_row("times hfystore's", {name: times[name] / times["hfystore"] for name in times})


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    arguments.add_argument("--rounds", type=int, default=3)
    given = arguments.parse_args()
    print_machine()
    split = LanguageModel(Checkpoint(given.model), PAPER.layer)
    whole = AutoModelForCausalLM.from_pretrained(given.model, dtype=split.lower.module.dtype)
    compare(whole.to(choose_device(None)), split.lower, split.upper, rounds=given.rounds)


if __name__ == "__main__":
    main()
