"""How well a bank ranks and answers a set of questions."""

from collections.abc import Sequence
from typing import Any

from hfystore.collection import Collection
from hfystore.errors import InputError
from hfystore.evaluation.beir import Question
from hfystore.evaluation.measures import contains, interval, ranking_measures, token_f1
from hfystore.model.language_model import LanguageModel
from hfystore.model.prompt import Prompt, length

ANSWER_TOKENS = 48
_BATCH = 16


def evaluate_ranking(
    bank: Collection, questions: Sequence[Question], **options: Any
) -> dict[str, float]:
    """`options` go to `search_many`. A document ranks where its best passage does."""
    wanted = {
        id_ for question in questions for id_, grade in question.relevant.items() if grade > 0
    }
    if not bank.holds(wanted):
        raise InputError("the bank holds none of the relevant documents: ingest corpus.jsonl first")
    found = bank.search_many([q.text for q in questions], k=10, distinct=True, **options)
    return score_rankings([[hit.id for hit in hits] for hits in found], questions)


def score_rankings(
    rankings: Sequence[Sequence[str]], questions: Sequence[Question]
) -> dict[str, float]:
    by_id = {question.id: ids for question, ids in zip(questions, rankings, strict=True)}
    return ranking_measures(by_id, {question.id: question.relevant for question in questions})


def evaluate_answers(
    bank: Collection, questions: Sequence[Question], **options: Any
) -> dict[str, Any]:
    """Each measure's mean and 95% interval. `options` go to `ask_many`; an abstention is wrong."""
    answers = bank.ask_many([q.text for q in questions], max_new_tokens=ANSWER_TOKENS, **options)
    marks = mark_answers(["" if a.abstained else a.text for a in answers], questions)
    marks["abstained"] = [answer.abstained for answer in answers]
    return {name: interval(values) for name, values in marks.items()}


def mark_answers(texts: Sequence[str], questions: Sequence[Question]) -> dict[str, Sequence[float]]:
    pairs = list(zip(texts, (question.answers for question in questions), strict=True))
    return {
        "contained": [contains(*pair) for pair in pairs],
        "f1": [token_f1(*pair) for pair in pairs],
    }


def completions(model: LanguageModel, prompts: Sequence[Prompt], tokens: int) -> list[str]:
    """Plain greedy answers to prompts of any kind: nothing is judged or declined."""
    ids = [list[int]() for _ in prompts]
    order = sorted(range(len(prompts)), key=lambda n: length(prompts[n]))
    for batch in (order[at : at + _BATCH] for at in range(0, len(order), _BATCH)):
        for step in model.generate([prompts[n] for n in batch], tokens):
            for n, token in zip(batch, step, strict=True):
                ids[n] += [] if token is None else [token]
    return [model.vocabulary.plain.decode(own).strip() for own in ids]
