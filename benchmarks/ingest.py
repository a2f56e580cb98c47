"""Ingest of a whole corpus, index included, beside the model's bare lower layers."""

import shutil
from itertools import cycle

import torch
from common import bank_path, parser
from timing import print_machine, print_row, timed
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.writing.writer import Progress

SAMPLES = 20
BATCH_TOKENS = 1024  # the fastest size here, also for the plain layers


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="scifact")
    arguments.add_argument("--keys-only", action="store_true")
    given = arguments.parse_args()
    print_machine()
    name = given.set + "-keys-only" * given.keys_only
    shutil.rmtree(path := bank_path(given, name), ignore_errors=True)
    bank = Bank.create(path, given.model, keys_only=given.keys_only)
    ours = bank.encoder.model
    plain = AutoModel.from_pretrained(
        given.model, dtype=ours.lower.module.dtype, num_hidden_layers=ours.identity.layer
    ).to(ours.device)

    documents = list(beir.read_corpus(given.data / given.set))[::16]
    passages = sorted(
        (row["tokens"] for d in documents for row in bank.encoder.prepare(d)), key=len
    )
    tokens, size = sum(map(len, passages)), -(-len(passages) // SAMPLES)
    samples = [passages[at : at + size] for at in range(0, len(passages), size)]

    @torch.inference_mode()
    def run_plain(sample):
        ids, step = list(map(torch.tensor, sample)), max(1, BATCH_TOKENS // len(sample[-1]))
        for at in range(0, len(ids), step):
            plain(pad_sequence(ids[at : at + step], True).to(ours.device), use_cache=False)

    # The bare layers run all through the ingest, so that all see the same machine load.
    layers = {"plain layers": run_plain, "our layers": ours.encode}
    bare, first = dict.fromkeys(layers, 0.0), cycle([1, -1])

    def run_bare_layers(now: Progress) -> None:
        while samples and now.done_bytes / now.total_bytes > 1 - len(samples) / (SAMPLES + 1):
            sample = samples.pop()
            for name in list(layers)[:: next(first)]:
                bare[name] += timed(layers[name], sample)[0]

    corpus = given.data / given.set / "corpus.jsonl"
    seconds, _ = timed(bank.ingest, corpus, on_progress=run_bare_layers)
    info = bank.info()
    rate = info["tokens"] / (seconds - sum(bare.values()))
    rates = {name: tokens / spent for name, spent in bare.items()}
    print_row(given.set, {key: info[key] for key in ("documents", "passages", "tokens")})
    print_row("tokens a second", {"ingest": round(rate)} | {k: round(v) for k, v in rates.items()})
    print_row("ingest's share of", {name: rate / own for name, own in rates.items()})
    print_row("on disk", {"bytes a token": round(info["bytes"] / info["tokens"])})


if __name__ == "__main__":
    main()
