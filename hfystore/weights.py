"""Every fitted weight, as one record that a bank keeps in its manifest.

A new bank copies the defaults from `weights.json`, which `benchmarks/refit.py` writes.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

DEFAULTS = "weights.json"


@dataclass(frozen=True)
class ScoreWeights:
    """`shares` and `footprint` add up to 1. Meaning then takes its share from all of them."""

    shares: Sequence[float]  # MaxSim, soft term frequency, window; stems, letter runs, word pairs
    meaning: float  # only in a bank with a sentence encoder
    footprint: Sequence[float] = ()  # this and the next come from `tune`
    token_gains: Sequence[Sequence[float]] = ()  # [key dim, 2]: logs, for a token and for its word


@dataclass(frozen=True)
class Logistic:
    """The log odds that a question is answered, as a weighted sum."""

    weights: Sequence[float]
    bias: float
    bar: float  # below this, `ask` declines


@dataclass(frozen=True)
class Reading(Logistic):
    """Weighs the model's state once it has read the prompt; and last, the match's log odds."""

    layer: int
    floor: float  # a match with lower log odds is declined unread


@dataclass(frozen=True)
class Weights:
    score: ScoreWeights
    match: Logistic  # of how the best passages match the question
    reading: Reading | None  # only for the models that it was fitted for

    @classmethod
    def of(cls, stored: Mapping[str, Any], has_embedder: bool, model: str | None) -> Self:
        """What is not `stored` is the default for such a bank. `model` is a model's signature."""
        defaults = _defaults()
        reading = stored.get("reading", defaults["reading"].get(model))
        return cls(
            ScoreWeights(**defaults["score"] | stored.get("score", {})),
            Logistic(**stored.get("match", defaults["match"][match_kind(has_embedder)])),
            Reading(**reading) if reading else None,
        )


def match_kind(has_embedder: bool) -> str:
    return "with an embedder" if has_embedder else "one model"


@cache
def _defaults() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath(DEFAULTS).read_bytes())
