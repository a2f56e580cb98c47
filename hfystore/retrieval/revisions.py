"""Notes on the same matter. The later may revise the earlier in none of the question's words."""

import numpy as np

from hfystore.retrieval.recollection import Recollection
from hfystore.store.arrow import Row

_NOTE_TOKENS = 128
_SAME_MATTER = 0.4  # the cosine of two notes, above that of unrelated texts
_RELEVANT = 0.4  # of the best score


def rivals_of_the_best(found: Recollection, chosen: list[int]) -> list[int]:
    """The memories that may revise the best, or that it may revise. `chosen` are the recalled."""
    best, embedder = chosen[0], found.encoder.embedder
    others = [n for n, row in enumerate(found.rows) if _may_conflict(found.rows[best], row)]
    if not (others and embedder):
        return [n for n in others if n in chosen]
    codes = np.concatenate([found.memories[n].vector for n in (best, *others)])
    vectors, floor = found.encoder.codecs["vector"].units(codes).numpy(), embedder.identity.floor
    alike = (vectors[1:] @ vectors[0] - floor) / (1 - floor)
    return [
        n
        for n, likeness in zip(others, alike, strict=True)
        if likeness > _SAME_MATTER and found.scores[n] > _RELEVANT * found.scores[best]
    ]


def _may_conflict(one: Row, other: Row) -> bool:
    are_notes = all(
        row["parts"] == 1 and len(row["tokens"]) <= _NOTE_TOKENS for row in (one, other)
    )
    return (
        are_notes
        and None not in (one["updated"], other["updated"])
        and one["updated"] != other["updated"]
    )
