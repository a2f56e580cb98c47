"""Ingest of a whole corpus, index included, beside the model's bare lower layers."""

import shutil

from common import bank_path, parser, print_machine, print_row, timed

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.ingestion import Progress

SLICES = 20


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="scifact")
    given = arguments.parse_args()
    print_machine()
    shutil.rmtree(path := bank_path(given, given.set), ignore_errors=True)
    bank = Bank.create(path, given.model)
    sample = list(beir.read_corpus(given.data / given.set))[::8]
    passages = sorted((row["tokens"] for d in sample for row in bank.encoder.prepare(d)), key=len)

    # The bare layers run in slices all through the ingest, so both see the same machine load.
    size = -(-len(passages) // SLICES)
    slices = [passages[at : at + size] for at in range(0, len(passages), size)]
    bare_seconds = 0.0

    def run_bare_layers(now: Progress) -> None:
        nonlocal bare_seconds
        while slices and now.done_bytes / now.total_bytes > 1 - len(slices) / SLICES:
            bare_seconds += timed(bank.encoder.model.encode, slices.pop())[0]

    seconds, _ = timed(
        bank.ingest, given.data / given.set / "corpus.jsonl", on_progress=run_bare_layers
    )
    info = bank.info()
    rate, bare = info["tokens"] / (seconds - bare_seconds), sum(map(len, passages)) / bare_seconds
    print_row(given.set, {key: info[key] for key in ("documents", "passages", "tokens")})
    print_row(
        "tokens a second", {"ingest": round(rate), "bare layers": round(bare), "ratio": rate / bare}
    )
    print_row("on disk", {"bytes a token": round(info["bytes"] / info["tokens"])})


if __name__ == "__main__":
    main()
