"""Ranking and answer measures."""

import string
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import ir_measures
import numpy as np
import regex
from ir_measures import RR, R, nDCG

_ARTICLES = {"a", "an", "the"}
_WORD = regex.compile(r"\p{Han}|[^\s\p{Han}]+")
_PUNCTUATION = regex.compile(r"(?!(?<=\d)\.\d)[\p{P}\p{S}]")  # but for a decimal point
_GROUPING = regex.compile(r"(?<=\d),(?=\d{3})")
_LONGEST_PHRASE = 5  # words


def ranking_measures(
    rankings: Mapping[str, Sequence[str]], relevant: Mapping[str, Mapping[str, int]]
) -> dict[str, float]:
    """Means over the queries of `rankings`, each a list of distinct ids, best first."""
    qrels = {query: dict(relevant[query]) for query in rankings}
    run = {query: {id_: -float(n) for n, id_ in enumerate(ids)} for query, ids in rankings.items()}
    wanted = {"ndcg@10": nDCG @ 10, "recall@10": R @ 10, "mrr@10": RR @ 10}
    means = ir_measures.calc_aggregate(wanted.values(), qrels, run)
    complete = [
        {id_ for id_, grade in qrels[query].items() if grade > 0} <= set(ids[:5])
        for query, ids in rankings.items()
    ]
    return {name: means[m] for name, m in wanted.items()} | {"all@5": float(np.mean(complete))}


def answer_words(text: str) -> list[str]:
    """As SQuAD compares answers: without case, punctuation or articles; Chinese by character."""
    kept = (
        c
        for c in text.casefold()
        if c not in string.punctuation and unicodedata.category(c)[0] != "P"
    )
    return [word for word in _WORD.findall("".join(kept)) if word not in _ARTICLES]


def contains(answer: str, golds: Sequence[str]) -> bool:
    """Whether a gold answer stands in the answer, as whole words.

    >>> contains("It was the Denver Broncos.", ["Denver Broncos"]), contains("In 1999.", ["99"])
    (True, False)
    """
    said = f" {' '.join(answer_words(answer))} "
    return any(f" {' '.join(words)} " in said for words in map(answer_words, golds) if words)


def answers_match(answer: str, golds: Sequence[str]) -> bool:
    """As `contains`, however punctuation is spaced. Of a gold sentence, 3/4 of the words will do.

    >>> answers_match("By 6-7% a year.", ["6 - 7 %"]), answers_match("It was 1,496.", ["496"])
    (True, False)
    """
    said, *wanted = (_PUNCTUATION.sub(" ", _GROUPING.sub("", text)) for text in (answer, *golds))
    words = set(answer_words(said))
    return contains(said, wanted) or any(
        len(gold) > _LONGEST_PHRASE and np.mean([word in words for word in gold]) >= 0.75
        for gold in map(answer_words, wanted)
    )


def token_f1(answer: str, golds: Sequence[str]) -> float:
    """The best F1 of shared words.

    >>> token_f1("the Broncos", ["Denver Broncos"])
    0.666...
    """
    said = Counter(answer_words(answer))
    return max(
        2 * (said & gold).total() / max(1, said.total() + gold.total())
        for gold in (Counter(answer_words(text)) for text in golds)
    )


def interval(values: Sequence[float], over: Sequence[float] | None = None) -> list[float]:
    """The mean and its 95% bootstrap interval; of the ratio to paired values `over`, if given."""
    top = np.asarray(values, float)
    bottom = np.ones_like(top) if over is None else np.asarray(over, float)
    draws = np.random.default_rng(0).integers(len(top), size=(2000, len(top)))
    ratios = top[draws].sum(1) / bottom[draws].sum(1).clip(1e-9)
    return [
        float(top.sum() / max(bottom.sum(), 1e-9)),
        *np.quantile(ratios, [0.025, 0.975]).tolist(),
    ]
