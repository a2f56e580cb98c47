"""One late-interaction store on one workload: build it once, then time each of its settings.

`frontier.py` runs this in a process for each system, as two of them need their own torch.
"""

import argparse
import json
import shutil
import time
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from workload import K, Workload

SECONDS_A_SETTING = 5  # a slow setting gets fewer queries, but at least FEWEST_QUERIES
FEWEST_QUERIES = 15


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def folded(query, weights):
    """For a store that sums dot products, scaling a query's rows weights them."""
    import torch

    return torch.from_numpy(query * (weights / weights.mean())[:, None])[None]


class Hfystore:
    settings = grid(effort=[0.03, 0.06, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0])

    def __init__(self, path):
        import lancedb  # noqa: F401  as for the others, imports are not part of the build

        import hfystore.store.views  # noqa: F401
        from hfystore import TokenStore

        self.path, self.kind = path, TokenStore

    def build(self, documents):
        with self.kind.create(self.path, documents[0].shape[1]) as store:
            store.add(map(str, range(len(documents))), documents)

    def open(self):
        self.store = self.kind.open(self.path)

    def prepare(self, query, weights):
        return query, K, weights

    def search(self, prepared, **setting):
        return [int(match.id) for match in self.store.search(*prepared, **setting)]


class FastPlaid:
    settings = grid(n_ivf_probe=[1, 4], n_full_scores=[40, 80, 160, 320]) + grid(
        n_ivf_probe=[8], n_full_scores=[1024, 4096]
    )
    prepare = staticmethod(folded)

    def __init__(self, path):
        from fast_plaid.search import FastPlaid

        self.path, self.kind = str(path), FastPlaid

    def build(self, documents):
        import torch

        self.kind(self.path, device="cpu").create(list(map(torch.from_numpy, documents)))

    def open(self):
        self.index = self.kind(self.path, device="cpu")

    def search(self, prepared, **setting):
        return [n for n, _ in self.index.search(prepared, K, show_progress=False, **setting)[0]]


class Warp:
    settings = (
        {},
        *grid(
            nprobe=[1, 2, 4, 16, 64],
            centroid_score_threshold=[0.0],
            t_prime=[None, 100_000],
            num_threads=[1, 2],
        ),
    )
    prepare = staticmethod(folded)

    def __init__(self, path):
        from xtr_warp import XTRWarp

        self.index = XTRWarp(str(path), device="cpu")

    def build(self, documents):
        import torch

        self.index.create(list(map(torch.from_numpy, documents)), "cpu", show_progress=False)

    def open(self):
        self.index.load("cpu", mmap=False)

    def search(self, prepared, **setting):
        if "nprobe" in setting:
            setting["bound"] = max(128, 2 * setting["nprobe"])
        return [n for n, _ in self.index.search(prepared, K, show_progress=False, **setting)[0]]


class LanceMultivector:
    settings = (*grid(nprobes=[2, 16], refine=[None, 4, 32]), {"nprobes": None, "refine": None})

    def __init__(self, path):
        import lancedb

        self.database = lancedb.connect(path)

    def build(self, documents):
        import pyarrow as pa
        from lancedb.index import IvfPq

        dim, tokens = documents[0].shape[1], sum(map(len, documents))
        items = pa.FixedSizeListArray.from_arrays(np.concatenate(documents).ravel(), dim)
        vectors = pa.ListArray.from_arrays(np.cumsum([0, *map(len, documents)]), items)
        rows = pa.table({"id": np.arange(len(documents)), "vector": vectors})
        config = IvfPq("cosine", num_partitions=round(tokens**0.5), num_sub_vectors=dim // 8)
        self.database.create_table("t", rows).create_index("vector", config=config)

    def open(self):
        self.table = self.database.open_table("t")

    def prepare(self, query, weights):
        """It normalises each row, so a weight can only be a number of repeats."""
        if weights.min() == weights.max():
            return query
        return query.repeat(np.round(3 * weights / weights.max()).astype(int), 0)

    def search(self, prepared, nprobes, refine):
        query = self.table.search(prepared).distance_type("cosine").limit(K)
        query = query.nprobes(nprobes) if nprobes else query.bypass_vector_index()
        query = query.refine_factor(refine) if refine else query
        return query.select(["id", "_distance"]).to_arrow()["id"].to_pylist()


SYSTEMS = {
    "hfystore": Hfystore,
    "fast-plaid": FastPlaid,
    "xtr-warp-rs": Warp,
    "lancedb": LanceMultivector,
}


def build_once(name: str, folder: Path, again: bool) -> float:
    """The processor seconds of the build, over all its threads."""
    record = folder / f"{name}.json"
    if again or not record.exists():
        shutil.rmtree(folder / name, ignore_errors=True)
        system = SYSTEMS[name](folder / name)
        documents = list(map(np.array, Workload.load(folder).documents()))
        began = time.process_time()
        system.build(documents)
        record.write_text(json.dumps(time.process_time() - began))
    return json.loads(record.read_text())


def measure(system, workload: Workload, setting: dict) -> dict:
    queries = [system.prepare(*query) for query in workload.queries()]
    times, found = [], []
    for query in queries:
        began = time.perf_counter()
        found.append(system.search(query, **setting))
        times.append(time.perf_counter() - began)
        if sum(times) > SECONDS_A_SETTING and len(times) >= FEWEST_QUERIES:
            break
    figures = {"recall": workload.recall(found), "ms": 1e3 * median(times), "queries": len(times)}
    return {"setting": setting} | figures


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("system", choices=SYSTEMS)
    arguments.add_argument("workload", type=Path)
    arguments.add_argument("--build-only", action="store_true")
    given = arguments.parse_args()
    result = {"build": build_once(given.system, given.workload, given.system == "hfystore")}
    if not given.build_only:
        workload = Workload.load(given.workload)
        system = SYSTEMS[given.system](given.workload / given.system)
        system.open()
        # A first pass lets every system load, compile and fill its caches.
        result["first"] = measure(system, workload, system.settings[5])
        result["points"] = [measure(system, workload, setting) for setting in system.settings]
    print(json.dumps(result))


if __name__ == "__main__":
    main()
