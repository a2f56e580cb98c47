"""Search, in our own form and in OpenAI's; Cohere's rerank; and explanations."""

import asyncio
import secrets
from pathlib import PurePath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from hfystore.records import Explanation, Hit
from hfystore.server.lanes import Work
from hfystore.server.replies import Refusal, reply
from hfystore.server.schemas import Body, Query, Where
from hfystore.settings import MOST_EXPLAINED, MOST_HOPS
from hfystore.values import check_metadata, check_text

router = APIRouter()

Scalar = str | bool | int | float


class SearchRequest(Body):
    query: Query
    k: int = Field(10, ge=1, le=10_000)
    where: Where = None
    distinct: bool = False
    hops: int = Field(0, ge=0, le=MOST_HOPS)
    exact: bool = False


class Hits(BaseModel):
    hits: list[Hit]


@router.post("/v1/search", response_model=Hits, tags=["Search"])
async def search(body: SearchRequest, work: Work) -> Response:
    """The best passages. `distinct` keeps one a document; `exact` scores all of them."""
    return reply({"hits": await work.search(**vars(body))})


class ExplainRequest(Body):
    query: Query
    k: int = Field(8, ge=1, le=MOST_EXPLAINED)
    where: Where = None
    steps: int | None = Field(None, ge=1, le=MOST_EXPLAINED)


@router.post("/v1/explain", response_model=Explanation, tags=["Search"])
async def explain(body: ExplainRequest, work: Work) -> Response:
    """Token matches, and the passages' weights at each HFY step for a grid of alpha and beta."""
    return reply(await work.analyses.run(work.bank.explain, **vars(body)))


class Comparison(Body):
    type: Literal["eq", "ne", "gt", "gte", "lt", "lte", "in", "nin"]
    key: str
    value: Scalar | list[Scalar]

    def where(self) -> dict[str, Any]:
        return {self.key: {f"${self.type}": self.value}}


class Compound(Body):
    type: Literal["and", "or"]
    filters: list[Annotated["Comparison | Compound", Field(discriminator="type")]]

    def where(self) -> dict[str, Any]:
        return {f"${self.type}": [part.where() for part in self.filters]}


class RankingOptions(Body):
    ranker: str | None = Field(None, description="There is one ranker, whatever this names.")
    score_threshold: float | None = None


class StoreSearchRequest(Body):
    query: Query | Annotated[list[Query], Field(min_length=1, max_length=16)]
    filters: Annotated[Comparison | Compound, Field(discriminator="type")] | None = None
    max_num_results: int = Field(10, ge=1, le=50)
    ranking_options: RankingOptions | None = None
    rewrite_query: bool | None = Field(None, description="The query is searched as it is.")


class Text(BaseModel):
    type: Literal["text"] = "text"
    text: str


class StoreResult(BaseModel):
    file_id: str
    filename: str
    score: float
    attributes: dict[str, Scalar]
    content: list[Text]


class StoreResults(BaseModel):
    object: Literal["vector_store.search_results.page"] = "vector_store.search_results.page"
    search_query: list[str]
    data: list[StoreResult]
    has_more: bool = False
    next_page: None = None


@router.post("/v1/vector_stores/{store_id}/search", tags=["OpenAI"])
async def search_vector_store(store_id: str, body: StoreSearchRequest, work: Work) -> StoreResults:
    """Any id names the one bank. With several queries, a passage has the best of its scores."""
    queries = [body.query] if isinstance(body.query, str) else body.query
    k, where = body.max_num_results, body.filters and body.filters.where()
    lists = await asyncio.gather(*(work.search(query, k=k, where=where) for query in queries))
    best: dict[tuple[str, int], Hit] = {}
    for hit in sorted((hit for hits in lists for hit in hits), key=lambda hit: -hit.score):
        best.setdefault((hit.id, hit.start), hit)
    threshold = body.ranking_options.score_threshold if body.ranking_options else None
    data = [
        StoreResult(
            file_id=hit.id,
            filename=PurePath(hit.source).name if hit.source else hit.title or hit.id,
            score=hit.score,
            attributes={name: v for name, v in hit.metadata.items() if isinstance(v, Scalar)},
            content=[Text(text=hit.text)],
        )
        for hit in list(best.values())[:k]
        if threshold is None or hit.score >= threshold
    ]
    return StoreResults(search_query=[check_text("a query", query) for query in queries], data=data)


class RerankRequest(Body):
    query: Query
    documents: list[str | dict[str, Any]] = Field(max_length=10_000)
    model: str | None = None
    top_n: int | None = Field(None, ge=1)
    rank_fields: list[str] | None = Field(None, max_length=64)
    return_documents: bool | None = None
    max_tokens_per_doc: int | None = Field(None, ge=1)
    max_chunks_per_doc: int | None = Field(
        None, description="Every passage counts, whatever this is."
    )
    priority: int | None = None

    def texts(self) -> list[str]:
        fields = self.rank_fields or ["text"]
        records = [{"text": one} if isinstance(one, str) else one for one in self.documents]
        records = [{key: v for key, v in record.items() if v is not None} for record in records]
        if not all(record.keys() & fields for record in records):
            raise Refusal(400, f"each document needs one of the fields {fields}", "documents")
        texts = ("\n".join(str(r[name]) for name in fields if name in r) for r in records)
        return [check_text("a document", text) for text in texts]


class Ranked(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class Reranking(BaseModel):
    id: str
    results: list[Ranked]


@router.post("/v2/rerank", response_model_exclude_none=True, tags=["Cohere"])
@router.post("/v1/rerank", response_model_exclude_none=True, tags=["Cohere"])
async def rerank(body: RerankRequest, work: Work) -> Reranking:
    """Score texts that need not be in the bank, best first. Nothing is stored."""
    texts = body.texts()
    scores = await work.analyses.run(work.bank.rerank, body.query, texts, body.max_tokens_per_doc)
    given = [{} if isinstance(one, str) else check_metadata(one) for one in body.documents]
    results = [
        Ranked(
            index=n,
            relevance_score=scores[n],
            document=given[n] | {"text": texts[n]} if body.return_documents else None,
        )
        for n in sorted(range(len(texts)), key=lambda n: -scores[n])[: body.top_n]
    ]
    return Reranking(id=secrets.token_hex(16), results=results)
