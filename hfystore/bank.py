"""The front door: text in, hits and answers out."""

from __future__ import annotations

import builtins
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar

from hfystore.documents.folders import Paths, list_files
from hfystore.edition import Edition, Recipe
from hfystore.errors import Reencoded, check_count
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
from hfystore.store.swapping import remove_remains
from hfystore.store.token_store import TokenStore
from hfystore.values import check_id, check_ids, check_list, check_metadata, check_query, check_text
from hfystore.writing import reencoding
from hfystore.writing.crew import crew_for
from hfystore.writing.export import export_documents
from hfystore.writing.ingestion import Ingest
from hfystore.writing.writer import Progress, add_documents

if TYPE_CHECKING:
    from hfystore.answering.answerer import Answerer, AnswerStream
    from hfystore.retrieval.encoder import Encoder

T = TypeVar("T")
Location = str | os.PathLike[str]
Spans = list[tuple[int, int]]


class Bank:
    """Documents stored as one model's hidden states. Threads and processes can share a bank."""

    def __init__(self, edition: Edition) -> None:
        self.path = edition.store.path
        self._edition, self._moving = edition, threading.Lock()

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
        keys_only: bool | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Make a bank. With `exist_ok`, open one that is there, if it has the settings given.

        A `keys_only` bank is a third of the size, and computes the evidence's states when asked.
        """
        recipe = Recipe(_name(model), layer, preset, keys_only, device, trust_remote_code)
        return cls(Edition.create(locate(path), recipe, exist_ok))

    @classmethod
    def open(
        cls,
        path: Location,
        device: str | None = None,
        model: Location | None = None,
        *,
        trust_remote_code: bool = False,
    ) -> Self:
        """Open a bank. `model` is another place of the same weights."""
        recipe = Recipe(_name(model), device=device, trust_remote_code=trust_remote_code)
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
        on_progress: Callable[[Progress], None] | None = None,
        ray: str | None = None,
        workers: int | None = None,
    ) -> IngestReport:
        """Store files and folders. `sync` also removes documents whose file has left them.

        With `ray`, "local" or a cluster's address, its `workers` read and encode.
        """
        given = check_metadata(metadata), check_text("id_prefix", id_prefix)
        listing = list_files(paths, hidden, ignored)
        with crew_for(ray, workers, on_progress) as crew:
            return self._run(lambda now: Ingest(now, crew(now), *given).run(listing, sync))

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
        candidates = [check_text("a text", text) for text in check_list("texts", texts)]
        most = None if max_tokens is None else check_count("max_tokens", max_tokens, 1)
        return self._run(lambda now: now.retriever.rerank(query, candidates, most))

    def matched_words(self, query: str, texts: Sequence[str]) -> builtins.list[Spans]:
        """For each text, the character spans of the query's weightier words, for marking them."""
        query, texts = check_query(query), check_list("texts", texts)
        return self._run(lambda now: now.retriever.matched_words(query, texts))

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
        return self._run(lambda now: now.retriever.recollect(query, (), settings, where, 0))[
            0
        ].recall()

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
        ids = check_ids(ids)
        return self._read(lambda snapshot: catalog.get_documents(snapshot, ids))

    def holds(self, ids: Iterable[str]) -> set[str]:
        """Those of the ids that the bank has."""
        ids = check_ids(ids)
        return set(self._read(lambda seen: seen.values("id", seen.rows_of_ids(ids))))

    def list(
        self, where: Where | None = None, limit: int = 100, offset: int = 0
    ) -> builtins.list[Document]:
        """One page of documents, in the order of their ids."""
        page = slice(check_count("offset", offset, 0), offset + check_count("limit", limit, 0))
        return self._read(
            lambda seen: catalog.get_documents(seen, catalog.list_ids(seen, where, page))
        )

    def count(self, where: Where | None = None) -> int:
        """How many documents pass a filter."""
        return self._read(lambda seen: len(catalog.allowed_heads(seen, where)))

    def update(self, id: str, metadata: Mapping[str, Any]) -> None:
        """Replace a document's metadata. Nothing is encoded again."""
        given = check_id(id), check_metadata(metadata)
        self._run(lambda now: catalog.set_metadata(now.store.table, *given))

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Returns how many documents were deleted. An empty list or filter deletes nothing."""
        listed = None if ids is None else check_ids(ids)
        return self._run(lambda now: now.store.delete(listed, where))

    def clear(self) -> int:
        """Delete every document."""
        return self._run(lambda now: now.store.clear())

    def optimize(self) -> None:
        """Compact the bank, remove deleted text from the disk, and index every passage."""
        self._run(lambda now: now.store.optimize())
        remove_remains(self.store.place)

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
        keys_only: bool | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Self:
        """Move this bank to other settings; or copy it `to` a new bank, which is returned."""
        old = self.edition
        running = device or old.recipe.device, old.recipe.trust_remote_code
        recipe = reencoding.completed(old, Recipe(_name(model), layer, preset, keys_only, *running))
        if to is None:
            reencoding.in_place(old, recipe, on_progress)
            return self
        reencoding.copy_to(old, locate(to), recipe, on_progress)
        return self.open(to, running[0], trust_remote_code=running[1])

    def tune(
        self,
        pairs: Iterable[tuple[str, str | Sequence[str]]] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> TuneReport:
        """Learn the similarity from (question, id or ids) pairs, or else from the bank's own text.

        The bank changes only if pairs that were held back rank better.
        """
        from hfystore.learning.tuner import tune

        given = None if pairs is None else check_list("pairs", pairs)
        return self._run(lambda now: tune(now, given, on_progress))

    def untune(self, on_progress: Callable[[Progress], None] | None = None) -> None:
        """Undo `tune`. It runs the model over the text again, so that the keys are as they were."""
        if self.edition.is_tuned:
            self.reencode(on_progress=on_progress)

    def train(self, pairs: Iterable[tuple[str, str]], file: Location, steps: int = 160) -> None:
        """Train an adapter for `ask` on (question, answer) pairs. The bank does not change."""
        from hfystore.learning.joint import train

        given, steps = check_list("pairs", pairs), check_count("steps", steps, 1)
        self._run(lambda now: train(now, given, Path(file), steps))

    def info(self) -> dict[str, Any]:
        """The bank's settings and size."""
        return self._run(Edition.info)

    def close(self) -> None:
        self._edition.store.close()
        self._edition.loaded = None

    def __len__(self) -> int:
        return self._run(lambda now: len(now.store))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def edition(self) -> Edition:
        """The bank's present data, also after another process has re-encoded it."""
        try:
            (known := self._edition).store.table.check_usable()
        except Reencoded:
            with self._moving:
                if self._edition is known:
                    device, trust = known.recipe.device, known.recipe.trust_remote_code
                    self._edition = Edition.open(
                        known.store.place, Recipe(device=device, trust_remote_code=trust)
                    )
        return self._edition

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

    def _run(self, call: Callable[[Edition], T]) -> T:
        while True:
            with suppress(Reencoded):
                return call(self.edition)

    def _read(self, reader: Callable[[Snapshot], T]) -> T:
        return self._run(lambda now: now.store.table.read(reader))


def _answerer(edition: Edition, options: dict[str, Any]) -> Answerer:
    from hfystore.answering.answerer import Answerer
    from hfystore.answering.options import AskOptions

    chosen = AskOptions.of(options)
    return Answerer(edition.retriever, edition.preset, chosen)


def _name(model: Location | None) -> str | None:
    return None if model is None else os.fspath(model)
