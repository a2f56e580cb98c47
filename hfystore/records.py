"""What goes into a bank and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Document:
    """A text to store. Without an `id`, it gets a hash of its title, text and metadata."""

    text: str
    id: str | None = None
    title: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    source: str | None = None  # the file that it was read from
    updated: str | None = field(default=None, compare=False)  # ISO 8601; by default, now


@dataclass(frozen=True)
class Hit:
    """A passage: `text` is `document.text[start:end]` of the document `id`."""

    id: str
    text: str
    start: int
    end: int
    score: float
    title: str | None
    source: str | None
    page: int | None
    heading: str | None
    metadata: dict[str, Any]
    updated: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Answer:
    text: str
    citations: list[Hit]  # hits, cut to the sentences that support the answer
    abstained: bool
    prompt_tokens: int  # injected positions included
    new_tokens: int = 0
    truncated: bool = False  # it ran out of tokens, or went on with what the evidence lacks
    closest: list[Hit] = field(default_factory=list)  # offered where nothing can be cited


@dataclass(frozen=True)
class Recall:
    """The trace of the HFY steps over a query's shortlist."""

    ids: list[str]  # the document of each memory
    scores: Tensor  # [steps + 1, memories]
    weights: Tensor  # [steps + 1, memories]
    state: Tensor  # [query tokens, hidden]: the query-aligned state R
    hits: list[Hit]  # the passage of each memory


@dataclass(frozen=True)
class Explanation:
    """Why a query recalls what it does. Plain values, so it can be sent as JSON."""

    query: str
    query_tokens: list[str]
    query_weights: list[float]
    has_evidence: bool
    hits: list[Hit]
    tokens: list[list[str]]  # [hit][token]
    cosines: list[list[list[float]]]  # [hit][query token][token]
    alpha: float  # over memories, as `ask` uses them
    beta: float
    alphas: list[float]
    betas: list[float]
    weights: list[list[list[list[float]]]]  # [alphas][betas][steps + 1][hit]


@dataclass(frozen=True)
class Match:
    """A result of `TokenStore.search`."""

    id: str
    score: float
    metadata: dict[str, Any]


@dataclass(frozen=True)
class File:
    """A file that is not on this disk, such as an upload. The name gives its id and its format.

    Without a name, it can add documents but not replace any.
    """

    data: bytes
    name: str | None = None
    format: str | None = None  # an ending such as "csv", if the name has none or a wrong one
    screened: bool = False  # leave it out if it holds secrets, as in a folder


@dataclass
class CheckReport:
    faults: list[str] = field(default_factory=list)  # in what cannot be derived again
    repaired: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TuneReport:
    """nDCG@10 on the pairs that were held back, before and after."""

    kept: bool  # whether the bank changed
    learned_from: int  # pairs
    held_back: int
    before: float
    after: float
    margin: float  # the gain that chance could explain


class Failure(NamedTuple):
    source: str
    reason: str


class Move(NamedTuple):
    former: str  # a document's id before its file moved
    id: str


@dataclass(frozen=True)
class SourceInfo:
    """A folder or file that a bank was given."""

    path: str
    files: int
    documents: int
    options: dict[str, Any]  # those that were set
    is_gone: bool  # from the disk


@dataclass
class IngestReport:
    """The ids that an ingest touched, the files that it passed over, and what went wrong."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    moved: list[Move] = field(default_factory=list)
