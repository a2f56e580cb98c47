"""A TokenStore at 2 and at 20 million tokens: time at equal recall, and memory.

The vectors are synthetic. A passage has the words of a SciFact abstract's first 160, with a third
of them drawn anew by the corpus's word frequencies. A token is its word's vector plus noise.
"""

import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import parser
from timing import print_machine, print_row, timed
from torch.nn.functional import normalize

from hfystore import TokenStore
from hfystore.evaluation import beir

DIM, LENGTH, BATCH, QUERIES, QUERY_LENGTH = 128, 160, 1250, 100, 12
EFFORTS = (0.25, 0.5, 1, 2, 4)


def megabytes(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


class Corpus:
    def __init__(self, folder: Path) -> None:
        numbers: dict[str, int] = {}
        texts = (re.findall(r"\w+", d.text.lower()) for d in beir.read_corpus(folder))
        words = [[numbers.setdefault(w, len(numbers)) for w in text] for text in texts]
        self.abstracts = torch.tensor(np.array([np.resize(one, LENGTH) for one in words]))
        torch.manual_seed(0)
        self.words, self.noise = torch.randn(len(numbers), DIM), 0.6 * torch.randn(1 << 16, DIM)
        holding = np.bincount(np.concatenate([np.unique(row) for row in self.abstracts]))
        self.rarity = np.log((len(words) + 1) / (holding + 0.5))

    def vectors(self, words: torch.Tensor) -> torch.Tensor:
        noise = self.noise[torch.randint(len(self.noise), words.shape)]
        return normalize(noise.add_(self.words[words]), dim=-1)

    def passages(self, batch: int) -> torch.Tensor:
        torch.manual_seed(batch + 1)
        words = self.abstracts[torch.randint(len(self.abstracts), (BATCH,))]
        drawn = self.abstracts.flatten()[torch.randint(self.abstracts.numel(), words.shape)]
        return self.vectors(words.where(torch.rand(words.shape) > 1 / 3, drawn))

    def queries(self) -> tuple[torch.Tensor, np.ndarray]:
        """Runs of words from the abstracts, weighted by rarity."""
        torch.manual_seed(0)
        words = self.abstracts[torch.randperm(len(self.abstracts))[:QUERIES], 20:][:, :QUERY_LENGTH]
        return self.vectors(words), self.rarity[words].astype(np.float32)


def true_scores(folder: Path, batches: int) -> np.ndarray:
    """[passages, queries], by float32 MaxSim."""
    corpus = Corpus(folder)
    queries, weights = corpus.queries()
    parts = (part for batch in range(batches) for part in corpus.passages(batch).split(25))
    best = ((part @ queries.flatten(0, 1).T).amax(1).view(-1, *weights.shape) for part in parts)
    return np.concatenate([(part.numpy() * weights).sum(2) for part in best])


def ingest(folder: Path, path: Path, batches: int) -> dict:
    corpus, seconds = Corpus(folder), 0.0
    shutil.rmtree(path, ignore_errors=True)
    with TokenStore.create(path, DIM) as store:
        for batch in range(batches):
            ids = map(str, range(batch * BATCH, (batch + 1) * BATCH))
            seconds += timed(store.add, ids, corpus.passages(batch))[0]
        figures = {"seconds": round(seconds), "peak MB": megabytes("VmHWM")}
        figures["optimize, seconds"] = round(timed(store.optimize)[0])
        return figures | {"MB on disk": store.info()["bytes"] >> 20}


def search(path: Path, queries: np.ndarray, weights: np.ndarray, truth: np.ndarray) -> None:
    """Each effort starts with an empty cache, and sees each query once."""
    with TokenStore.create(path.with_name("scale-idle"), DIM, exist_ok=True) as small:
        small.add(["a"], queries[:1])
        small.search(queries[0])
    idle = megabytes("VmRSS")
    for effort in EFFORTS:
        with TokenStore.open(path) as store:
            store.search(queries[0][:1])
            runs = [
                timed(store.search, q, 10, w, effort=effort)
                for q, w in zip(queries, weights, strict=True)
            ]
            found = np.array([[int(match.id) for match in matches] for _, matches in runs])
            figures = {"recall@10": float((found[:, :, None] == truth[:, None]).any(2).mean())}
            figures["ms"] = 1e3 * median(seconds for seconds, _ in runs)
            print_row(f"  effort {effort}", figures | {"MB added": megabytes("VmRSS") - idle})


def in_a_new_process(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--millions", type=int, nargs="+", default=[2, 20])
    arguments.add_argument("--search-only", action="store_true", help="use the last run's stores")
    given = arguments.parse_args()
    print_machine()
    folder, (queries, weights) = given.data / "scifact", Corpus(given.data / "scifact").queries()
    sizes = {millions: millions * 10**6 // (BATCH * LENGTH) for millions in given.millions}
    if not (scores := given.banks / f"scale-{max(sizes)}.npy").exists():
        np.save(scores, true_scores(folder, max(sizes.values())))
    for millions, batches in sizes.items():
        path = given.banks / f"scale-{millions}"
        figures = {} if given.search_only else in_a_new_process(ingest, folder, path, batches)
        print_row(f"{millions}M tokens", figures)
        truth = np.argsort(-np.load(scores)[: batches * BATCH].T)[:, :10]
        in_a_new_process(search, path, queries.numpy(), weights, truth)


if __name__ == "__main__":
    main()
