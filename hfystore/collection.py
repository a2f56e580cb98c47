"""A bank's documents, or those of one of its collections: text in, hits and answers out."""

from __future__ import annotations

import builtins
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import IO, TYPE_CHECKING, Any, TypeVar

from hfystore.documents.folders import Paths, check_globs, check_paths
from hfystore.edition import Edition, Follower
from hfystore.errors import InputError, check_count
from hfystore.model.identity import Identity
from hfystore.records import (
    Answer,
    CheckReport,
    Document,
    Explanation,
    Hit,
    IngestReport,
    Recall,
    SourceInfo,
)
from hfystore.settings import LARGEST_K, MOST_EXPLAINED, MOST_HOPS, Pair, Preset
from hfystore.store import catalog, sources
from hfystore.store.filters import Where
from hfystore.store.snapshot import Snapshot
from hfystore.store.sources import Options
from hfystore.store.token_store import TokenStore
from hfystore.values import check_ids, check_list, check_metadata, check_query, check_text
from hfystore.writing.adding import add_documents
from hfystore.writing.crew import crew_for
from hfystore.writing.export import Read, export_documents
from hfystore.writing.ingestion import Request, ingest
from hfystore.writing.sourcing import drop_source, list_sources
from hfystore.writing.writer import OnProgress

if TYPE_CHECKING:
    from hfystore.answering.answerer import Answerer, AnswerStream
    from hfystore.retrieval.encoder import Encoder

T = TypeVar("T")
Location = str | os.PathLike[str]


class Collection:
    """Documents with ids and word statistics of their own. `Bank.collection` gives one.

    A query is checked here, so that a wrong one is refused before the model loads.
    """

    def __init__(self, follower: Follower, name: str | None) -> None:
        self.path, self.name, self._follower = follower.now().store.path, name, follower

    def add(self, documents: Iterable[str | Document] | str | Document) -> builtins.list[str]:
        """Store documents, or replace those with the same id. Returns their ids.

        A list is checked whole before anything is written. A generator is written as it goes.
        """
        return add_documents(self._run, documents)

    def ingest(
        self,
        paths: Paths | None = None,
        sync: bool = False,
        *,
        metadata: Mapping[str, Any] | None = None,
        id_prefix: str | None = None,
        hidden: bool | None = None,
        ignored: bool | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: OnProgress = None,
        ray: str | None = None,
        workers: int | None = None,
    ) -> IngestReport:
        """Store files and folders; without `paths`, bring every source up to date.

        A source keeps its options until others are given. `sync` also removes the documents of
        files that have left it, and `force` lets that empty it. With `ray`, "local" or a
        cluster's address, its `workers` read and encode.
        """
        options = Options(
            None if metadata is None else check_metadata(metadata),
            None if id_prefix is None else check_text("id_prefix", id_prefix),
            None if hidden is None else bool(hidden),
            None if ignored is None else bool(ignored),
            check_globs("include", include),
            check_globs("exclude", exclude),
        )
        if paths is None and options != Options():
            raise InputError("options belong to a source: name the path that they are for")
        request = Request(
            None if paths is None else check_paths(paths), options, sync, force, dry_run
        )
        with crew_for(ray, workers, on_progress) as crew:
            return self._run(lambda now: ingest(now, crew(now), request))

    def sources(self) -> builtins.list[SourceInfo]:
        """The folders and files that were ingested."""
        return self._run(lambda now: list_sources(now.store))

    def drop_source(self, path: Location) -> int:
        """Forget a source, or a part of one, and delete its documents. Returns how many."""
        return self._run(lambda now: drop_source(now.store, os.fspath(path)))

    def search(
        self,
        query: str,
        k: int = 10,
        where: Where | None = None,
        distinct: bool = False,
        hops: int = 0,
        exact: bool = False,
        *,
        min_score: float | None = None,
    ) -> builtins.list[Hit]:
        """The best passages. `distinct` keeps one a document; `exact` scores all of them."""
        return self.search_many([query], k, where, distinct, hops, exact, min_score=min_score)[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int = 10,
        where: Where | None = None,
        distinct: bool = False,
        hops: int = 0,
        exact: bool = False,
        *,
        min_score: float | None = None,
    ) -> builtins.list[builtins.list[Hit]]:
        texts = [check_query(query) for query in check_list("queries", queries)]
        k, hops = check_count("k", k, 1, LARGEST_K), check_count("hops", hops, 0, MOST_HOPS)
        if not isinstance(least := -math.inf if min_score is None else min_score, Real):
            raise InputError(f"min_score must be a number, not {min_score!r}")
        found = self._run(lambda now: now.retriever.search(texts, k, where, distinct, hops, exact))
        return [[hit for hit in hits if hit.score >= least] for hits in found]

    def rerank(
        self, query: str, texts: Iterable[str], max_tokens: int | None = None
    ) -> builtins.list[float]:
        """One score a text, in the order given, on the scale of `search`. Nothing is stored."""
        query = check_query(query)
        listed = [check_text("a text", text) for text in check_list("texts", texts)]
        most = None if max_tokens is None else check_count("max_tokens", max_tokens, 1)
        return self._run(lambda now: now.retriever.rerank(query, listed, most))

    def matched_words(
        self, query: str, texts: Sequence[str]
    ) -> builtins.list[builtins.list[tuple[int, int]]]:
        """For each text, the character spans of the query's weightier words, for marking them."""
        query, listed = check_query(query), check_list("texts", texts)
        return self._run(lambda now: now.retriever.matched_words(query, listed))

    def recall(
        self,
        query: str,
        alpha: Pair | None = None,
        beta: Pair | None = None,
        steps: int | None = None,
        *,
        k: int | None = None,
        where: Where | None = None,
    ) -> Recall:
        """The HFY steps that `ask` takes. None is the preset's; a pair is (memories, tokens)."""
        query, settings = check_query(query), self.preset.steps.overridden(alpha, beta, steps, k)
        return self._run(lambda now: now.retriever.recall(query, settings, where))

    def explain(
        self, query: str, k: int = 8, where: Where | None = None, steps: int | None = None
    ) -> Explanation:
        """Token matches, and the memories' weights at each step for a grid of alpha and beta."""
        query, k = check_query(query), check_count("k", k, 1, MOST_EXPLAINED)
        steps = None if steps is None else check_count("steps", steps, 1, MOST_EXPLAINED)
        settings = self.preset.steps.overridden(None, None, steps, k)
        return self._run(lambda now: now.retriever.explain(query, settings, where))

    def ask(
        self,
        question: str,
        inject: str | None = None,
        max_new_tokens: int = 256,
        abstain: bool = True,
        **options: Any,
    ) -> Answer:
        """Answer from injected evidence. `options` are the fields of `AskOptions`."""
        options |= {"inject": inject, "max_new_tokens": max_new_tokens, "abstain": abstain}
        return self.stream(question, **options).finish()

    def ask_many(self, questions: Iterable[str], **options: Any) -> builtins.list[Answer]:
        """As `ask`, decoding several answers at a time."""
        texts = [check_query(question) for question in check_list("questions", questions)]
        return self._run(lambda now: _answerer(now, options).answer_all(texts))

    def stream(self, question: str, **options: Any) -> AnswerStream:
        """As `ask`, but an iterator of strings, which has `.answer` at the end."""
        question = check_query(question)
        return self._run(lambda now: _answerer(now, options).stream(question))

    def get(self, ids: Iterable[str]) -> builtins.list[Document]:
        """The documents in the order given, their text unchanged. Unknown ids are left out."""
        return self._read(catalog.get_documents, check_ids(ids))

    def holds(self, ids: Iterable[str]) -> set[str]:
        """Those of the ids that the bank has."""
        return self._read(catalog.held_ids, check_ids(ids))

    def list(
        self, where: Where | None = None, limit: int = 100, offset: int = 0, order: str = "id"
    ) -> builtins.list[Document]:
        """One page of documents, by "id", or the "newest" or "oldest" first."""
        return self._read(catalog.list_documents, where, limit, offset, order)

    def count(self, where: Where | None = None) -> int:
        """How many documents pass a filter."""
        return len(self._read(catalog.allowed_heads, where))

    def update(self, id: str, metadata: Mapping[str, Any]) -> None:
        """Replace a document's metadata. Nothing is encoded again."""
        self._run(lambda now: catalog.set_metadata(now.store.table, id, metadata))

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Returns how many documents were deleted. An empty list deletes nothing."""
        listed = None if ids is None else check_ids(ids)
        return self._run(lambda now: now.store.delete(listed, where))

    def clear(self) -> int:
        """Delete every document, and forget the sources. Other collections stay."""
        return self._run(_clear)

    def optimize(self) -> None:
        """Compact the bank, remove deleted text from the disk, and index every passage."""
        self._run(Edition.optimize)

    def export(
        self, file: IO[str] | Location, where: Where | None = None, *, overwrite: bool = False
    ) -> int:
        """Write the documents as JSON Lines that `ingest` reads back the same. Returns how many."""
        return export_documents(self._tables(), file, where, overwrite)

    def check(self) -> CheckReport:
        """Read the table, the index and its statistics, and repair what is derived."""
        return self._run(Edition.check)

    def info(self) -> dict[str, Any]:
        """The bank's settings and size."""
        return self._run(Edition.info)

    def __len__(self) -> int:
        return self.count()

    @property
    def store(self) -> TokenStore:
        return self.edition.store

    @property
    def preset(self) -> Preset:
        return self.edition.preset

    @property
    def identity(self) -> Identity:
        return self.edition.identity

    @property
    def encoder(self) -> Encoder:
        return self.edition.encoder

    def _read(self, reader: Callable[..., T], *arguments: Any) -> T:
        def read(snapshot: Snapshot) -> T:
            return reader(snapshot, *arguments)

        return self._run(lambda now: now.store.table.read(read))

    @property
    def edition(self) -> Edition:
        return self._run(lambda now: now)

    def _run(self, call: Callable[[Edition], T]) -> T:
        return self._follower.run(lambda now: call(now.within(self.name)))

    def _tables(self) -> dict[str | None, Read]:
        """A reader for each table that an export covers, by its collection."""
        return {None: self._read}


def _clear(edition: Edition) -> int:
    sources.save(edition.store, sources.load(edition.store), sources.Sources())
    return edition.store.clear()


def _answerer(edition: Edition, options: dict[str, Any]) -> Answerer:
    from hfystore.answering.answerer import Answerer
    from hfystore.answering.options import AskOptions
    from hfystore.answering.planner import Planner

    chosen = AskOptions.of(options)
    return Answerer(Planner(edition.retriever, edition.preset, chosen), chosen)
