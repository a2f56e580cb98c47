"""Answers from injected states beside text RAG, with the same model, instruction and decoding."""

from functools import cache
from statistics import fmean, median

import numpy as np
from common import bank_of, held_out, parser
from peers import MiniLm
from timing import print_machine, print_row, timed

from hfystore.answering.answerer import Answerer
from hfystore.answering.composer import Composer
from hfystore.answering.options import AskOptions
from hfystore.answering.text import complete
from hfystore.evaluation import beir
from hfystore.evaluation.measures import interval
from hfystore.evaluation.report import ANSWER_TOKENS, mark_answers
from hfystore.model.prompt import Prompt, length

SYSTEMS = ("states", "text", "none", "rag-5", "rag-1")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="squad-dev")
    arguments.add_argument("--questions", type=int, default=300)
    arguments.add_argument("--timed", type=int, default=30, help="questions timed one at a time")
    arguments.add_argument("--systems", nargs="+", default=SYSTEMS, choices=SYSTEMS)
    given = arguments.parse_args()
    print_machine()
    bank = bank_of(given, given.set)
    model, questions = bank.encoder.model, held_out(given.data / given.set, given.questions)
    minilm = cache(lambda: MiniLm(list(beir.read_corpus(given.data / given.set))))

    def prompt_of(system: str, question: str) -> Prompt | None:
        """Retrieval included. None is an abstention, which counts as a wrong answer."""
        if not system.startswith("rag"):
            return (
                Answerer(bank.edition.retriever, bank.preset, AskOptions(inject=system))
                .plan(question)
                .prompt
            )
        (found,) = minilm().search([question], int(system[-1]))
        context = "\n\n".join(f"{document.title}\n{document.text}" for document in found)
        return Composer(bank.encoder, question).with_context([context])

    def first_token(system: str, question: str) -> None:
        next(model.generate([prompt_of(system, question)], 1), None)

    answered = [q.text for q in questions[: given.timed] if prompt_of("states", q.text)]
    if answered:
        rounds = [
            [timed(first_token, s, text)[0] for s in given.systems]
            for text in answered[:1] + answered
        ]
        times = [1e3 * median(column) for column in zip(*rounds[1:], strict=True)]
        print_row("median ms to the first token", dict(zip(given.systems, times, strict=True)))

    marks = {}
    for system in given.systems:
        prompts = [prompt_of(system, question.text) for question in questions]
        asked = [prompt for prompt in prompts if prompt]
        texts = iter(complete(model, asked, AskOptions(max_new_tokens=ANSWER_TOKENS)))
        marks[system] = mark_answers(
            [next(texts).shown if prompt else "" for prompt in prompts], questions
        )
        figures = {name: interval(values) for name, values in marks[system].items()}
        size = {
            "prompt tokens": round(fmean(map(length, asked))),
            "declined": len(prompts) - len(asked),
        }
        print_row(system, figures | size)
    ours = marks.pop("states", {})
    for system, theirs in marks.items() if ours else ():
        print_row(f"states / {system}", {name: interval(ours[name], theirs[name]) for name in ours})
        gaps = {name: np.subtract(ours[name], theirs[name], dtype=float) for name in ours}
        print_row(
            f"states - {system}", {name: interval(gap.tolist()) for name, gap in gaps.items()}
        )


if __name__ == "__main__":
    main()
