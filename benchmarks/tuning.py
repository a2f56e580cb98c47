"""Ranking and abstention before and after `tune`, on questions that it never saw."""

import shutil
import tempfile
from dataclasses import asdict
from statistics import fmean

from common import TUNING_ARTICLES, article_of, bank_of, held_out, parser
from timing import print_row, timed

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.evaluation.measures import interval
from hfystore.evaluation.report import score_rankings

RUNS = ("scifact", "hotpotqa-100", "squad-dev", "squad-dev:paragraphs", "squad-dev:articles")
TAUGHT = {
    "paragraphs": lambda id_: int(id_.rpartition("p")[2]) % 2 == 0,
    "articles": lambda id_: article_of(id_) < TUNING_ARTICLES,
}


def measure(bank: Bank, questions: list[beir.Question], strangers: list[beir.Question]):
    def declined(some: list[beir.Question]) -> float:
        recollect, steps = bank.edition.retriever.recollect, bank.preset.steps
        return fmean(not recollect(q.text, (), steps, None, 0, True)[0].has_evidence for q in some)

    found = bank.search_many([q.text for q in questions], distinct=True)
    marks = [
        score_rankings([[hit.id for hit in hits]], [question])["ndcg@10"]
        for hits, question in zip(found, questions, strict=True)
    ]
    return marks, {"declined": declined(questions[:300]), "off-topic": declined(strangers[:300])}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--runs", nargs="+", default=RUNS)
    given = arguments.parse_args()
    for run in given.runs:
        name, _, with_pairs = run.partition(":")
        questions, pairs = beir.read_questions(given.data / name), None
        if name == "squad-dev":
            questions, taught = held_out(given.data / name), questions
        if with_pairs:
            is_taught = TAUGHT[with_pairs]
            pairs = [(q.text, id_) for q in taught for id_ in q.relevant if is_taught(id_)]
            questions = [q for q in questions if not any(map(is_taught, q.relevant))]
        questions = questions[:1500]
        other = "squad-dev" if name == "scifact" else "scifact"
        strangers = beir.sample(beir.read_questions(given.data / other), 300)
        with tempfile.TemporaryDirectory() as folder:
            bank = Bank.open(shutil.copytree(bank_of(given, name).path, f"{folder}/bank"))
            before, declined = measure(bank, questions, strangers)
            print_row(f"{run}, before", {"ndcg@10": fmean(before)} | declined)
            seconds, report = timed(bank.tune, pairs)
            print_row("  tune", asdict(report) | {"seconds": seconds})
            after, declined = measure(bank, questions, strangers)
            gain = interval([new - old for new, old in zip(after, before, strict=True)])
            print_row("  after", {"ndcg@10": fmean(after), "gain": gain} | declined)


if __name__ == "__main__":
    main()
