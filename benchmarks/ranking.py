"""Ranking beside BM25 and MiniLM, with default settings."""

import unicodedata

from common import bank_of, parser
from peers import Bm25, MiniLm
from timing import print_row

from hfystore.evaluation import beir
from hfystore.evaluation.report import evaluate_ranking, score_rankings

SETS = ("scifact", "hotpotqa-100", "squad-dev", "xquad-en", "xquad-es", "xquad-zh")
LANGUAGES = {"xquad-es": "spanish", "xquad-zh": "chinese"}


def hastily_typed(question: beir.Question) -> beir.Question:
    """In lower case, without accents or question marks."""
    letters = unicodedata.normalize("NFD", question.text.lower())
    text = "".join(c for c in letters if not unicodedata.combining(c) and c not in "?¿？")
    return beir.Question(question.id, text, question.relevant)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=SETS)
    given = arguments.parse_args()
    for name in given.sets:
        documents = list(beir.read_corpus(given.data / name))
        questions = beir.read_questions(given.data / name)
        print(f"\n{name}: {len(documents):,} documents, {len(questions):,} questions")
        with bank_of(given, name) as bank:
            print_row("hfystore", evaluate_ranking(bank, questions))
            if name in ("hotpotqa-100", "xquad-en", "xquad-es"):
                print_row(
                    "hfystore, hastily typed",
                    evaluate_ranking(bank, [*map(hastily_typed, questions)]),
                )
            if name in ("hotpotqa-100", "xquad-en"):
                print_row("hfystore, one hop", evaluate_ranking(bank, questions, hops=1))
        peers = {
            "bm25s": Bm25(documents, LANGUAGES.get(name, "english")),
            "MiniLM": MiniLm(documents),
        }
        for label, peer in peers.items():
            found = peer.search([question.text for question in questions], 10)
            print_row(label, score_rankings([[str(d.id) for d in row] for row in found], questions))


if __name__ == "__main__":
    main()
