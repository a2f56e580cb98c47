"""Presets and limits."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hfystore.errors import InputError, check_count

MANIFEST = "hfystore.json"
DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
PAPER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"
NO_EMBEDDER = "none"
ABSTENTION = "I found nothing in the documents that answers this."
INJECT_MODES = ("states", "aligned", "text", "none")

LARGEST_K = 100_000
LARGEST_SHORTLIST = 4096  # memories in the HFY steps, which hold all their keys at once
LONGEST_DOCUMENT = 250_000_000  # characters
LONGEST_QUERY = 200_000  # characters
MOST_EXPLAINED = 16  # passages, and steps
MOST_HOPS = 8
MOST_STEPS = 100

Pair = float | tuple[float, float]  # one value for both levels, or (memories, tokens)


@dataclass(frozen=True)
class Steps:
    """The settings of the HFY steps."""

    alpha: tuple[float, float]  # over memories, and over their tokens
    beta: tuple[float, float]
    steps: int
    anchor: float  # the share of the original query that each update keeps
    k: int  # the shortlist

    def overridden(
        self, alpha: Pair | None, beta: Pair | None, steps: int | None, k: int | None
    ) -> Self:
        return replace(
            self,
            alpha=self.alpha if alpha is None else as_pair("alpha", alpha),
            beta=self.beta if beta is None else as_pair("beta", beta),
            steps=self.steps if steps is None else check_count("steps", steps, 1, MOST_STEPS),
            k=self.k if k is None else check_count("k", k, 1, LARGEST_SHORTLIST),
        )


@dataclass(frozen=True)
class Preset:
    name: str
    model: str
    layer: int  # unless the model is too shallow for it
    inject: str
    steps: Steps


GROUNDED = Preset(
    "grounded", DEFAULT_MODEL, 4, "states", Steps((1.85, 1.85), (12.0, 5.0), 1, 0.67, 8)
)
PAPER = Preset("paper", PAPER_MODEL, 7, "aligned", Steps((1.85, 1.85), (5.0, 5.0), 4, 0.0, 256))


def preset_named(name: object) -> Preset:
    for preset in (GROUNDED, PAPER):
        if preset.name == name:
            return preset
    raise InputError(f"preset must be 'grounded' or 'paper', not {name!r}")


def as_pair(name: str, value: Any) -> tuple[float, float]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise InputError(f"{name} must be a number or a pair (memories, tokens), not {value!r}")
    return value[0], value[1]
