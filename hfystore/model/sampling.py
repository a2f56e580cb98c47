"""How tokens are chosen, and where an answer stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from hfystore.errors import InputError, check_count


@dataclass(frozen=True)
class Sampling:
    """Greedy unless `temperature` is above 0. `top_k=0` and `top_p=1` keep every token."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    seed: int | None = None
    frequency_penalty: float = 0.0  # taken from a logit for each time that its token was chosen
    presence_penalty: float = 0.0  # and once, if it was

    def __post_init__(self) -> None:
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature must be 0 or more, not {self.temperature!r}")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        penalty = self.repetition_penalty
        if not isinstance(penalty, Real) or not 0 < penalty < math.inf:
            raise InputError(f"repetition_penalty must be above 0, not {penalty!r}")
        for name in ("frequency_penalty", "presence_penalty"):
            if not isinstance(value := getattr(self, name), Real) or not abs(value) <= 2:
                raise InputError(f"{name} must be from -2 to 2, not {value!r}")
        check_count("top_k", self.top_k, 0)
        if self.seed is not None:
            check_count("seed", self.seed, 0, 2**63 - 1)


class StopStrings:
    """Passes an answer's text on, without the space around it and up to the first stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""  # could still turn out to be a stop string, or trailing space
        self._started = False
        self.stopped = False

    def feed(self, piece: str) -> str:
        """The text that is now safe to show."""
        if self.stopped:
            return ""
        text = self._held + piece if self._started else piece.lstrip()
        self._started = self._started or bool(text)
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.stopped, self._held = True, ""
            return text[: min(found)].rstrip()
        open_ended = (
            at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stops)
        )
        safe = text[: next(open_ended, len(text))].rstrip()
        self._held = text[len(safe) :]
        return safe

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held.rstrip()
