"""What `tune` learns from: a question, the passage that it should find, and that one's rivals."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hfystore.errors import InputError
from hfystore.hopfield import Ragged, cosines
from hfystore.hopfield.similarity import profile
from hfystore.retrieval.encoder import Question
from hfystore.retrieval.evidence import split_sentences
from hfystore.retrieval.formula import Formula
from hfystore.retrieval.query import weigh_by_rarity
from hfystore.retrieval.ranking import Searcher
from hfystore.retrieval.scoring import Hybrid
from hfystore.retrieval.terms import family, passage_terms
from hfystore.store.codecs import Codec
from hfystore.store.snapshot import Snapshot
from hfystore.values import check_ids, check_query

_MOST_PAIRS, _MOST_CUES = 4000, 1500
_CUE_TOKENS = (8, 60)
_RIVALS = 19


@dataclass(frozen=True)
class Pair:
    text: str
    rows: np.ndarray  # the passages that count as right
    rest: tuple[int, np.ndarray, np.ndarray] | None = None  # of a cue's: tokens, terms, counts


@dataclass(frozen=True)
class Contest:
    """The first passage is the right one. Nothing here depends on the score's weights."""

    rows: np.ndarray  # [passages]
    keys: list[np.ndarray]  # each passage's codes
    codec: Codec
    leads: Tensor  # [passages]
    soft_halves: Tensor  # [passages, 1]
    term_halves: Tensor
    counts: Tensor  # [passages, terms]
    meaning: Tensor | None  # [passages]
    query_states: Tensor  # [query tokens, hidden]
    query_keys: Tensor  # [query tokens, key dim]
    weights: Tensor  # [query tokens]
    term_weights: Tensor  # [terms]
    families: Tensor
    anchors: Tensor  # [terms, 2]
    fragments: float

    def scores(self, formula: Formula) -> Tensor:
        """[passages], as a search would give them."""
        gains, term_gains = formula.gains(self.query_keys, self.anchors)
        weights, fragments = normalize(self.weights * gains, 1, 0), self.fragments
        shares = formula.term_shares(self.term_weights * term_gains, self.families)
        words = formula.words(self.counts, self.term_halves, shares, fragments=fragments)
        matches = cosines(self.query_keys, self.codec.decode(np.concatenate(self.keys)))
        found = profile(matches, Ragged.of(list(map(len, self.keys))), weights, self.leads)
        others = self.soft_halves, words, self.meaning
        return formula.score(found, weights, *others, fragments=fragments)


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
        for first, stop, start, end, _ in reversed(split_sentences(row)[2:]):
            if _CUE_TOKENS[0] <= stop - first <= _CUE_TOKENS[1] and row["text"][start:end].strip():
                terms = passage_terms(
                    row["title"] or "", row["text"][:start], row["tokens"][:first]
                )
                pairs.append(Pair(row["text"][start:end].strip(), number[None], (first, *terms)))
                break
    return pairs[:_MOST_CUES]


def contests(searcher: Searcher, pairs: Sequence[Pair]) -> list[Contest]:
    """Rivals are the wrong passages that a search ranks highest."""
    made = []
    for at in range(0, len(pairs), 128):
        batch = pairs[at : at + 128]
        questions = searcher.questions([pair.text for pair in batch])
        made += [_contest(searcher, *one) for one in zip(batch, questions, strict=True)]
    return made


def _contest(searcher: Searcher, pair: Pair, question: Question) -> Contest:
    if pair.rest:  # a passage's sentence vector has seen its cue
        question = replace(question, vector=None)
    query, anchors = weigh_by_rarity(question, searcher.view, searcher.encoder.model.vocabulary)
    scorer = searcher.scorer(query)
    assert isinstance(scorer, Hybrid)
    right = pair.rows[searcher.score(scorer, pair.rows).argmax() if len(pair.rows) > 1 else 0]
    found = searcher.rank(scorer, _RIVALS).rows
    rows = np.r_[right, found[~np.isin(found, pair.rows)][:_RIVALS]]
    memories = searcher.memories(rows)
    if pair.rest:
        length, terms_left, counts = pair.rest
        keys = memories[0].keys[:length]
        memories[0] = replace(memories[0], keys=keys, terms=terms_left, counts=counts)
    lengths, meaning = np.array([[len(one.keys)] for one in memories]), scorer.meaning(memories)
    return Contest(
        rows,
        [memory.keys for memory in memories],
        searcher.encoder.codecs["keys"],
        torch.tensor([memory.lead for memory in memories]),
        torch.tensor(scorer.soft_halves(lengths)),
        torch.tensor(scorer.term_halves(lengths)),
        torch.tensor(scorer.term_counts(memories), dtype=torch.float32),
        None if meaning is None else torch.tensor(meaning),
        question.states,
        torch.tensor(query.keys),
        torch.tensor(query.weights, dtype=torch.float32),
        torch.tensor(query.term_weights, dtype=torch.float32),
        torch.tensor(family(query.terms).astype(int)),
        torch.tensor(anchors),
        query.fragments,
    )
