import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.tools import QueryEngineTool
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from hfystore.integrations.llamaindex import HfyQueryEngine, HfyRerank, HfyRetriever

OPTIONS = {"abstain": False, "max_new_tokens": 5}


def test_the_retriever_feeds_another_model(handbook):
    engine = RetrieverQueryEngine.from_args(HfyRetriever(handbook, 2), llm=MockLLM())
    response, hits = engine.query("ferry"), handbook.search("ferry", 2)
    assert [(n.node.ref_doc_id, n.score) for n in response.source_nodes] == [
        (h.id, h.score) for h in hits
    ]
    assert hits[0].text[:40] in str(response)  # the mock repeats its prompt


@pytest.mark.parametrize(
    ("condition", "expected"), [("and", [2]), ("or", [0, 1, 2, 3]), ("not", [])]
)
async def test_metadata_filters(bank, condition, expected):
    for n in range(4):
        bank.update(bank.add([f"Walrus {n}."])[0], {"n": n})
    tests = [
        MetadataFilter(key="n", value=1, operator=">"),
        MetadataFilter(key="n", value=[3], operator="nin"),
    ]
    retriever = HfyRetriever(bank, filters=MetadataFilters(filters=tests, condition=condition))
    assert sorted(node.metadata["n"] for node in await retriever.aretrieve("walrus")) == expected


def test_the_reranker_picks_from_another_index(bank):
    index = SummaryIndex([Document(text=text) for text in ("Puffins eat.", "The ferry is late.")])
    engine = index.as_query_engine(llm=MockLLM(), node_postprocessors=[HfyRerank(bank, top_n=1)])
    assert [n.get_content() for n in engine.query("ferry").source_nodes] == ["The ferry is late."]


async def test_the_query_engine_answers_by_injection(handbook):
    answer, engine = handbook.ask("ferry times", **OPTIONS), HfyQueryEngine(handbook, **OPTIONS)
    output = QueryEngineTool.from_defaults(engine).call("ferry times")
    assert output.content == answer.text
    assert [node.text for node in output.raw_output.source_nodes] == [
        h.text for h in answer.citations
    ]
    streaming = HfyQueryEngine(handbook, streaming=True, **OPTIONS)
    assert "".join(streaming.query("ferry times").response_gen) == answer.text
    assert (await (await streaming.aquery("ferry times")).get_response()).response == answer.text


def test_where_only_narrows_the_filters(handbook):
    nothing = {"topic": "none"}
    assert HfyRetriever(handbook, where=None).retrieve("ferry")
    assert not HfyRetriever(handbook, filters=nothing, where=None).retrieve("ferry")
