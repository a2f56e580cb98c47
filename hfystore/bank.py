"""The front door: text in, hits and answers out."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar

from hfystore.documents.folders import Paths, list_files
from hfystore.edition import Edition, Follower, Recipe
from hfystore.errors import check_count
from hfystore.model.identity import Identity
from hfystore.records import (
    Answer,
    CheckReport,
    Document,
    Explanation,
    Hit,
    IngestReport,
    Recall,
    TuneReport,
)
from hfystore.settings import LARGEST_K, MOST_EXPLAINED, MOST_HOPS, Pair, Preset
from hfystore.store import catalog
from hfystore.store.filters import Where
from hfystore.store.place import locate
from hfystore.store.snapshot import Snapshot
from hfystore.store.token_store import TokenStore
from hfystore.values import check_ids, check_list, check_query, check_text
from hfystore.writing import reencoding
from hfystore.writing.crew import crew_for
from hfystore.writing.export import export_documents
from hfystore.writing.ingestion import Ingest
from hfystore.writing.writer import OnProgress, add_documents

if TYPE_CHECKING:
    from hfystore.answering.answerer import Answerer, AnswerStream
    from hfystore.retrieval.encoder import Encoder

T = TypeVar("T")
Location = str | os.PathLike[str]


class Bank:
    """Documents stored as one model's hidden states. Threads and processes can share a bank.

    A query is checked here, so that a wrong one is refused before the model loads.
    """

    def __init__(self, edition: Edition) -> None:
        self.path, self._follower = edition.store.path, Follower(edition)
        self._run = self._follower.run

    @classmethod
    def create(
        cls,
        path: Location,
        model: Location | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        exist_ok: bool = False,
        *,
        embedder: Location | None = None,
        keys_only: bool | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Make a bank. With `exist_ok`, open one that is there, if it has the settings given.

        `embedder` is the sentence encoder's name or folder; "none" makes a one-model bank.
        A `keys_only` bank is a third of the size, and computes the evidence's states when asked.
        """
        recipe = Recipe(_name(model), layer, preset, keys_only, device, trust_remote_code)
        recipe = replace(recipe, embedder=_name(embedder))
        return cls(Edition.create(locate(path), recipe, exist_ok))

    @classmethod
    def open(
        cls,
        path: Location,
        device: str | None = None,
        model: Location | None = None,
        *,
        embedder: Location | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Open a bank. `model` and `embedder` are other places of the same weights."""
        recipe = Recipe(_name(model), device=device, trust_remote_code=trust_remote_code)
        recipe = replace(recipe, embedder=_name(embedder))
        return cls(Edition.open(locate(path), recipe).verified())

    def add(self, documents: Iterable[str | Document] | str | Document) -> builtins.list[str]:
        """Store documents, or replace those with the same id. Returns their ids.

        A list is checked whole before anything is written. A generator is written as it goes.
        """
        if isinstance(documents, Iterator):  # cannot be run again
            return add_documents(self.edition, documents)
        return self._run(lambda now: add_documents(now, documents))

    def ingest(
        self,
        paths: Paths,
        sync: bool = False,
        *,
        metadata: Mapping[str, Any] | None = None,
        id_prefix: str = "",
        hidden: bool = False,
        ignored: bool = False,
        on_progress: OnProgress = None,
        ray: str | None = None,
        workers: int | None = None,
    ) -> IngestReport:
        """Store files and folders. `sync` also removes documents whose file has left them.

        With `ray`, "local" or a cluster's address, its `workers` read and encode.
        """
        files = list_files(paths, hidden, ignored)
        with crew_for(ray, workers, on_progress) as crew:
            return self._run(
                lambda now: Ingest(now, crew(now), metadata, id_prefix).run(files, sync)
            )

    def search(
        self,
        query: str,
        k: int = 10,
        where: Where | None = None,
        distinct: bool = False,
        hops: int = 0,
        exact: bool = False,
    ) -> builtins.list[Hit]:
        """The best passages. `distinct` keeps one a document; `exact` scores all of them."""
        return self.search_many([query], k, where, distinct, hops, exact)[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int = 10,
        where: Where | None = None,
        distinct: bool = False,
        hops: int = 0,
        exact: bool = False,
    ) -> builtins.list[builtins.list[Hit]]:
        texts = [check_query(query) for query in check_list("queries", queries)]
        k, hops = check_count("k", k, 1, LARGEST_K), check_count("hops", hops, 0, MOST_HOPS)
        return self._run(lambda now: now.retriever.search(texts, k, where, distinct, hops, exact))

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
        self, where: Where | None = None, limit: int = 100, offset: int = 0
    ) -> builtins.list[Document]:
        """One page of documents, in the order of their ids."""
        return self._read(catalog.list_documents, where, limit, offset)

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
        """Delete every document."""
        return self._run(lambda now: now.store.clear())

    def optimize(self) -> None:
        """Compact the bank, remove deleted text from the disk, and index every passage."""
        self._run(Edition.optimize)

    def export(self, file: IO[str] | Location, where: Where | None = None) -> int:
        """Write the documents as JSON Lines that `ingest` reads back the same. Returns how many."""
        return export_documents(catalog.every_document(self.store.table, where), file)

    def check(self) -> CheckReport:
        """Read the table, the index and its statistics, and repair what is derived."""
        return self._run(Edition.check)

    def reencode(
        self,
        to: Location | None = None,
        model: Location | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        *,
        embedder: Location | None = None,
        keys_only: bool | None = None,
        on_progress: OnProgress = None,
    ) -> Self:
        """Move this bank to other settings; or copy it `to` a new bank, which is returned."""
        recipe = Recipe(_name(model), layer, preset, keys_only, device, embedder=_name(embedder))
        new = reencoding.reencode(
            self.edition, recipe, None if to is None else locate(to), on_progress
        )
        return self if new is None else type(self)(new)

    def tune(
        self,
        pairs: Iterable[tuple[str, str | Sequence[str]]] | None = None,
        on_progress: OnProgress = None,
    ) -> TuneReport:
        """Learn the similarity from (question, id or ids) pairs, or else from the bank's own text.

        The bank changes only if pairs that were held back rank better.
        """
        from hfystore.learning.tuner import tune

        listed = None if pairs is None else check_list("pairs", pairs)
        return self._run(lambda now: tune(now, listed, on_progress))

    def untune(self, on_progress: OnProgress = None) -> None:
        """Undo `tune`. It runs the model over the text again, so that the keys are as they were."""
        self._run(lambda now: reencoding.untune(now, on_progress))

    def train(self, pairs: Iterable[tuple[str, str]], file: Location, steps: int = 160) -> None:
        """Train an adapter for `ask` on (question, answer) pairs. The bank does not change."""
        from hfystore.learning.joint import train

        listed = check_list("pairs", pairs)
        self._run(lambda now: train(now, listed, file, steps))

    def info(self) -> dict[str, Any]:
        """The bank's settings and size."""
        return self._run(Edition.info)

    def close(self) -> None:
        self._follower.close()

    def __len__(self) -> int:
        return self.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def edition(self) -> Edition:
        return self._follower.now()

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


def _answerer(edition: Edition, options: dict[str, Any]) -> Answerer:
    from hfystore.answering.answerer import Answerer
    from hfystore.answering.options import AskOptions
    from hfystore.answering.planner import Planner

    chosen = AskOptions.of(options)
    return Answerer(Planner(edition.retriever, edition.preset, chosen), chosen)


def _name(model: Location | None) -> str | None:
    return None if model is None else os.fspath(model)
