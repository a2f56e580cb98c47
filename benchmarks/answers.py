"""Right, wrong and declined answers, beside text RAG with the same model and instruction."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import peers
import sets
from common import banks_of, parser
from timing import print_machine, print_row

from hfystore import Bank
from hfystore.answering.answerer import Answerer, Draft
from hfystore.answering.composer import Composer
from hfystore.answering.grounding import says_it_is_absent
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner
from hfystore.documents.language import language_of
from hfystore.evaluation.report import completions
from hfystore.model.prompt import length

TOKENS = 64
OURS = {
    "hfystore": {},
    "as text": {"inject": "text"},
    "no verdict": {"abstain": False},
    # Softmax gives weight to the whole shortlist, so `k` is the number of passages.
    **{f"{k} passages": {"alpha": (1, 1.85), "k": k} for k in (1, 2, 3)},
}
SETS = ("manuals", "everyday", "nq-qed", "tatqa-dev")
Result = tuple[str | None, bool, int]  # the answer unless declined; if its evidence held it; tokens


def ours(bank: Bank, questions: list[sets.Question], settings: dict, answer: bool) -> list[Result]:
    """As `ask_many`, but each question has its own filter and history."""
    shared, drafts = AskOptions(max_new_tokens=TOKENS, **settings), []
    for question in questions:
        options = replace(shared, **question.options)
        planner = Planner(bank.edition.retriever, bank.preset, options)
        drafts.append(Draft(planner, options, planner.plan(question.text)))
    answers = Answerer(planner, shared).complete(drafts) if answer else [None] * len(drafts)
    return [
        (
            one.text if one and not one.abstained else None,
            any(question.is_answered_in(hit.id, hit.text) for hit in draft.sources),
            length(draft.plans[0].prompt or ()),
        )
        for question, draft, one in zip(questions, drafts, answers, strict=True)
    ]


def text_rag(bank: Bank, others: peers.Peers, questions: list, count: int) -> Iterator[Result]:
    """The reranked hybrid's best passages, laid out as ours. A follow-up joins the last one."""
    prompts, held = [], []
    for question in questions:
        _, history = AskOptions(**question.options).conversation()
        query = " ".join([*(text for _, text in history[-2:-1]), question.text])
        found = others.rank("reranked", query, question.options.get("where", {}).get("excerpt"))
        is_english = language_of(question.text, language_of(others.texts[found[0]])) == "en"
        composer = Composer(bank.encoder, question.text, history=history, is_english=is_english)
        prompts.append(composer.with_passages([others.texts[n] for n in reversed(found[:count])]))
        rows = [others.rows[n] for n in found[:count]]
        held.append(any(question.is_answered_in(row["id"], row["text"]) for row in rows))
    texts = completions(bank.encoder.model, prompts, TOKENS)
    return zip(texts, held, map(length, prompts), strict=True)


def outcome(question: sets.Question, text: str | None) -> str:
    """A model that says the text lacks the answer has declined, whichever system it is in."""
    if question.documents and text and question.is_right(text):
        return "right"
    if text is None or says_it_is_absent(text):
        return "declined" if question.documents else "absent, declined"
    return "wrong" if question.documents else "absent, invented"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=SETS)
    arguments.add_argument("--half", choices=sets.HALVES, default="report")
    arguments.add_argument("--questions", type=int, default=100)
    arguments.add_argument("--systems", nargs="+", default=["hfystore", "rag-1", "rag-3"])
    arguments.add_argument("--evidence-only", action="store_true", help="generate nothing")
    given = arguments.parse_args()
    print_machine()
    for name in given.sets:
        banks = list(banks_of(given, name, given.half, given.questions))
        rivals = [peers.Peers(bank, given.banks) for bank, _ in banks]
        questions = [question for _, own in banks for question in own]
        for system in given.systems:
            results: list[Result] = []
            for (bank, own), others in zip(banks, rivals, strict=True):
                if system in OURS:
                    results += ours(bank, own, OURS[system], not given.evidence_only)
                else:
                    results += text_rag(bank, others, own, int(system.removeprefix("rag-")))
            marked = [(q, outcome(q, r[0]), *r) for q, r in zip(questions, results, strict=True)]
            figures = {} if given.evidence_only else Counter(sorted(one[1] for one in marked))
            figures = dict(figures) | {
                "evidence holds it": fmean(held for q, _, _, held, _ in marked if q.documents),
                "prompt tokens": round(fmean(tokens for *_, tokens in marked if tokens)),
            }
            print_row(f"{name}, {system}", figures)
            if not given.evidence_only:  # to be read
                lines = (json.dumps([q.text, *rest], ensure_ascii=False) for q, *rest in marked)
                (given.banks / f"{name}-{given.half}-{system}.jsonl").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
