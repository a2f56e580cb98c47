"""Learning a bank's similarity, and keeping it only if it does better on unseen pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hfystore.edition import Edition
from hfystore.errors import InputError
from hfystore.learning.contests import Contest, Pair, contests, cues, labelled
from hfystore.learning.fitting import fit_score, ndcg
from hfystore.learning.topics import topical_projection
from hfystore.records import TuneReport
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.ranking import Searcher
from hfystore.weights import Weights
from hfystore.writing.reencoding import rekey
from hfystore.writing.writer import OnProgress

_FEWEST_PAIRS = 40
_FOLDS, _ENOUGH_HELD_BACK = 4, 400
_SURENESS = 1.64  # standard errors; chance passes this one time in twenty


class Trial(NamedTuple):
    encoder: Encoder  # the tuned one
    learned_from: int
    before: Tensor  # nDCG@10 of each pair that was held back
    after: Tensor


def tune(edition: Edition, pairs: Sequence[Any] | None, on_progress: OnProgress) -> TuneReport:
    if edition.encoder.is_bare:
        raise InputError("tune needs the grounded preset")
    if pairs is None:
        trial = edition.retriever.read(_from_its_text)
    else:
        lessons = edition.retriever.read(lambda searcher: _contests_of(searcher, pairs))
        trial = _from_pairs(edition.encoder, lessons)
    gains = trial.after - trial.before
    margin = float(_SURENESS * gains.std() / len(gains) ** 0.5)
    if kept := bool(gains.mean() > margin):
        rekey(edition, trial.encoder, on_progress)
    before, after = float(trial.before.mean()), float(trial.after.mean())
    return TuneReport(kept, trial.learned_from, len(gains), before, after, margin)


def _contests_of(searcher: Searcher, given: Sequence[Any]) -> list[Contest]:
    pairs = _enough(labelled(searcher.view.snapshot, given), "different questions")
    return contests(searcher, pairs)


def _from_pairs(old: Encoder, lessons: list[Contest]) -> Trial:
    """The weights. Quarters of the pairs are held back in turn, until enough have been."""
    start = Weights.of({}, old.embedder is not None, None).score
    # In the order of their passages, so that questions on one passage stay on one side.
    order = np.random.default_rng(0).permutation(max(one.rows[0] for one in lessons) + 1)
    lessons = sorted(lessons, key=lambda one: order[one.rows[0]])
    before, after = torch.empty(0), torch.empty(0)
    for fold in np.array_split(np.arange(len(lessons)), _FOLDS):
        if len(before) < _ENOUGH_HELD_BACK:
            exam, others = (
                lessons[fold[0] : fold[-1] + 1],
                lessons[: fold[0]] + lessons[fold[-1] + 1 :],
            )
            before = torch.cat([before, ndcg(exam, old.weights.score)])
            after = torch.cat([after, ndcg(exam, fit_score(others, start))])
    weights = replace(old.weights, score=fit_score(lessons, start))
    return Trial(replace(old, weights=weights), len(lessons), before, after)


def _from_its_text(searcher: Searcher) -> Trial:
    """The projection, which has a closed form.

    Cues only judge it. They repeat their passage's words more than questions do, so weights that
    are fitted to them improve cues and harm questions.
    """
    snapshot, old = searcher.view.snapshot, searcher.encoder
    exam = contests(searcher, _enough(cues(snapshot), "passages of three sentences or more"))
    if (projection := topical_projection(searcher)) is old.projection:
        return Trial(old, 0, *[ndcg(exam, old.weights.score)] * 2)
    # Gains of tokens were learned on the old keys.
    score = replace(old.weights.score, token_gains=())
    new = replace(old, projection=projection, weights=replace(old.weights, score=score))
    codes: dict[int, np.ndarray] = {}
    for group in snapshot.groups(np.unique(np.concatenate([one.rows for one in exam])), 1 << 16):
        rows = snapshot.take(group, old.state_columns)
        codes |= zip(group.tolist(), map(new.keys_of, rows), strict=True)
    rekeyed = [
        replace(
            one,
            query_keys=projection.keys(one.query_states).cpu(),
            keys=[codes[row][: len(keys)] for row, keys in zip(one.rows, one.keys, strict=True)],
        )
        for one in exam
    ]
    return Trial(new, 0, ndcg(exam, old.weights.score), ndcg(rekeyed, score))


def _enough(pairs: list[Pair], what: str) -> list[Pair]:
    if len(pairs) < _FEWEST_PAIRS:
        raise InputError(f"tune needs at least {_FEWEST_PAIRS} {what}, and has {len(pairs)}")
    return pairs
