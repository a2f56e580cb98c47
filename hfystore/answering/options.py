"""The options of `ask` and `stream`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from hfystore.errors import InputError, check_count
from hfystore.model.sampling import Sampling
from hfystore.settings import INJECT_MODES, MOST_HOPS, Pair
from hfystore.store.filters import Where
from hfystore.values import check_text

_ROLES = {role: role for role in ("system", "user", "assistant")}
_ROLES |= {"human": "user", "ai": "assistant"}  # LangChain's names


@dataclass(frozen=True)
class AskOptions(Sampling):
    """Those of `Sampling`, and the ones below. None means the preset's value."""

    inject: str | None = None
    max_new_tokens: int = 256
    abstain: bool = True
    where: Where | None = None
    k: int | None = None  # passages that the HFY steps choose from
    hops: int = 0
    alpha: Pair | None = None
    beta: Pair | None = None
    steps: int | None = None
    evidence_tokens: int = 448  # the most that is injected; half as much again for each hop
    history: Sequence[Any] | None = None  # chat messages, or (question, answer) pairs
    system: str | None = None
    stop: str | Sequence[str] | None = None
    retrieve_every: int | None = None  # tokens; then retrieve again at the next sentence end
    adapter: str | os.PathLike[str] | None = None  # a file from `Bank.train`

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "AskOptions":
        known = [field.name for field in fields(cls)]
        if unknown := options.keys() - known:
            raise InputError(f"unknown option {min(unknown)!r}; there are {', '.join(known)}")
        return cls(**options)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inject not in (None, *INJECT_MODES):
            raise InputError(
                f"inject must be one of {', '.join(INJECT_MODES)}, not {self.inject!r}"
            )
        if self.adapter is not None and self.inject not in (None, "aligned"):
            raise InputError(
                f"an adapter reads the aligned state, so inject cannot be {self.inject!r}"
            )
        check_count("max_new_tokens", self.max_new_tokens, 1)
        check_count("hops", self.hops, 0, MOST_HOPS)
        check_count("evidence_tokens", self.evidence_tokens, 1)
        if self.retrieve_every is not None:
            check_count("retrieve_every", self.retrieve_every, 1)
        if not all(self.stops):
            raise InputError("a stop string is empty")

    @property
    def stops(self) -> list[str]:
        stops = self.stop if isinstance(self.stop, list | tuple) else [self.stop]
        return [check_text("a stop string", stop) for stop in stops if stop is not None]

    def conversation(self) -> tuple[str | None, list[tuple[str, str]]]:
        """The system prompt, if one was given, and the earlier turns as (role, text)."""
        if not isinstance(self.history, list | tuple | None):
            raise InputError(f"history must be a list, not {type(self.history).__name__}")
        turns = [] if self.system is None else [("system", self.system)]
        turns += [turn for entry in self.history or () for turn in _turns(entry)]
        turns = [(role, check_text(f"a {role} message", text).strip()) for role, text in turns]
        system = [text for role, text in turns if role == "system"]
        return "\n\n".join(system) if system else None, [t for t in turns if t[0] != "system"]


def _turns(entry: Any) -> list[tuple[str, Any]]:
    if isinstance(entry, Mapping) and (role := _role(entry.get("role"))):
        return [(role, entry.get("content"))]
    if isinstance(entry, list | tuple) and len(entry) == 2:
        first, second = entry
        role = _role(first)
        return [(role, second)] if role else [("user", first), ("assistant", second)]
    raise InputError(
        "history holds {'role': 'user', 'assistant' or 'system', 'content': text} messages "
        f"or (question, answer) pairs, not {repr(entry)[:80]}"
    )


def _role(name: object) -> str | None:
    return _ROLES.get(name) if isinstance(name, str) else None
