"""What `tune` learns from: a question, the passage that it should find, and that one's rivals."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hfystore.errors import InputError
from hfystore.retrieval.encoder import Question
from hfystore.retrieval.evidence import split_sentences
from hfystore.retrieval.query import weigh_by_rarity
from hfystore.retrieval.ranking import Searcher
from hfystore.retrieval.scoring import Hybrid
from hfystore.retrieval.terms import family, passage_terms
from hfystore.store.snapshot import Snapshot
from hfystore.values import check_ids, check_query

_MOST_PAIRS, _MOST_CUES = 4000, 1500
_CUE_TOKENS = (8, 60)


@dataclass(frozen=True)
class Pair:
    text: str
    rows: np.ndarray  # the passages that count as right
    rest: tuple[int, np.ndarray, np.ndarray] | None = None  # of a cue's: tokens, terms, counts


@dataclass(frozen=True)
class Contest:
    """The first passage is the right one. Nothing here depends on a projection or a tuning."""

    rows: np.ndarray  # [passages]
    lengths: list[int]
    leads: Tensor  # [passages]
    soft_halves: Tensor  # [passages, 1]
    term_halves: Tensor
    counts: Tensor  # [passages, terms]
    states: Tensor  # [query tokens, hidden]
    weights: Tensor  # [query tokens]
    term_weights: Tensor  # [terms]
    families: Tensor
    anchors: Tensor  # [terms, 2]
    fragments: float


def labelled(snapshot: Snapshot, given: Sequence[Any]) -> list[Pair]:
    rows: dict[str, list[int]] = {}
    for row, id_ in enumerate(snapshot.column("id").to_pylist()):
        rows.setdefault(id_, []).append(row)
    right: dict[str, set[int]] = {}
    for pair in given:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"a pair is (question, id or ids), not {repr(pair)[:80]}")
        text, ids = (
            check_query(pair[0]),
            check_ids([pair[1]] if isinstance(pair[1], str) else pair[1]),
        )
        for id_ in ids:
            if id_ not in rows:
                raise InputError(f"the bank has no document {id_!r}, named for {text[:60]!r}")
            right.setdefault(text, set()).update(rows[id_])
    texts = random.Random(0).sample(list(right), min(len(right), _MOST_PAIRS))
    return [Pair(text, np.array(sorted(right[text]))) for text in texts]


def cues(snapshot: Snapshot) -> list[Pair]:
    """A passage's last full sentence asks for what stands before it.

    States see only what precedes them, so those that remain know nothing of the cue.
    """
    sample = np.random.default_rng(0).permutation(len(snapshot))[: 2 * _MOST_CUES]
    columns, pairs = ["title", "text", "lead", "tokens", "spans"], []
    for number, row in zip(sample, snapshot.take(sample, columns), strict=True):
        for first, stop, (start, end) in reversed(split_sentences(row)[2:]):
            if _CUE_TOKENS[0] <= stop - first <= _CUE_TOKENS[1] and row["text"][start:end].strip():
                terms = passage_terms(
                    row["title"] or "", row["text"][:start], row["tokens"][:first]
                )
                pairs.append(Pair(row["text"][start:end].strip(), number[None], (first, *terms)))
                break
    return pairs[:_MOST_CUES]


def strangers() -> list[Pair]:
    """Questions on many subjects, most of which any one bank lacks. The first row stands in."""
    texts = files(__package__).joinpath("strangers.txt").read_text("utf-8").splitlines()
    return [Pair(text, np.zeros(1, int)) for text in texts]


def contests(searcher: Searcher, pairs: Sequence[Pair], size: int) -> Iterator[Contest]:
    """Rivals are the passages that share most words with the question."""
    for at in range(0, len(pairs), 128):
        batch = pairs[at : at + 128]
        questions = searcher.encoder.questions([pair.text for pair in batch])
        yield from (_contest(searcher, *one, size) for one in zip(batch, questions, strict=True))


def _contest(searcher: Searcher, pair: Pair, question: Question, size: int) -> Contest:
    view = searcher.view
    query, anchors = weigh_by_rarity(question, view, searcher.encoder.model.vocabulary)
    scorer, others = searcher.scorer(query), np.ones(len(view.snapshot), bool)
    assert isinstance(scorer, Hybrid)
    others[pair.rows] = False
    terms = query.terms, scorer.term_weights, scorer.term_halves(view.snapshot.lengths)
    right = pair.rows[searcher.score(scorer, pair.rows).argmax() if len(pair.rows) > 1 else 0]
    rows = np.r_[right, view.by_terms(*terms, size - 1, others)]
    memories = searcher.memories(rows)
    if pair.rest:
        length, terms_left, counts = pair.rest
        keys = memories[0].keys[:length]
        memories[0] = replace(memories[0], keys=keys, terms=terms_left, counts=counts)
    lengths = np.array([[len(memory.keys)] for memory in memories])
    return Contest(
        rows,
        lengths[:, 0].tolist(),
        torch.tensor([memory.lead for memory in memories]),
        torch.tensor(scorer.soft_halves(lengths)),
        torch.tensor(scorer.term_halves(lengths)),
        torch.tensor(scorer.term_counts(memories), dtype=torch.float32),
        question.states,
        torch.tensor(query.weights, dtype=torch.float32),
        torch.tensor(query.term_weights, dtype=torch.float32),
        torch.tensor(family(query.terms).astype(int)),
        torch.tensor(anchors),
        query.fragments,
    )
