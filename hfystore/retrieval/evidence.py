"""Evidence: the passages that the HFY steps recall, whole wherever they fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch

from hfystore.documents.outline import Block, Kind, outline
from hfystore.documents.sentences import sentence_spans
from hfystore.hopfield import entmax
from hfystore.records import Hit
from hfystore.retrieval.copies import content_of
from hfystore.retrieval.follow_up import starts_with_pronoun
from hfystore.retrieval.ranking import make_hit
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.revisions import rivals_of
from hfystore.retrieval.scoring import Hybrid
from hfystore.store.arrow import Row
from hfystore.times import spell_time

_WORD_SHARE = 0.5  # of a claim comes from matched words, the rest from the attention
_CLAIM_ALPHA, _CLAIM_BETA = 1.5, 3.0  # of the entmax over a passage's sentences
_CLOSE, _WORTH_ADDING = 0.75, 0.15  # shares of the best score, and of the query's terms
_LONG_TABLE, _FEW_ROWS = 16, 4
_LEAST_ROOM = 48  # tokens; in less, a cut passage would say too little
_SHORTEST = 8  # tokens of the best sentence, in the tightest window


class Sentence(NamedTuple):
    """A sentence, list item or table row of a passage."""

    first: int  # its tokens
    stop: int
    start: int  # its characters
    end: int
    claim: float = 0.0  # how well it matches, as a share of the passage's best


@dataclass(frozen=True)
class Excerpt:
    """A passage, or some of its sentences in the order of the text."""

    row: Row
    score: float
    sentences: list[Sentence]
    is_link: bool = False  # the best of the question's search, or of a hop's
    is_dated: bool = False  # one of several notes that revise each other

    def __len__(self) -> int:
        """In tokens, with the passage's title."""
        return self.row["lead"] + sum(one.stop - one.first for one in self.sentences)

    @property
    def day(self) -> str:
        return str(spell_time(self.row["updated"]))[:10]

    def positions(self) -> np.ndarray:
        """Which of the passage's tokens are injected: its title, then the sentences."""
        runs = [(0, self.row["lead"]), *((one.first, one.stop) for one in self.sentences)]
        return np.concatenate([np.arange(*run) for run in runs])

    def text_of(self, sentence: Sentence) -> str:
        return self.row["text"][sentence.start : sentence.end]

    def hits(self, sentences: Iterable[Sentence] | None = None) -> list[Hit]:
        """One for each run of neighbours among its sentences, or among those given."""
        spans: list[tuple[int, int]] = []
        for one in sorted(self.sentences if sentences is None else sentences):
            start = spans.pop()[0] if spans and spans[-1][1] == one.start else one.start
            spans.append((start, one.end))
        return [make_hit(self.row, self.score, span) for span in spans]


def choose_evidence(recollections: Sequence[Recollection], budget: int, room: int) -> list[Excerpt]:
    """The passages to which entmax gives weight, best first, in `budget` tokens.

    The best sentence of each recollection is always taken: a hop is of no use without its link.
    It is shortened only if it would not fit in the model's `room`.
    """
    waiting: dict[object, Excerpt] = {}
    for group in zip_longest(*map(_recalled, recollections)):
        for excerpt in filter(None, group):
            waiting.setdefault(content_of(make_hit(excerpt.row, 0.0)), excerpt)
    evidence, left = [], min(budget, room)
    links = sum(excerpt.is_link for excerpt in waiting.values())
    for excerpt in waiting.values():
        share = left // max(1, links) if excerpt.is_link else left
        links -= excerpt.is_link
        if (is_look_up := _is_look_up(excerpt)) or len(excerpt) > share:
            excerpt = _cut(excerpt, share, with_neighbours=not is_look_up)
            if not excerpt.is_link and not len(excerpt) <= share >= _LEAST_ROOM:
                continue
        evidence.append(_shortened(excerpt, room) if len(excerpt) > room else excerpt)
        left -= len(evidence[-1])
    return evidence


def split_sentences(row: Row) -> list[Sentence]:
    spans = sentence_spans(row["text"])
    # A token belongs to the sentence of its last character: its first may be a space.
    stops = np.searchsorted(row["spans"][:, 1], [end for _, end in spans], "right").tolist()
    runs = zip([row["lead"], *stops], stops, spans, strict=False)
    sentences = [Sentence(first, stop, *span) for first, stop, span in runs]
    return [one for one in sentences if one.stop > one.first] or sentences[:1]


def _recalled(found: Recollection) -> Iterator[Excerpt]:
    """Whole passages, each sentence with its claim."""
    trace, scorer = found.trace, found.scorer
    attention = trace.attention.cpu().numpy() @ scorer.probe.weights  # [tokens]
    starts, by_words = found.layout.starts.tolist(), max(_WORD_SHARE, scorer.query.fragments)
    chosen = _chosen(found)
    rivals = rivals_of(found, chosen[0]) if chosen and not found.encoder.is_bare else []
    dated = [chosen[0], *rivals] if rivals else []
    for rank, memory in enumerate(dict.fromkeys([*dated, *chosen])):
        row, own = found.rows[memory], attention[starts[memory] :]
        sentences = split_sentences(row)
        looks = np.array([own[one.first : one.stop].sum() for one in sentences])
        words = np.array([scorer.coverage(row["text"][one.start : one.end]) for one in sentences])
        claims = (1 - by_words) * _shares(looks) + by_words * _shares(words)
        claims = (claims / max(claims.max(), 1e-9)).tolist()
        sentences = [
            one._replace(claim=claim) for one, claim in zip(sentences, claims, strict=True)
        ]
        yield Excerpt(row, found.scores[memory], sentences, rank == 0, memory in dated)


def _chosen(found: Recollection) -> list[int]:
    """The memories that every step gives weight; and one for what they all leave of the query.

    Passages under one title can fill the support by matching the same few words.
    """
    kept = (found.trace.weights > 0).all(0)
    chosen = (kept if kept.any() else found.trace.weights[-2] > 0).nonzero()[:, 0].tolist()
    if not (chosen and isinstance(found.scorer, Hybrid)):
        return chosen
    held = found.scorer.term_counts(found.memories) > 0  # [memories, terms]
    is_close = np.array(found.scores) > _CLOSE * found.scores[0]
    adds = is_close * ((held & ~held[chosen].any(0)) @ found.scorer.term_weights)
    return [chosen[0], int(adds.argmax()), *chosen[1:]] if adds.max() > _WORTH_ADDING else chosen


def _shares(values: np.ndarray) -> np.ndarray:
    return values / max(values.sum(), 1e-9)


def _support(whole: Excerpt) -> list[int]:
    """The sentences to which entmax gives weight, best first."""
    claims = torch.tensor([one.claim for one in whole.sentences])
    weights = entmax(_CLAIM_BETA * claims, _CLAIM_ALPHA)
    return [n for n in claims.argsort(descending=True, stable=True).tolist() if weights[n]]


def _is_look_up(whole: Excerpt) -> bool:
    """Whether a few rows of a long table are asked for. Among many, a model slips by a line."""
    is_row = [whole.text_of(one).lstrip().startswith("|") for one in whole.sentences]
    if sum(is_row) < _LONG_TABLE:
        return False
    best, *others = _support(whole)
    return is_row[best] and best > is_row.index(True) and len(others) < _FEW_ROWS


def _cut(whole: Excerpt, tokens: int, with_neighbours: bool) -> Excerpt:
    """The support, then its neighbours, as far as they fit."""
    sentences, (best, *others) = whole.sentences, _support(whole)
    above, below = _structure(whole)

    def excerpt(numbers: set[int]) -> Excerpt:
        return replace(whole, sentences=[sentences[n] for n in sorted(numbers)])

    chosen = {best} | above[best]
    neighbours = [n + step for n in (best, *others) for step in (1, -1) if with_neighbours]
    for n in (*below[best], *others, *neighbours):
        if 0 <= n < len(sentences) and len(excerpt(more := chosen | {n} | above[n])) <= tokens:
            chosen = more
    return excerpt(chosen)


def _structure(whole: Excerpt) -> tuple[list[set[int]], list[list[int]]]:
    """For each sentence: those that it needs, and those that it introduces.

    It needs its term, lead-in or header, and the sentence to which its "it" points.
    """
    text, starts = whole.row["text"], [one.start for one in whole.sentences]
    above, below = [set[int]() for _ in starts], [list[int]() for _ in starts]

    def within(start: int, end: int) -> range:
        first = int(np.searchsorted(starts, start, "right")) - 1
        return range(max(first, 0), int(np.searchsorted(starts, end)))

    blocks: list[Block] = outline(text)
    while blocks:
        blocks += (block := blocks.pop()).children
        if block.children:
            label, children = within(*block.label(text)), within(block.end, block.stop)
            for n in children:
                above[n].update(label)
            for n in label if block.kind is not Kind.HEADER else ():
                below[n] += children
    for n, sentence in enumerate(whole.sentences[1:], 1):
        if starts_with_pronoun(whole.text_of(sentence)):
            above[n].add(n - 1)
    return above, below


def _shortened(excerpt: Excerpt, tokens: int) -> Excerpt:
    """The beginning of its best sentence."""
    best, row = max(excerpt.sentences, key=lambda one: one.claim), excerpt.row
    stop = min(best.stop, best.first + max(tokens - row["lead"], _SHORTEST))
    end = int(row["spans"][stop - 1, 1]) if stop < best.stop else best.end
    return replace(excerpt, sentences=[best._replace(stop=stop, end=end)])
