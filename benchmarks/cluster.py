"""Ingest on Ray with one and two workers of one core, beside as many bare processes."""

import multiprocessing
import tempfile
import time

import numpy as np
import torch
from common import bank_of, parser
from timing import print_machine, print_row, timed

from hfystore import Bank

SET = "squad-dev"


def on_ray(given, workers: int) -> dict[str, float]:
    """The steady rate is from a quarter of the tokens to nine tenths, without start and index."""
    marks = []
    with tempfile.TemporaryDirectory(dir=given.banks) as folder:
        seconds, _ = timed(
            Bank.create(folder, given.model).ingest,
            given.data / SET / "corpus.jsonl",
            on_progress=lambda now: marks.append((now.tokens, time.perf_counter())),
            ray=given.ray,
            workers=workers,
        )
    tokens, times = np.array([mark for mark in marks if mark[0]]).T
    first, last = np.interp(tokens[-1] * np.array([0.25, 0.9]), tokens, times)
    return {"steady": 0.65 * tokens[-1] / (last - first), "whole": tokens[-1] / seconds}


def bare(path, start) -> float:
    torch.set_num_threads(1)
    bank = Bank.open(path)
    model, rows = bank.encoder.model, bank.store.table.latest().take(np.arange(150), ["tokens"])
    sequences = [row["tokens"] for row in rows]
    start.wait()
    return sum(map(len, sequences)) / timed(model.encode, sequences)[0]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--ray", default="local")
    given, spawn, rates = arguments.parse_args(), multiprocessing.get_context("spawn"), []
    print_machine()
    path = bank_of(given, SET).path
    for workers in (1, 2):
        with spawn.Manager() as manager, spawn.Pool(workers) as pool:
            ceiling = sum(pool.starmap(bare, [(path, manager.Barrier(workers))] * workers, 1))
        rates.append(on_ray(given, workers) | {"bare layers": ceiling})
        print_row(f"{workers} workers, tokens a second", rates[-1])
    print_row("two against one", {name: rates[1][name] / rates[0][name] for name in rates[0]})


if __name__ == "__main__":
    main()
