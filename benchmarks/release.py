"""Ingest and search beside another checkout of hfystore, each at its own default settings.

The two take turns, so that both see the same load on the machine.
"""

import json
import multiprocessing
import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import print_machine, print_row, timed

HERE = Path(__file__).parent.parent
SLICE = 40  # documents in a turn


def serve(checkout: str, pipe) -> None:
    sys.path.insert(0, checkout)
    import hfystore

    hfystore.__path__.append(checkout)  # where its `migrations` lie
    sys.meta_path[:] = [one for one in sys.meta_path if "editable" not in repr(one).lower()]
    with tempfile.TemporaryDirectory() as folder:
        bank = hfystore.Bank.create(folder)
        calls = {
            "add": lambda records: bank.add([hfystore.Document(**one) for one in records]),
            "search": bank.search,
            "optimize": lambda _: bank.optimize(),
            "info": lambda _: bank.info(),
        }
        for name, argument in iter(pipe.recv, None):
            seconds, result = timed(calls[name], argument)
            pipe.send(result if name == "info" else seconds)


def main() -> None:
    from common import parser  # it imports this checkout's package, which a worker must not

    arguments = parser(__doc__)
    arguments.add_argument("checkout", help="a clone at the other version")
    arguments.add_argument("--set", default="nq-qed")
    arguments.add_argument("--documents", type=int, default=1300)
    given, context = arguments.parse_args(), multiprocessing.get_context("spawn")
    print_machine()
    pipes = {}
    for name, checkout in (("this", str(HERE)), ("other", given.checkout)):
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(checkout, theirs)).start()

    def both(call: str, argument=None) -> list:
        return [pipe.send((call, argument)) or pipe.recv() for pipe in pipes.values()]

    def records(file: str) -> list[dict]:
        return list(map(json.loads, (given.data / given.set / file).read_text().splitlines()))

    corpus = records("corpus.jsonl")[: given.documents]
    documents = [{"id": one["_id"], "title": one["title"], "text": one["text"]} for one in corpus]
    both("add", documents[:1])
    adding = [both("add", documents[at : at + SLICE]) for at in range(1, len(documents), SLICE)]
    seconds, sizes = [sum(own) for own in zip(*adding, strict=True)], both("info")
    both("optimize")
    searching = [both("search", one["text"]) for one in records("queries.jsonl")[:205]][5:]
    for pipe in pipes.values():
        pipe.send(None)
    for name, (ours, theirs) in {
        "tokens a second": [size["tokens"] / own for size, own in zip(sizes, seconds, strict=True)],
        "documents a second": [len(documents) / own for own in seconds],
        "median ms a search": [1e3 * median(own) for own in zip(*searching, strict=True)],
    }.items():
        print_row(name, {"this": ours, "other": theirs, "ratio": ours / theirs})


if __name__ == "__main__":
    main()
