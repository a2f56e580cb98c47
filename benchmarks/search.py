"""Search through the index beside the exact scan: recall and time, one query at a time."""

from statistics import fmean, median

from common import bank_of, parser
from timing import print_machine, print_row, timed

from hfystore.evaluation import beir


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="scifact")
    arguments.add_argument("--questions", type=int, default=100)
    given = arguments.parse_args()
    print_machine()
    bank = bank_of(given, given.set)
    texts = [
        q.text for q in beir.sample(beir.read_questions(given.data / given.set), given.questions)
    ]
    bank.search("loads the model and the index")

    cold, warm = ([timed(bank.search, text) for text in texts] for _ in range(2))
    exact = [timed(bank.search, text, exact=True) for text in texts]
    encoding = [timed(bank.encoder.questions, [text]) for text in texts]
    recall = fmean(
        len({(hit.id, hit.start) for hit in fast} & {(hit.id, hit.start) for hit in slow}) / 10
        for (_, fast), (_, slow) in zip(cold, exact, strict=True)
    )
    runs = {"first time": cold, "again": warm, "exact": exact, "encoding alone": encoding}
    times = {name: 1e3 * median(seconds for seconds, _ in run) for name, run in runs.items()}
    print_row("median ms, encoding included", times)
    print_row(
        "against the exact scan",
        {"recall@10": recall, "times faster": times["exact"] / times["first time"]},
    )
    print_row("search_many", {"ms a query": 1e3 * timed(bank.search_many, texts)[0] / len(texts)})


if __name__ == "__main__":
    main()
