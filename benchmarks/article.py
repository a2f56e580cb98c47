"""The article's Fricandó weights, and its nine conditions beside our default on many questions."""

from statistics import fmean

from common import bank_of, bank_path, held_out, parser
from timing import print_row

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.evaluation.conditions import condition_prompts
from hfystore.evaluation.measures import interval
from hfystore.evaluation.report import ANSWER_TOKENS, completions, evaluate_answers, mark_answers
from hfystore.model.prompt import length
from hfystore.settings import PAPER


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(model=PAPER.model)
    arguments.add_argument("--set", default="xquad-en")
    arguments.add_argument("--questions", type=int, default=100)
    given = arguments.parse_args()

    fricando = Bank.create(
        bank_path(given, "fricando", "paper"), given.model, 6, "paper", exist_ok=True
    )
    fricando.ingest(given.data / "fricando" / "corpus.jsonl")
    recall = fricando.recall(beir.read_questions(given.data / "fricando")[0].text, alpha=1.8)
    weights = sorted(zip(recall.ids, recall.weights[0].tolist(), strict=True))
    print_row("Fricandó, six layers, alpha 1.8", {id_: f"{weight:.3g}" for id_, weight in weights})

    paper, questions = (
        bank_of(given, given.set, "paper"),
        held_out(given.data / given.set, given.questions),
    )
    prompts = [condition_prompts(paper, question.text) for question in questions]
    for name in prompts[0]:
        own = [conditions[name] for conditions in prompts]
        texts = completions(paper.encoder.model, own, ANSWER_TOKENS)
        figures = {key: interval(values) for key, values in mark_answers(texts, questions).items()}
        print_row(name, figures | {"prompt tokens": round(fmean(map(length, own)))})
    print_row("our default", evaluate_answers(bank_of(given, given.set), questions))


if __name__ == "__main__":
    main()
