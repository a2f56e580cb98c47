"""The answer's loss with the aligned state, beside no memory and text, trained alike or not."""

from functools import cache

import numpy as np
import torch
from common import bank_of, parser
from sets import article_of
from timing import print_row, timed

from hfystore.answering.adapter import Adapter
from hfystore.answering.composer import Composer
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner
from hfystore.evaluation import beir
from hfystore.evaluation.measures import interval
from hfystore.evaluation.report import completions, mark_answers
from hfystore.learning import joint

TRAINING_ARTICLES = 36  # of 48


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(model="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("--steps", type=int, default=160)
    arguments.add_argument("--questions", type=int, default=400)
    given = arguments.parse_args()
    edition = bank_of(given, "squad-dev").edition
    sides: tuple[list, list] = [], []
    for question in beir.sample(beir.read_questions(given.data / "squad-dev"), None):
        sides[article_of(next(iter(question.relevant))) >= TRAINING_ARTICLES].append(question)
    seen, unseen = sides[0], sides[1][: given.questions]
    lessons, exam = (
        joint.gather(edition, [(q.text, q.answers[0]) for q in side]) for side in (seen, unseen)
    )

    @cache
    def planned(question: str, inject: str):
        if inject == "none":
            return Composer(edition.encoder, question, always_instruct=True).bare()
        options = AskOptions(inject=inject, abstain=False)
        return Planner(edition.retriever, edition.preset, options).plan(question).prompt

    @torch.no_grad()
    def judge(name: str, model, prompt) -> np.ndarray:
        """The loss leaves out the token that ends the turn."""
        prompts, answers = list(map(prompt, exam)), [example.answer[:-1] for example in exam]
        batches = (slice(at, at + 16) for at in range(0, len(exam), 16))
        losses = torch.cat([model.losses(prompts[b], answers[b]) for b in batches]).numpy()
        figures = {"loss": interval(losses)}
        if name.startswith("trained"):
            texts = completions(model, prompts, 12)
            figures["f1"] = interval(mark_answers(texts, unseen)["f1"])
        print_row(name, figures)
        return losses

    trained = {}
    for inject in ("aligned", "none", "text"):
        torch.manual_seed(0)
        adapter = Adapter(edition.encoder, for_training=True)

        def prompt(example, inject=inject):
            return planned(example.question, inject)

        judge(f"untrained, {inject}", edition.encoder.model, prompt)
        if inject == "aligned":
            print_row(
                "  warm-up", {"seconds": timed(joint.warm_up, adapter, lessons, given.steps)[0]}
            )

            def prompt(example, adapter=adapter):
                return joint.aligned_prompt(edition, adapter, example)

        print_row(
            "  training", {"seconds": timed(joint.fit, adapter, lessons, prompt, given.steps)[0]}
        )
        trained[inject] = judge(f"trained, {inject}", adapter.model, prompt)
    closed = trained["none"] - trained["aligned"], trained["none"] - trained["text"]
    print_row("share of the gap closed", {"all trained": interval(*closed)})


if __name__ == "__main__":
    main()
