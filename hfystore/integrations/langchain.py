"""A vector store, a retriever and a chat model for LangChain."""

import asyncio
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Self

from hfystore import records
from hfystore.bank import Bank
from hfystore.collection import Collection
from hfystore.errors import InputError, needing
from hfystore.integrations.shared import BankOrPath, all_of, opened, place_and_metadata
from hfystore.retrieval.variety import varied

with needing("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
    from langchain_core.messages import AIMessageChunk, BaseMessage
    from langchain_core.messages.ai import UsageMetadata
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.vectorstores import VectorStore
    from pydantic import BeforeValidator, ConfigDict, Field
    from pydantic_core import to_jsonable_python

OpenBank = Annotated[Collection, BeforeValidator(opened)]
_ROLES = {"system": "system", "human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


class HfyVectorStore(VectorStore):
    """A bank encodes with its own model, so it takes an `embedding` only to ignore it.

    A missing bank is created, with `options`. Without a path, it lasts as long as this object.
    """

    def __init__(
        self,
        bank: BankOrPath | None = None,
        embedding: Any = None,
        *,
        embedding_function: Any = None,
        persist_directory: str | None = None,
        collection_name: str | None = None,
        **options: Any,
    ) -> None:
        if bank is None or isinstance(bank, Embeddings):
            bank = persist_directory and f"{persist_directory}/{collection_name or ''}"
        elif collection_name:
            raise InputError("pass bank.collection(name) in place of the path and collection_name")
        if bank is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="hfystore-")
            bank = self._temporary.name
        self.bank = (
            bank if isinstance(bank, Collection) else Bank.create(bank, exist_ok=True, **options)
        )

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Any = None,
        metadatas: list[dict] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(**options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_documents(
        cls, documents: list[Document], embedding: Any = None, **options: Any
    ) -> Self:
        return super().from_documents(documents, embedding, **options)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,
    ) -> list[str]:
        """A text without an id gets a random one. A blank text leaves no document under its id."""
        texts = list(texts)
        metadatas, ids = metadatas or [{}] * len(texts), ids or [None] * len(texts)
        if not len(texts) == len(metadatas) == len(ids):
            raise InputError(f"{len(texts)} texts, {len(metadatas)} metadatas and {len(ids)} ids")
        named = [id_ or str(uuid.uuid4()) for id_ in ids]
        given = list(zip(texts, named, to_jsonable_python(metadatas, fallback=str), strict=True))
        self.bank.add(
            [records.Document(t, i, metadata=about) for t, i, about in given if t.strip()]
        )
        if blank := [id_ for text, id_, _ in given if not text.strip()]:  # such as an empty page
            self.bank.delete(blank)
        return named

    def delete(self, ids: list[str] | None = None, **options: Any) -> bool:
        """By ids or by `filter`. With neither it refuses: `bank.clear()` empties a bank."""
        where = _where(options)
        if options:
            raise InputError(f"delete takes ids and filter, not {min(options)!r}")
        self.bank.delete(ids, where)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [Document(d.text, id=d.id, metadata=d.metadata) for d in self.bank.get(ids)]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [found for found, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        """Higher is better. `filter` is a Mongo filter."""
        options.pop("fetch_k", None)  # filters apply before any cut, so there is no need for it
        threshold, where = options.pop("score_threshold", None), _where(options)
        return [
            # What was read from a file also says where it stands.
            (_document(hit, place_and_metadata(hit) if hit.source else hit.metadata), hit.score)
            for hit in self.bank.search(query, k, where, **options)
            if threshold is None or hit.score >= threshold
        ]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        found = self.similarity_search_with_score(query, max(k, fetch_k), **options)
        scored = [(document.page_content, score) for document, score in found]
        return [found[n][0] for n in varied(scored, k, lambda_mult)]

    def _select_relevance_score_fn(self) -> Any:
        return lambda score: max(score, 0.0)


class HfyRetriever(BaseRetriever):
    """Passages, with their score and place in the metadata."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    bank: OpenBank
    k: int = 4
    where: dict[str, Any] | None = None
    hops: int = 0
    distinct: bool = False

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **options: Any
    ) -> list[Document]:
        own: dict[str, Any] = {"k": self.k, "hops": self.hops, "distinct": self.distinct}
        own["where"] = _where(options, self.where)
        options.pop("verbose", None)
        hits = self.bank.search(query, **own | options)
        return [_document(hit, {"score": hit.score} | place_and_metadata(hit)) for hit in hits]

    async def _aget_relevant_documents(self, query: str, **options: Any) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)


class ChatHfy(BaseChatModel):
    """Answers by injection. `options`, here or in a call, are those of `Bank.ask`."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    bank: OpenBank
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def _llm_type(self) -> str:
        return "hfystore"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **options))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> Iterator[ChatGenerationChunk]:
        *history, (role, question) = map(_turn, messages)
        if role != "user":
            raise InputError("the last message must be the user's")
        where = _where(options, self.options.get("where"))
        options = self.options | options | {"where": where} | ({"stop": stop} if stop else {})
        if "max_tokens" in options:
            options["max_new_tokens"] = options.pop("max_tokens")
        stream = self.bank.stream(question, history=history, **options)
        for piece in stream:
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        answer = stream.finish()
        read, written = answer.prompt_tokens, answer.new_tokens
        usage = UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
        about = {
            "citations": list(map(asdict, answer.citations)),
            "abstained": answer.abstained,
            "closest": list(map(asdict, answer.closest)),
            "finish_reason": "length" if answer.truncated else "stop",
            "model_name": self.bank.identity.name,
        }
        last = AIMessageChunk(
            content="", response_metadata=about, usage_metadata=usage, chunk_position="last"
        )
        yield ChatGenerationChunk(message=last)


def _where(options: dict[str, Any], fixed: Any = None) -> Any:
    """Takes the filter out of `options`, under LangChain's name or ours. It can only narrow."""
    return all_of(fixed, options.pop("filter", None), options.pop("where", None))


def _document(hit: records.Hit, metadata: dict[str, Any]) -> Document:
    return Document(hit.text, id=hit.id, metadata=metadata)


def _turn(message: BaseMessage) -> tuple[str, str]:
    role = _ROLES.get(message.type) or getattr(message, "role", message.type)
    if role not in _ROLES.values() or any(
        part["type"] != "text" for part in message.content_blocks
    ):
        raise InputError("only system, human and AI messages of text are supported")
    return role, str(message.text)
