"""Evidence: the sentences that the HFY steps point at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from hfystore.documents.sentences import sentence_spans
from hfystore.records import Hit
from hfystore.retrieval.ranking import make_hit
from hfystore.retrieval.recollection import Recollection
from hfystore.store.arrow import Row

_WORD_SHARE = 0.5  # of a claim comes from matched words, the rest from the attention
_SHORTEST = 8  # tokens
_FAINTEST = 0.3  # of the strongest claim; weaker sentences distract more than they help


@dataclass(frozen=True)
class Sentence:
    row: Row  # its passage
    score: float  # its passage's
    first: int  # its tokens in the passage
    stop: int
    span: tuple[int, int]  # its characters in the passage
    claim: float

    @property
    def place(self) -> tuple[int, int]:
        return self.row["uid"], self.first

    def cut_to(self, tokens: int) -> "Sentence":
        """Its beginning, if it and its title have more than `tokens`."""
        stop = self.first + max(tokens - self.row["lead"], _SHORTEST)
        if stop >= self.stop:
            return self
        return replace(self, stop=stop, span=(self.span[0], int(self.row["spans"][stop - 1, 1])))


@dataclass(frozen=True)
class Excerpt:
    """The chosen sentences of one passage, in the order of the text."""

    sentences: list[Sentence]

    @property
    def row(self) -> Row:
        return self.sentences[0].row

    def positions(self) -> np.ndarray:
        """Which of the passage's tokens are injected: its title, then the sentences."""
        runs = [(0, self.row["lead"]), *((s.first, s.stop) for s in self.sentences)]
        return np.concatenate([np.arange(*run) for run in runs])

    def citations(self) -> list[Hit]:
        """One for each run of neighbouring sentences."""
        spans: list[tuple[int, int]] = []
        for sentence in self.sentences:
            start, end = sentence.span
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
        return [make_hit(self.row, self.sentences[0].score, span) for span in spans]


def choose_evidence(recollections: Sequence[Recollection], budget: int) -> list[Sentence]:
    """The strongest claims that fit in `budget` tokens, strongest first.

    Each recollection's best sentence is always taken: a hop is of no use without its link.
    """
    chosen: dict[tuple[int, int], Sentence] = {}
    lists = [sorted(_sentences(one), key=lambda s: -s.claim) for one in recollections]
    others = sorted((s for found in lists for s in found[1:]), key=lambda s: -s.claim)
    for found in filter(None, lists):
        chosen.setdefault(found[0].place, found[0])
    for sentence in others:
        if sentence.claim >= _FAINTEST and _size([*chosen.values(), sentence]) <= budget:
            chosen.setdefault(sentence.place, sentence)
    return list(chosen.values())


def group_by_passage(evidence: Sequence[Sentence]) -> list[Excerpt]:
    """The passage with the strongest sentence comes first."""
    order = list(dict.fromkeys(sentence.row["uid"] for sentence in evidence))
    ordered = sorted(evidence, key=lambda s: (order.index(s.row["uid"]), s.first))
    return [Excerpt(list(group)) for _, group in groupby(ordered, lambda s: s.row["uid"])]


def _size(sentences: Iterable[Sentence]) -> int:
    leads = {s.row["uid"]: s.row["lead"] for s in sentences}
    return sum(leads.values()) + sum(s.stop - s.first for s in sentences)


def _sentences(found: Recollection) -> list[Sentence]:
    """The sentences of the recalled passages. Claims are shares of the strongest one."""
    trace, probe = found.trace, found.scorer.probe
    # A passage that any step drops is out, unless the steps agree on none.
    kept = (trace.weights > 0).all(0)
    kept = kept if kept.any() else trace.weights[-2] > 0
    attention = trace.attention.cpu().numpy() @ probe.weights  # [tokens]
    starts, weights = found.layout.starts.tolist(), trace.weights[-2].tolist()
    by_words = max(_WORD_SHARE, found.scorer.query.fragments)
    sentences = []
    for memory in kept.nonzero()[:, 0].tolist():
        row, own = found.rows[memory], attention[starts[memory] :]
        pieces = split_sentences(row)
        title = own[: row["lead"]].sum() / len(pieces)  # a matching title speaks for all below it
        words = np.array([found.scorer.coverage(row["text"][slice(*span)]) for *_, span in pieces])
        words *= weights[memory] / max(words.sum(), 1e-9)
        for (first, stop, span), matched in zip(pieces, words, strict=True):
            claim = (1 - by_words) * (own[first:stop].sum() + title) + by_words * matched
            sentences.append(Sentence(row, found.scores[memory], first, stop, span, float(claim)))
    strongest = max((sentence.claim for sentence in sentences), default=0.0) or 1.0
    return [replace(sentence, claim=sentence.claim / strongest) for sentence in sentences]


def split_sentences(row: Row) -> list[tuple[int, int, tuple[int, int]]]:
    """Each sentence of a passage: its first token, the token after its last, its characters."""
    spans = sentence_spans(row["text"])
    # A token belongs to the sentence of its last character: its first may be a space.
    stops = np.searchsorted(row["spans"][:, 1], [end for _, end in spans], "right").tolist()
    pieces = list(zip([row["lead"], *stops], stops, spans, strict=False))
    return [piece for piece in pieces if piece[1] > piece[0]] or pieces[:1]
