"""The HFY steps over a query's shortlist, and the states that they read out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
from torch import Tensor

from hfystore.device import upload, uses_triton
from hfystore.hopfield import Ragged, Separation, Trace, iterate
from hfystore.records import Hit, Recall
from hfystore.retrieval.encoder import Encoder, Question
from hfystore.retrieval.ranking import HIT_COLUMNS, Ranking, Searcher, make_hit
from hfystore.retrieval.scoring import MaxSim
from hfystore.retrieval.verdict import log_odds, match_signals
from hfystore.settings import Steps
from hfystore.store.arrow import Row
from hfystore.store.matching import Memory


@dataclass(frozen=True)
class Recollection:
    question: str
    rows: list[Row]  # each memory's passage, best first
    memories: list[Memory]
    scores: list[float]  # as search gives them
    layout: Ragged
    trace: Trace
    scorer: MaxSim
    signals: np.ndarray | None  # of how the best passages match the question
    encoder: Encoder
    keys: Tensor  # [tokens, key dim]
    run: Callable[[Steps], Trace]  # the steps again, under other settings

    @classmethod
    def of(
        cls,
        searcher: Searcher,
        question: Question,
        scorer: MaxSim,
        shortlist: Ranking,
        settings: Steps,
    ) -> Self:
        encoder = searcher.encoder
        codec, device = encoder.codecs["keys"], encoder.model.device
        stored = [name for name in encoder.codecs if name == "states"]
        columns = [*HIT_COLUMNS, "uid", "parts", "lead", "tokens", "spans", *stored]
        rows = searcher.view.snapshot.take(shortlist.rows, columns)
        memories = searcher.memories(shortlist.rows)
        lengths, nothing = [len(one.keys) for one in memories], np.empty((0, codec.width), np.uint8)
        query, sizes, keys, states, *constants = upload(
            [
                scorer.probe.keys,
                np.array(lengths, np.int64),
                [memory.keys for memory in memories] or nothing,
                [row[name] for row in rows for name in stored] or nothing,
                *(scorer.constants(memories) if memories else ()),
            ],
            device,
        )
        for row, memory in zip(rows, memories, strict=True):
            row["keys"] = memory.keys
        if rows and (stored or encoder.is_bare):
            for row, own in zip(rows, (states if stored else keys).split(lengths), strict=True):
                row["states"] = own
        layout = Ragged(sizes, sum(lengths), max(lengths, default=0))
        keys, score = codec.decode(keys), scorer.of_cosines(constants) if memories else None

        def run(steps: Steps) -> Trace:
            over_memories, over_tokens = map(Separation, steps.alpha, steps.beta)
            given = query, keys, layout, over_memories, over_tokens, steps.steps
            return iterate(*given, score=score, anchor=steps.anchor, fused=uses_triton(device))

        is_judged = rows and not encoder.is_bare
        signals = match_signals(searcher, question, memories) if is_judged else None
        scores = shortlist.scores.tolist()
        trace = run(settings)
        return cls(
            question.text,
            rows,
            memories,
            scores,
            layout,
            trace,
            scorer,
            signals,
            encoder,
            keys,
            run,
        )

    @property
    def match(self) -> float:
        """The log odds that the best passages are on the question's subject."""
        if self.signals is None:  # the article's score has no scale to judge by
            return math.inf if self.rows else -math.inf
        return log_odds(self.encoder.weights.match, self.signals)

    def hits(self) -> list[Hit]:
        return list(map(make_hit, self.rows, self.scores))

    def read(self) -> tuple[Tensor, list[Hit]]:
        """The aligned state, and the passages that have a part in it."""
        recalled = (self.trace.weights[-2] > 0).tolist()
        return self.aligned_state(), list(compress(self.hits(), recalled))

    def aligned_state(self) -> Tensor:
        """The article's R, [query tokens, hidden]: the last update's read-out of raw states."""
        weights, attention = self.trace.weights[-2].tolist(), self.trace.attention
        state = attention.new_zeros(attention.shape[1], self.encoder.model.identity.width)
        parts = attention.split([len(row["tokens"]) for row in self.rows]) if self.rows else ()
        for row, weight, own in zip(self.rows, weights, parts, strict=True):
            if weight > 0:
                state.addmm_(own.T, self.encoder.states(row))
        return state

    def recall(self) -> Recall:
        ids = [row["id"] for row in self.rows]
        scores, weights = self.trace.scores.cpu(), self.trace.weights.cpu()
        return Recall(ids, scores, weights, self.aligned_state().cpu(), self.hits())
