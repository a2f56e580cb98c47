"""Filtered search of 100,000 passages beside unfiltered: time, and recall of the exact scan."""

from statistics import fmean, median

from common import parser
from scale import BATCH, DIM, Corpus
from timing import print_machine, print_row, timed

from hfystore import TokenStore

PASSAGES, LENGTH, QUERIES = 100_000, 40, 40


def main() -> None:
    given = parser(__doc__).parse_args()
    print_machine()
    corpus = Corpus(given.data / "scifact")
    store = TokenStore.create(given.banks / "filters", DIM, exist_ok=True)
    for first in range(len(store), PASSAGES, 10 * BATCH):
        numbers = range(first, first + 10 * BATCH)
        matrices = [m[:LENGTH] for n in numbers[::BATCH] for m in corpus.passages(n // BATCH)]
        store.add(map(str, numbers), matrices, [{"n": n, "name": f"p{n}"} for n in numbers])
    store.optimize()
    queries = list(zip(*corpus.queries(), strict=True))[:QUERIES]
    store.search(queries[0][0])
    print_row(
        "the first filter", {"ms": 1e3 * timed(store.search, queries[0][0], where={"n": 1})[0]}
    )
    for kept in (PASSAGES, PASSAGES // 2, PASSAGES // 20, PASSAGES // 1000):
        # Each query has a filter of its own, so that none is served from a cache.
        spans = [{"n": {"$gte": n, "$lt": n + kept}} for n in range(QUERIES)]
        calls = [
            (q, 10, w, span if kept < PASSAGES else None)
            for (q, w), span in zip(queries, spans, strict=True)
        ]
        with TokenStore.open(store.path) as fresh:
            fresh.search(queries[0][0], where={"n": {"$lt": 99_999}})
            runs = [timed(fresh.search, *call) for call in calls]
        exact = ({match.id for match in store.search(*call, exact=True)} for call in calls)
        pairs = zip(runs, exact, strict=True)
        recall = fmean(len({match.id for match in found} & true) / 10 for (_, found), true in pairs)
        figures = {"recall@10": recall, "ms": 1e3 * median(seconds for seconds, _ in runs)}
        print_row(f"{kept / PASSAGES:.1%} kept", figures)


if __name__ == "__main__":
    main()
