"""A retriever, a reranker and a query engine for LlamaIndex."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Any

from hfystore.collection import Collection
from hfystore.errors import InputError, needing
from hfystore.integrations.shared import BankOrPath, all_of, opened, place_and_metadata
from hfystore.records import Hit
from hfystore.store.filters import Where

with needing("llamaindex"):
    from llama_index.core.base.base_query_engine import BaseQueryEngine
    from llama_index.core.base.response import schema as responses
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import (
        MetadataMode,
        NodeRelationship,
        NodeWithScore,
        QueryBundle,
        RelatedNodeInfo,
        TextNode,
    )
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
    from pydantic import PrivateAttr

Filters = MetadataFilters | Where | None

_OPERATORS = {"==": "$eq", "!=": "$ne", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_OPERATORS |= {"in": "$in", "nin": "$nin", "any": "$in"}


class HfyRetriever(BaseRetriever):
    """`options` are those of `Bank.search`, such as `hops`."""

    def __init__(
        self, bank: BankOrPath, similarity_top_k: int = 4, filters: Filters = None, **options: Any
    ) -> None:
        super().__init__(callback_manager=options.pop("callback_manager", None))
        self.bank, self.similarity_top_k = opened(bank), similarity_top_k
        self._options = options | {"where": all_of(_where(filters), options.get("where"))}

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self.bank.search(query_bundle.query_str, self.similarity_top_k, **self._options)
        return list(map(_node, hits))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class HfyRerank(BaseNodePostprocessor):
    """Scores any retriever's nodes as the bank would, and keeps the best."""

    top_n: int = 2
    _bank: Collection = PrivateAttr()

    def __init__(self, bank: BankOrPath, **fields: Any) -> None:
        super().__init__(**fields)
        self._bank = opened(bank)

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("reranking needs the query")
        texts = [one.node.get_content(MetadataMode.NONE) for one in nodes]
        pairs = zip(nodes, self._bank.rerank(query_bundle.query_str, texts), strict=True)
        best = sorted(pairs, key=lambda pair: -pair[1])[: self.top_n]
        return [NodeWithScore(node=one.node, score=score) for one, score in best]


class HfyQueryEngine(BaseQueryEngine):
    """Answers by injection, with the citations as source nodes. `options` are those of `ask`."""

    def __init__(
        self, bank: BankOrPath, streaming: bool = False, filters: Filters = None, **options: Any
    ) -> None:
        super().__init__(options.pop("callback_manager", None))
        self.bank, self._streaming = opened(bank), streaming
        options.setdefault("k", options.pop("similarity_top_k", None))
        self._options = options | {"where": all_of(_where(filters), options.get("where"))}

    def _query(self, query_bundle: QueryBundle) -> Any:
        stream = self.bank.stream(query_bundle.query_str, **self._options)
        if self._streaming:
            pieces: Generator[str] = (piece for piece in stream)
            return responses.StreamingResponse(pieces, list(map(_node, stream.citations)))
        answer = stream.finish()
        nodes = list(map(_node, answer.citations))
        about = {"abstained": answer.abstained, "closest": list(map(_node, answer.closest))}
        return responses.Response(answer.text, nodes, about)

    async def _aquery(self, query_bundle: QueryBundle) -> Any:
        response = await asyncio.to_thread(self._query, query_bundle)
        if not self._streaming:
            return response

        async def pieces() -> AsyncGenerator[str]:
            while (piece := await asyncio.to_thread(next, response.response_gen, None)) is not None:
                yield piece

        return responses.AsyncStreamingResponse(pieces(), response.source_nodes)

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {}


def _node(hit: Hit) -> NodeWithScore:
    offsets = [name for name in ("start", "end") if name not in hit.metadata]
    node = TextNode(
        id_=f"{hit.id}#{hit.start}",
        text=hit.text,
        metadata=place_and_metadata(hit),
        excluded_llm_metadata_keys=offsets,
        excluded_embed_metadata_keys=offsets,
        start_char_idx=hit.start,
        end_char_idx=hit.end,
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=hit.id)},
    )
    return NodeWithScore(node=node, score=hit.score)


def _where(given: Any) -> Any:
    if isinstance(given, MetadataFilters):
        parts = [part for part in map(_where, given.filters) if part]
        condition = given.condition.value if given.condition else "and"
        return (
            parts and ({"$not": {"$or": parts}} if condition == "not" else {f"${condition}": parts})
        ) or None
    if not isinstance(given, MetadataFilter):
        return given
    if given.operator.value not in _OPERATORS:
        raise InputError(f"the filter operator {given.operator.value!r} is not supported")
    return {given.key: {_OPERATORS[given.operator.value]: given.value}}
