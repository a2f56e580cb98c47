"""How time and memory grow with documents, collections, writes and a record's size."""

import argparse
import gc
import json
import multiprocessing
import random
import resource
import shutil
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import fmean, median

import psutil
from timing import print_machine, print_row, timed

from hfystore import Bank, Document
from hfystore.settings import DEFAULT_EMBEDDER, DEFAULT_MODEL

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("an", "el", "or", "ist") for c in "aeiou"]
DICE, NUMBERS = random.Random(0), count()


def note(words: int = 12) -> str:
    return " ".join(DICE.choices(WORDS, k=words)) + "."


def resident() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss >> 20


def compare(name: str, rounds: int, **calls: Callable[[], object]) -> None:
    """The two take turns. Times are medians in ms, after a round that is not counted."""
    times = [[timed(call)[0] for call in calls.values()] for _ in range(rounds + 1)][1:]
    first, second = (1e3 * median(own) for own in zip(*times, strict=True))
    print_row(name, dict(zip(calls, (first, second), strict=True)) | {"ratio": second / first})


def documents(create: Callable[[str], Bank], folder: Path) -> None:
    banks = {f"{size:,}": create(str(size)) for size in (10_000, 100_000)}
    for size, bank in zip((10_000, 100_000), banks.values(), strict=True):
        bank.add(Document(note(), f"n{n}", metadata={"group": n % 100}) for n in range(size))
        bank.optimize()

    def small_ingest(bank: Bank) -> None:
        (files := folder / f"files-{next(NUMBERS)}").mkdir()
        for n in range(3):
            (files / f"{n}.txt").write_text(note())
        bank.ingest(files)

    calls: dict[str, Callable[[Bank], object]] = {
        "a 1% filter": lambda bank: bank.search(note(4), where={"group": 30 + next(NUMBERS) % 70}),
        "one add": lambda bank: bank.add([note()]),
        "one delete": lambda bank: bank.delete([f"n{next(NUMBERS)}"]),
        "a small ingest": small_ingest,
    }
    large, queries = banks["100,000"], [(note(4), 10, {"group": n}) for n in range(30)]
    pairs = [
        [{hit.id for hit in large.search(*q, exact=e)} for e in (False, True)] for q in queries
    ]
    print_row(
        "under the filter", {"recall@10": fmean(len(one & exact) / 10 for one, exact in pairs)}
    )
    for name, call in calls.items():
        compare(name, 40, **{size: lambda b=bank, c=call: c(b) for size, bank in banks.items()})


def collections(create: Callable[[str], Bank], _: Path) -> None:
    lone, bank = create("lone"), create("many")
    lone.add([note() for _ in range(100)])
    (first := bank.collection("1")).add([note() for _ in range(100)])
    for n in range(2, 1001):  # as good as encoding each, and it takes no hour
        shutil.copytree(first.store.folder.path, bank.collection(str(n)).store.folder.path)
    memory = {}
    for n in range(1, 1001):
        assert bank.collection(str(n)).search(note(4))
        if n in (100, 500, 1000):
            memory[f"MB at {n}"] = resident()
    print_row("collections", memory)
    for name, chosen in (
        ("the same collection", lambda: 7),
        ("another each time", NUMBERS.__next__),
    ):
        compare(
            name,
            100,
            lone=lambda: lone.search(note(4)),
            among=lambda c=chosen: bank.collection(str(c() % 1000 + 1)).search(note(4)),
        )


def churn(create: Callable[[str], Bank], _: Path) -> None:
    bank, memory = create("churn"), {}
    for n in range(1, 10_001):
        bank.add([Document(note(), "one")])
        bank.search(note(4))
        if n in (1000, 2500, 5000, 10_000):
            memory[f"MB at {2 * n:,}"] = resident()
    print_row("writes and searches", memory)


def record(create: Callable[[str], Bank], folder: Path) -> None:
    bank = create("record")
    bank.add([note()])
    before = resident()
    for megabytes in (1, 10):
        text, other = ("\n\n".join(note(60) for _ in range(1650 * megabytes)) for _ in range(2))
        (file := folder / f"{megabytes}.jsonl").write_text(
            json.dumps({"text": text, "body": other})
        )
        bank.ingest(file)
        bank.count({"body": "x"})
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print_row(f"a record of {megabytes} MB", {"MB more at the peak": peak - before})


def move(create: Callable[[str], Bank], folder: Path) -> None:
    bank, tokens = create("move"), [0]
    (files := folder / "before").mkdir()
    for n in range(1000):
        (files / f"{n}.txt").write_text(note(60))
    first, _ = timed(bank.ingest, files)
    moved = files.rename(folder / "after")
    seconds, report = timed(
        lambda: bank.ingest(moved, on_progress=lambda p: tokens.append(p.tokens))
    )
    figures = {"moved": len(report.moved), "documents": len(bank), "tokens encoded": max(tokens)}
    print_row("a moved folder", figures | {"seconds": seconds, "at first": first})


PARTS = {part.__name__: part for part in (documents, collections, churn, record, move)}


def run(name: str, model: str, embedder: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](
            lambda own: Bank.create(Path(folder, own), model, embedder=embedder), Path(folder)
        )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    arguments.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    given = arguments.parse_args()
    print_machine()
    for name in given.parts:  # each in a process of its own, for its memory
        process = multiprocessing.get_context("spawn").Process(
            target=run, args=(name, given.model, given.embedder)
        )
        process.start()
        process.join()


if __name__ == "__main__":
    main()
