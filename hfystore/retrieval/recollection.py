"""The HFY steps over a query's shortlist, and the states that they read out."""

from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hfystore.hopfield import Ragged, Separation, Trace, iterate
from hfystore.records import Hit, Recall
from hfystore.retrieval.abstention import has_evidence
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.ranking import HIT_COLUMNS, Ranking, Searcher, make_hit
from hfystore.retrieval.scoring import MaxSim
from hfystore.settings import Steps
from hfystore.store.arrow import Row


@dataclass(frozen=True)
class Recollection:
    rows: list[Row]  # each memory's passage, best first
    scores: list[float]  # as search gives them
    layout: Ragged
    trace: Trace
    scorer: MaxSim
    has_evidence: bool
    encoder: Encoder

    @classmethod
    def of(cls, searcher: Searcher, scorer: MaxSim, ranking: Ranking, settings: Steps) -> Self:
        encoder, device = searcher.encoder, searcher.encoder.model.device
        shortlist = ranking.first(settings.k)
        memories = searcher.memories(shortlist.rows)
        codec = encoder.codecs["keys"]
        codes = [memory.keys for memory in memories] or [np.empty((0, codec.width), np.uint8)]
        layout = Ragged.of([len(memory.keys) for memory in memories], device)
        over_memories, over_tokens = map(Separation, settings.alpha, settings.beta)
        trace = iterate(
            scorer.probe.keys.to(device),
            codec.decode(np.concatenate(codes), device),
            layout,
            over_memories,
            over_tokens,
            settings.steps,
            score=partial(scorer.of_cosines, memories) if memories else _no_scores,
            anchor=settings.anchor,
        )
        columns = [*HIT_COLUMNS, "uid", "lead", "tokens", "spans", encoder.states_column]
        rows = searcher.view.snapshot.take(shortlist.rows, columns)
        supported = has_evidence(searcher, scorer, ranking)
        return cls(rows, shortlist.scores.tolist(), layout, trace, scorer, supported, encoder)

    def hits(self) -> list[Hit]:
        return list(map(make_hit, self.rows, self.scores))

    def read_from(self) -> list[Hit]:
        """The passages that have a part in the aligned state."""
        return list(compress(self.hits(), (self.trace.weights[-2] > 0).tolist()))

    def aligned_state(self) -> Tensor:
        """The article's R, [query tokens, hidden]: the last update's read-out of raw states."""
        model, column = self.encoder.model, self.encoder.states_column
        if not self.rows:
            return torch.zeros(
                len(self.scorer.query.tokens), model.identity.width, device=model.device
            )
        return self.trace.read(
            self.encoder.restore(np.concatenate([row[column] for row in self.rows]))
        )

    def recall(self) -> Recall:
        ids = [row["id"] for row in self.rows]
        scores, weights = self.trace.scores.cpu(), self.trace.weights.cpu()
        return Recall(ids, scores, weights, self.aligned_state().cpu(), self.hits())


def _no_scores(similarity: Tensor, _layout: Ragged) -> Tensor:
    return similarity.new_empty(0)
