from datetime import date

import pytest
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_tests.integration_tests import (
    RetrieversIntegrationTests,
    VectorStoreIntegrationTests,
)

from hfystore import HfyError
from hfystore.integrations.langchain import ChatHfy, HfyRetriever, HfyVectorStore

OPTIONS = {"abstain": False, "max_new_tokens": 5}


class TestVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, bank):
        return HfyVectorStore(bank)


class TestRetriever(RetrieversIntegrationTests):
    retriever_constructor = HfyRetriever
    retriever_query_example = "ferry"

    @pytest.fixture(autouse=True)
    def _bank(self, handbook):
        self.bank = handbook

    @property
    def retriever_constructor_params(self):
        return {"bank": self.bank, "k": 2}


def test_an_app_switches_by_its_import(tiny_model):
    documents = [Document("The ferry is late.", metadata={"team": team}) for team in "xy"]
    store = HfyVectorStore.from_documents(documents, embedding=object(), model=tiny_model)
    retriever = store.as_retriever(search_kwargs={"filter": {"team": "y"}})
    assert [found.metadata for found in retriever.invoke("ferry")] == [{"team": "y"}]
    picky = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.3}
    )
    assert (len(picky.invoke("ferry is late")), picky.invoke("walrus")) == (2, [])


def test_no_filter_is_dropped_and_a_loaders_pages_are_taken(bank):
    about = [{"team": "x", "day": date(2027, 1, 2)}, {"team": "y"}, {}]
    HfyVectorStore(bank).add_texts(["The ferry.", "The ferry too.", " "], about)
    retriever = HfyRetriever(bank=bank, where={"team": "x"})
    assert [found.metadata["day"] for found in retriever.invoke("ferry")] == ["2027-01-02"]
    assert retriever.invoke("ferry", filter={"team": "y"}) == []
    for kind in (HfyRetriever, ChatHfy):
        with pytest.raises(ValueError, match="filter"):
            kind(bank=bank, filter={"team": "x"})


def test_an_empty_delete_deletes_nothing(handbook):
    store = HfyVectorStore(handbook)
    store.delete([])
    for options in ({}, {"filter": {}}):
        with pytest.raises(HfyError):
            store.delete(**options)
    assert len(handbook) == 15


def test_a_batch_of_searches_in_threads_equals_a_serial_run(handbook):
    retriever, queries = HfyRetriever(bank=handbook), [f"ferry {n}" for n in range(16)]
    assert retriever.batch(queries, {"max_concurrency": 8}) == list(map(retriever.invoke, queries))


def test_the_chat_model_answers_by_injection_in_a_chain(handbook):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("human", "{question}")])
    chain, given = (
        prompt | ChatHfy(bank=handbook.path, options=OPTIONS),
        {"question": "ferry times"},
    )
    answer, message = (
        handbook.ask("ferry times", system="Be brief.", **OPTIONS),
        chain.invoke(given),
    )
    assert message.text == "".join((chain | StrOutputParser()).stream(given)) == answer.text
    assert message.response_metadata["citations"] == [vars(hit) for hit in answer.citations]
    assert message.usage_metadata["input_tokens"] == answer.prompt_tokens


def test_marginal_relevance_passes_over_a_near_copy(bank):
    texts = ["The ferry leaves at nine.", "The ferry leaves at nine!", "A ferry takes bicycles."]
    store = HfyVectorStore(bank)
    store.add_texts(texts)
    found = store.as_retriever(search_type="mmr", search_kwargs={"k": 2}).invoke("ferry leaves")
    assert found[1].page_content == texts[2]


def test_arguments_that_would_narrow_a_call_are_not_ignored(bank):
    with pytest.raises(ValueError, match=r"bank\.collection"):
        HfyVectorStore(bank, collection_name="alice")
    with pytest.raises(ValueError, match="namespace"):
        HfyVectorStore(bank).delete(["a"], namespace="other")
