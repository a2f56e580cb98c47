"""The front door: text in, hits and answers out."""

from __future__ import annotations

import builtins
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hfystore.documents.folders import Paths, list_files
from hfystore.errors import StoreError, check_count
from hfystore.ingestion import Ingest, Progress, Writer, add_documents
from hfystore.model.identity import Identity
from hfystore.records import Answer, Document, Hit, IngestReport, Recall
from hfystore.settings import DEFAULT_MODEL, GROUNDED, LARGEST_K, MOST_HOPS, Pair, preset_named
from hfystore.store import catalog
from hfystore.store import folder as folders
from hfystore.store.filters import Where
from hfystore.store.token_store import TokenStore
from hfystore.values import check_id, check_ids, check_list, check_metadata, check_query, check_text

if TYPE_CHECKING:
    from hfystore.answering.answerer import Answerer, AnswerStream
    from hfystore.retrieval.encoder import Encoder
    from hfystore.retrieval.retriever import Retriever

Place = str | os.PathLike[str]
Spans = list[tuple[int, int]]


class Bank:
    """Documents stored as one model's hidden states. Threads and processes can share a bank."""

    def __init__(self, store: TokenStore, model: Place | None = None) -> None:
        if "bank" not in store.manifest:
            raise StoreError(f"{store.path} holds plain vectors: open it with TokenStore.open")
        about = store.manifest["bank"]
        self.store = store
        self.path: Path = store.path
        self.preset = preset_named(about["preset"])
        self.keys_only = self.preset is GROUNDED and "states" not in store.manifest["columns"]
        self.identity = Identity(**about["model"] | {"prefix": tuple(about["model"]["prefix"])})
        self._model = None if model is None else os.fspath(model)
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()

    @classmethod
    def create(
        cls,
        path: Place,
        model: Place | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        exist_ok: bool = False,
        *,
        keys_only: bool | None = None,
    ) -> Self:
        """Make a bank. With `exist_ok`, open one that is there, if it has the settings given.

        A `keys_only` bank is a third of the size, and computes the evidence's states when asked.
        """
        folder, chosen = folders.locate(path), preset_named(preset or GROUNDED.name)
        encoder = None
        if not (exist_ok and folders.exists(folder)):
            folders.check_vacant(folder)
            from hfystore.model.checkpoint import Checkpoint
            from hfystore.retrieval.loading import create_bank, new_encoder

            checkpoint = Checkpoint(DEFAULT_MODEL if model is None else os.fspath(model))
            encoder = new_encoder(checkpoint, layer, chosen, device, bool(keys_only))
            encoder = encoder if create_bank(folder, encoder, chosen, exist_ok) else None
        bank = cls(TokenStore(folder, device), model)
        bank._encoder = encoder
        if layer not in (None, bank.identity.layer):
            raise bank.identity.mismatch(folder, f"layer {layer}")
        if preset not in (None, bank.preset.name):
            raise StoreError(f"{folder} has the preset {bank.preset.name!r}, not {preset!r}")
        if keys_only not in (None, bank.keys_only):
            raise StoreError(
                f"{folder} has keys_only={bank.keys_only}; `hfystore reencode` changes that"
            )
        return bank._checked_model()

    @classmethod
    def open(cls, path: Place, device: str | None = None, model: Place | None = None) -> Self:
        """Open a bank. `model` is another place of the same weights."""
        return cls(TokenStore(folders.locate(path), device), model)._checked_model()

    def add(self, documents: Iterable[str | Document] | str | Document) -> builtins.list[str]:
        """Store documents, or replace those with the same id. Returns their ids.

        A list is checked whole before anything is written. A generator is written as it goes.
        """
        return add_documents(Writer(self.store, lambda: self.encoder), documents)

    def ingest(
        self,
        paths: Paths,
        sync: bool = False,
        *,
        metadata: Mapping[str, Any] | None = None,
        id_prefix: str = "",
        on_progress: Callable[[Progress], None] | None = None,
    ) -> IngestReport:
        """Store files and folders. `sync` also removes documents whose file has left them."""
        writer = Writer(self.store, lambda: self.encoder, on_progress)
        run = Ingest(
            self.store, writer, check_metadata(metadata), check_text("id_prefix", id_prefix)
        )
        return run.run(list_files(paths), sync)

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
        return self.retriever.search(texts, k, where, distinct, hops, exact)

    def rerank(self, query: str, texts: Iterable[str]) -> builtins.list[float]:
        """One score a text, in the order given, on the scale of `search`. Nothing is stored."""
        query = check_query(query)
        candidates = [check_text("a text", text) for text in check_list("texts", texts)]
        return self.retriever.rerank(query, candidates)

    def matched_words(self, query: str, texts: Sequence[str]) -> builtins.list[Spans]:
        """For each text, the character spans of the query's weightier words, for marking them."""
        return self.retriever.matched_words(check_query(query), check_list("texts", texts))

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
        return self.retriever.recollect(query, (), settings, where, hops=0)[0].recall()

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
        return self._answerer(options).answer_all(texts)

    def stream(self, question: str, **options: Any) -> AnswerStream:
        """As `ask`, but an iterator of strings, which has `.answer` at the end."""
        question = check_query(question)
        return self._answerer(options).stream(question)

    def get(self, ids: Iterable[str]) -> builtins.list[Document]:
        """The documents in the order given, their text unchanged. Unknown ids are left out."""
        ids = check_ids(ids)
        return self.store.table.read(lambda snapshot: catalog.get_documents(snapshot, ids))

    def holds(self, ids: Iterable[str]) -> set[str]:
        """Those of the ids that the bank has."""
        ids = check_ids(ids)
        return set(self.store.table.read(lambda seen: seen.values("id", seen.rows_of_ids(ids))))

    def list(
        self, where: Where | None = None, limit: int = 100, offset: int = 0
    ) -> builtins.list[Document]:
        """One page of documents, in the order of their ids."""
        page = slice(check_count("offset", offset, 0), offset + check_count("limit", limit, 0))
        return self.store.table.read(
            lambda seen: catalog.get_documents(seen, catalog.list_ids(seen, where, page))
        )

    def update(self, id: str, metadata: Mapping[str, Any]) -> None:
        """Replace a document's metadata. Nothing is encoded again."""
        catalog.set_metadata(self.store.table, check_id(id), check_metadata(metadata))

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Returns how many documents were deleted. An empty list or filter deletes nothing."""
        return self.store.delete(ids, where)

    def clear(self) -> int:
        """Delete every document."""
        return self.store.clear()

    def optimize(self) -> None:
        """Compact the bank, remove deleted text from the disk, and index every passage."""
        self.store.optimize()

    def reencode(
        self,
        to: Place,
        model: Place | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
    ) -> Self:
        """A new bank with this one's documents, under another model, layer or preset."""
        model, preset = model or self.identity.name, preset or self.preset.name
        if layer is None and (model, preset) == (self.identity.name, self.preset.name):
            layer = self.identity.layer
        with (
            folders.drafting(folders.locate(to)) as draft,
            self.create(draft, model, layer, preset, device) as new,
        ):
            new.add(catalog.every_document(self.store.table))
        return self.open(to, device)

    def info(self) -> dict[str, Any]:
        """The bank's settings and size."""
        model = self.identity
        about = {"model": model.name, "revision": model.revision, "layer": model.layer}
        return self.store.info() | about | {"preset": self.preset.name, "keys_only": self.keys_only}

    def close(self) -> None:
        self.store.close()
        self._encoder = None

    def __len__(self) -> int:
        return len(self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def encoder(self) -> Encoder:
        """The model's lower layers and the bank's projection, loaded on first need."""
        from hfystore.retrieval.loading import load_encoder

        self.store.table.check_usable()
        with self._loading:
            if self._encoder is None:
                self._encoder = load_encoder(self.store, self.identity, self._model)
            return self._encoder

    @property
    def retriever(self) -> Retriever:
        from hfystore.retrieval.retriever import Retriever

        return Retriever(self.store, self.encoder)

    def _answerer(self, options: dict[str, Any]) -> Answerer:
        from hfystore.answering.answerer import Answerer
        from hfystore.answering.options import AskOptions

        chosen = AskOptions.of(options)
        return Answerer(self.retriever, self.preset, chosen)

    def _checked_model(self) -> Self:
        """A model under another name is loaded at once, to refuse it if it is not the same."""
        if self._model not in (None, self.identity.name):
            _ = self.encoder
        return self
