"""The cost of search from S3, cold and warm, against the same bank on a local disk."""

import multiprocessing
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from common import bank_of, parser
from timing import print_machine, print_row, timed

from hfystore import Bank, TokenStore
from hfystore.evaluation import beir
from hfystore.store.bucket import Bucket


def upload(folder: Path, address: str) -> None:
    bucket = Bucket.at(address)
    for file in filter(Path.is_file, folder.rglob("*")):
        bucket.upload(file.relative_to(folder).as_posix(), file)


def searches(bank: Bank, questions: list[str]) -> dict[str, float]:
    """Milliseconds: the first search, other new queries, and the same again."""
    first = timed(bank.search, questions[0])[0]
    new, again = (median(timed(bank.search, q)[0] for q in questions[1:]) for _ in range(2))
    return {"first": 1000 * first, "new": 1000 * new, "again": 1000 * again}


def replica_memory(address: str) -> dict[str, float]:
    """What the system cannot take back grows far less than the mapped index."""

    def private() -> float:
        memory = psutil.Process().memory_info()
        return (memory.rss - memory.shared) / 1e6

    with tempfile.TemporaryDirectory() as folder:  # loads the libraries and kernels
        store = TokenStore.open(address)
        small = TokenStore.create(folder, store.dim)
        small.add(map(str, range(700)), np.random.default_rng(0).normal(size=(700, 100, store.dim)))
        small.search(np.ones((8, store.dim)))
    before, cache = private(), Path(os.environ["HFYSTORE_CACHE"])
    queries = np.random.default_rng(1).normal(size=(100, 32, store.dim))
    seconds = [timed(store.search, query)[0] for query in queries]
    index = sum(file.stat().st_size for file in cache.rglob("*.*")) / 1e6
    return {"index MB": index, "private MB added": private() - before, "first s": seconds[0]}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("address", help="a vacant s3:// prefix; it is emptied afterwards")
    arguments.add_argument("--large", type=Path, help="a TokenStore, such as scale.py keeps")
    given = arguments.parse_args()
    print_machine()
    local = bank_of(given, "scifact")
    questions = [question.text for question in beir.read_questions(given.data / "scifact")][:101]
    local.search("so that the kernels are loaded")
    (bucket := Bucket.at(given.address)).check_vacant()
    try:
        upload(local.path, f"{bucket}/scifact")
        with tempfile.TemporaryDirectory(dir=given.banks) as cache:
            os.environ["HFYSTORE_CACHE"] = cache
            remote = f"{bucket}/scifact"
            for name, place in {
                "disk": local.path,
                "S3": remote,
                "S3, index cached": remote,
            }.items():
                (bank := Bank.open(place)).edition.loaded = local.encoder
                print_row(name, searches(bank, questions))
            print_row("S3", {"add ms": 1000 * median(timed(bank.add, q)[0] for q in questions[:9])})
            if given.large:
                upload(given.large, f"{bucket}/large")
                os.environ["HFYSTORE_CACHE"] = f"{cache}/large"
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    print_row("large", pool.apply(replica_memory, [f"{bucket}/large"]))
    finally:
        bucket.remove()


if __name__ == "__main__":
    main()
