"""nDCG@10 beside the peers, and what each signal adds. Settings are the defaults."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

import numpy as np
import peers
import sets
from common import banks_of, parser
from timing import print_row

from hfystore import Bank
from hfystore.weights import ScoreWeights

PARTS = ("no terms", "no keys", "no embedder", "with a reranker")


def ndcg(question: sets.Question, passages: Iterable[tuple[str, str]]) -> float:
    """Of (id, text) pairs, best first. Without quotes, a document ranks as its best passage."""
    ranked: dict = {}
    for place, (id_, text) in enumerate(passages):
        ranked.setdefault(place if question.quotes else id_, question.target_in(id_, text))
    targets, gains = list(ranked.values())[:10], 1 / np.log2(np.arange(2, 12))
    found = sum(gains[targets.index(target)] for target in set(targets) - {None})
    return float(found / gains[: len(question.quotes or question.documents)].sum())


def search(bank: Bank, questions: list[sets.Question], hops: int = 0) -> list[list]:
    distinct = not questions[0].quotes
    return bank.search_many([one.text for one in questions], 12, distinct=distinct, hops=hops)


def marks(questions: list[sets.Question], found: list[list]) -> list[float]:
    pairs = zip(questions, found, strict=True)
    return [ndcg(question, ((hit.id, hit.text) for hit in hits)) for question, hits in pairs]


def without(bank: Bank, part: str) -> Bank:
    """Another handle, whose score lacks a signal. The others share out its weight."""
    encoder, other = bank.encoder, Bank.open(bank.path)
    if part == "no embedder":
        other.edition.loaded = replace(encoder, embedder=None)
        return other
    score = encoder.weights.score
    shares = np.where((np.arange(6) < 3) == (part == "no terms"), score.shares, 0.0)
    weights = ScoreWeights((shares / shares.sum()).tolist(), score.meaning)
    other.edition.loaded = replace(encoder, weights=replace(encoder.weights, score=weights))
    return other


def reranked(question: sets.Question, hits: list) -> list:
    texts = [f"{hit.title or ''} {hit.heading or ''}\n{hit.text}".strip() for hit in hits]
    logits = peers.model_named(peers.CROSS_ENCODER).logits(question.text, texts)
    return [hits[n] for n in np.argsort(-logits)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=[*sets.ENGLISH, *sets.LANGUAGES])
    arguments.add_argument("--half", choices=sets.HALVES, default="report")
    arguments.add_argument("--questions", type=int, default=200)
    arguments.add_argument("--systems", nargs="*", default=[*peers.NAMES, *PARTS])
    given, means = arguments.parse_args(), defaultdict(list)
    for name in given.sets:
        scores = defaultdict(list)
        for bank, questions in banks_of(given, name, given.half, given.questions):
            questions = [one for one in questions if one.documents]
            scores["hfystore"] += marks(questions, found := search(bank, questions))
            if name == "hotpotqa-100":
                scores["one hop"] += marks(questions, search(bank, questions, hops=1))
            others = peers.Peers(bank, given.banks, sets.LANGUAGES.get(name, "english"))
            for system in given.systems:
                if system in peers.NAMES:
                    for question in questions:
                        rows = (others.rows[n] for n in others.rank(system, question.text))
                        scores[system].append(ndcg(question, ((r["id"], r["text"]) for r in rows)))
                elif system == "with a reranker":
                    scores[system] += marks(questions, list(map(reranked, questions, found)))
                else:
                    scores[system] += marks(questions, search(without(bank, system), questions))
        figures = {system: fmean(values) for system, values in scores.items()}
        print_row(f"{name} ({len(scores['hfystore'])})", figures)
        for system in ("hfystore", *given.systems) if name in sets.ENGLISH else ():
            means[system].append(figures[system])
    print_row("mean of the English sets", {system: fmean(own) for system, own in means.items()})


if __name__ == "__main__":
    main()
