"""Learning a bank's similarity, and keeping it only if it does better on unseen pairs."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from hfystore.edition import Edition
from hfystore.errors import InputError
from hfystore.hopfield import Ragged, cosines
from hfystore.hopfield.descent import descend
from hfystore.hopfield.similarity import profile
from hfystore.learning.contests import Contest, contests, cues, labelled, strangers
from hfystore.learning.topics import topical_projection
from hfystore.records import TuneReport
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.ranking import Searcher
from hfystore.retrieval.tuning import FOOTPRINT, UNTUNED, Tuning
from hfystore.writing.reencoding import rekey
from hfystore.writing.writer import OnProgress

_FEWEST_PAIRS = 40
_TO_LEARN, _TO_JUDGE = 8, 24  # passages in a contest
_BATCH, _MOST_STEPS, _MOST_PASSES = 8, 500, 4
_SURENESS = 1.64  # standard errors; chance passes this one time in twenty


@dataclass(frozen=True)
class Keyed:
    """The contests' passages under one projection."""

    encoder: Encoder
    codes: dict[int, np.ndarray]  # by row

    def scores(self, contest: Contest, tuning: Tuning, turn: Tensor | None = None) -> Tensor:
        """[passages]. `turn` [key dim, key dim] follows the projection."""
        assert self.encoder.projection is not None
        own = zip(contest.rows.tolist(), contest.lengths, strict=True)
        codes = np.concatenate([self.codes[row][:length] for row, length in own])
        keys = self.encoder.codecs["keys"].decode(codes)
        query = self.encoder.projection.keys(contest.states).cpu()
        if turn is not None:
            query, keys = normalize(query @ turn), keys @ turn
        gains, term_gains = tuning.gains(query, contest.anchors)
        weights, fragments = normalize(contest.weights * gains, 1, 0), contest.fragments
        shares = tuning.term_shares(contest.term_weights * term_gains, contest.families)
        words = tuning.words(contest.counts, contest.term_halves, shares, fragments=fragments)
        found = profile(cosines(query, keys), Ragged.of(contest.lengths), weights, contest.leads)
        return tuning.score(found, weights, contest.soft_halves, words, fragments=fragments)


class Learner(nn.Module):
    """The projection's last turn, the gains of tokens and words, and the signals' shares."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.turning, self.gains = (nn.Parameter(torch.zeros(dim, n)) for n in (dim, 2))
        footprint = torch.full([len(FOOTPRINT)], 0.004)
        self.late = nn.Parameter(torch.cat([UNTUNED.late, footprint]).log())
        self.lexical = nn.Parameter(torch.zeros(4))
        self.sharpness = nn.Parameter(torch.tensor(3.5))

    def forward(self) -> tuple[Tuning, Tensor]:
        late, lexical = self.late.exp(), UNTUNED.lexical * self.lexical.exp()
        total, turn = late.sum() + lexical.sum(), torch.eye(len(self.gains)) + self.turning
        return Tuning(late / total, lexical / total, self.gains), turn

    def fit(self, keyed: Keyed, lessons: Sequence[Contest]) -> None:
        turns = cycle(lessons)

        def loss() -> Tensor:
            now, sharpness = self(), self.sharpness.exp()
            scores = (keyed.scores(one, *now) for one in islice(turns, _BATCH))
            return -torch.stack([(sharpness * own).log_softmax(0)[0] for own in scores]).mean()

        groups = [
            {"params": [self.turning], "lr": 1e-3},
            {"params": [self.gains, self.late, self.lexical, self.sharpness]},
        ]
        descend(groups, loss, min(_MOST_STEPS, _MOST_PASSES * len(lessons) // _BATCH), 0.02)


class Material(NamedTuple):
    lessons: list[Contest]
    exam: list[Contest]
    off_topic: list[Contest]
    present: Keyed
    topical: Keyed


def tune(edition: Edition, pairs: Sequence[Any] | None, on_progress: OnProgress) -> TuneReport:
    old = edition.encoder
    if old.is_bare:
        raise InputError("tune needs the grounded preset")
    lessons, exam, off_topic, present, keyed = edition.store.read(
        lambda view: _gathered(Searcher(view, old), pairs)
    )
    tuning, turn = UNTUNED, torch.eye(dim := old.codecs["keys"].dim)
    if lessons:
        (learner := Learner(dim)).fit(keyed, lessons)
        tuning, turn = learner.requires_grad_(False)()
    before = [[present.scores(one, old.tuning) for one in some] for some in (exam, off_topic)]
    after = [[keyed.scores(one, tuning, turn) for one in some] for some in (exam, off_topic)]

    was, now = _ndcg(before[0]), _ndcg(after[0])
    margin = float(_SURENESS * (now - was).std() / len(exam) ** 0.5)
    if kept := bool(now.mean() - was.mean() > margin):
        projection = keyed.encoder.projection
        assert projection is not None
        whitening = projection.whitening @ turn.to(projection.whitening)
        # The line on which questions on and off the topic keep their mean best scores.
        high, low = (old.tuning.untuned(_mean_best(some)) for some in before)
        new_high, new_low = map(_mean_best, after)
        slope = np.clip((high - low) / max(new_high - new_low, 1e-6), 0.5, 2)
        tuning = replace(tuning, calibration=torch.tensor([slope, low - slope * new_low]))
        new = Encoder(old.model, replace(projection, whitening=whitening), old.codecs, tuning)
        rekey(edition, new, on_progress)
    return TuneReport(kept, len(lessons), len(exam), float(was.mean()), float(now.mean()), margin)


def _gathered(searcher: Searcher, given: Sequence[Any] | None) -> Material:
    snapshot, old = searcher.view.snapshot, searcher.encoder
    pairs = cues(snapshot) if given is None else labelled(snapshot, given)
    if len(pairs) < _FEWEST_PAIRS:
        what = "passages of three sentences or more" if given is None else "different questions"
        raise InputError(f"tune needs at least {_FEWEST_PAIRS} {what}, and has {len(pairs)}")
    # In the order of their passages, so that questions on one passage stay on one side.
    order = np.random.default_rng(0).permutation(len(snapshot))
    pairs.sort(key=lambda pair: order[pair.rows[0]])
    # Cues repeat their passage's words more than questions do. Descending on them improves cues
    # and harms questions, so they only judge the projection, which has a closed form.
    judged = len(pairs) if given is None else len(pairs) // 4
    lessons = list(contests(searcher, pairs[judged:], _TO_LEARN))
    exam, off_topic = (
        list(contests(searcher, some, _TO_JUDGE)) for some in (pairs[:judged], strangers())
    )
    random.Random(0).shuffle(lessons)

    def codes(among: list[Contest], columns: Sequence[str], of: Callable) -> dict[int, np.ndarray]:
        groups = snapshot.groups(np.unique(np.concatenate([one.rows for one in among])), 1 << 16)
        rows = (zip(group.tolist(), snapshot.take(group, columns), strict=True) for group in groups)
        return {number: of(row) for group in rows for number, row in group}

    present = Keyed(old, codes(exam + off_topic, ["keys"], lambda row: row["keys"]))
    new = Encoder(old.model, topical_projection(searcher), old.codecs)
    topical = Keyed(new, codes(lessons + exam + off_topic, old.state_columns, new.keys_of))
    return Material(lessons, exam, off_topic, present, topical)


def _ndcg(scores: Sequence[Tensor]) -> Tensor:
    ranks = torch.tensor([(own >= own[0]).sum() for own in scores])
    return (ranks <= 10) / (ranks + 1).log2()


def _mean_best(scores: Sequence[Tensor]) -> float:
    return torch.stack([own.max() for own in scores]).mean().item()
