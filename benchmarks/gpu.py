"""The GPU tests, then the GPU benchmarks. Needs only torch, triton, transformers and entmax.

With --tiny it runs on a CPU, with small shapes and the kernels under Triton's interpreter.
"""

import argparse
import copy
import os
import sys
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))  # the package need not be installed
if "--tiny" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

import decoding
import step
import torch
from timing import print_machine
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

from hfystore.hopfield import Ragged, Separation, iterate
from hfystore.model.decoding import Decoding
from hfystore.model.prompt import Part
from hfystore.model.split import Lower, Upper, find_layers, keep_layers

QWEN35_4B = {
    "vocab_size": 248320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "tie_word_embeddings": True,
}
TINY = {"vocab_size": 500, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 8}
TINY |= {"num_attention_heads": 4, "head_dim": 16, "linear_key_head_dim": 8}
LAYER = 7


def check_steps(device):
    """Both paths against float64 on the CPU, with no wait for the device."""
    shapes = [([1], 1, 3), ([5, 1, 140, 17], 19, 70), ([33, 2], 4, 300)]
    for (lengths, count, dim), alphas in product(shapes, [(1, 1), (1.85, 1.85), (2, 2.5)]):
        random = torch.Generator().manual_seed(dim)
        query, keys = (3 * torch.randn(n, dim, generator=random) for n in (count, sum(lengths)))
        both = tuple(map(Separation, alphas, (30.0, 9.0)))
        expected = iterate(query.double(), keys.double(), Ragged.of(lengths), *both, steps=1)
        state = expected.read(keys.double())
        sent = query.to(device), keys.to(device), Ragged.of(lengths, device)
        for fused in (False, True):
            found = iterate(*sent, *both, steps=1, fused=fused)
            pairs = zip(vars(found).values(), vars(expected).values(), strict=True)
            for actual, wanted in [*pairs, (found.read(sent[1]), state)]:
                torch.testing.assert_close(actual.cpu(), wanted.float(), atol=2e-3, rtol=2e-3)
            if device.type == "cuda":
                torch.cuda.set_sync_debug_mode("error")
                iterate(*sent, *both, steps=2, anchor=0.5, fused=fused)
                torch.cuda.set_sync_debug_mode("default")
    print("passed: the torch step and the Triton step")


def split(model):
    below = copy.deepcopy(model)
    del find_layers(below)[1][LAYER:]
    keep_layers(below.config, slice(LAYER))
    return Lower(below), Upper(copy.deepcopy(model), LAYER)


@torch.inference_mode()
def check_injection(model, lower, upper):
    """Injecting a text's own states gives the whole model's logits, also a token later."""
    ids = torch.arange(100, 141, device=model.device)[None]
    own, listed, run = lower(ids)[0], ids[0].tolist(), Decoding(lower, upper)
    first = run.start([[Part(listed[:16], own[:16]), Part(listed[16:-1])]])
    found, expected = torch.cat([first, run.advance(ids[:, -1])], 1), model(ids).logits[:, -2:]
    assert (found - expected).norm() < 0.1 * expected.float().norm()
    print("passed: injection")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--tiny", action="store_true")
    tiny = arguments.parse_args().tiny
    if not (tiny or torch.cuda.is_available()):
        raise SystemExit("there is no GPU; --tiny tries this script on a CPU")
    device = torch.device("cpu" if tiny else "cuda")
    print_machine()
    check_steps(device)
    torch.manual_seed(0)
    with device:
        config, dtype = (TINY, torch.float32) if tiny else (QWEN35_4B, torch.bfloat16)
        model = AutoModelForCausalLM.from_config(Qwen3_5TextConfig(**config), dtype=dtype).eval()
    lower, upper = split(model)
    check_injection(model, lower, upper)
    for count, dim in [(8, 32)] if tiny else [(8, 256), (256, 256), (256, 2560)]:
        step.compare(device, count, dim)
    decoding.compare(model, lower, upper, new_tokens=2 if tiny else 128, rounds=1 if tiny else 3)


if __name__ == "__main__":
    main()
