"""The official clients, over a real socket."""

import cohere
import openai
import pytest

from hfystore import Document

QUESTION = {"role": "user", "content": "When does the ferry leave?"}
ANYWAY = {"abstain": False}


@pytest.fixture
def client(address, monkeypatch):
    # The tiny model writes noise, which may look like a name that the evidence lacks.
    monkeypatch.setattr("hfystore.answering.grounding.Facts.lacking", lambda *_: [])
    return openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0)


def chat(client, *messages, model="gpt-4o", **options):
    options = {"max_tokens": 6, "extra_body": ANYWAY} | options
    return client.chat.completions.create(model=model, messages=messages or [QUESTION], **options)


def test_a_completion_is_the_librarys_answer_with_its_sources(client, handbook):
    reply, answer = chat(client), handbook.ask(QUESTION["content"], max_new_tokens=6, **ANYWAY)
    assert reply.choices[0].message.content.startswith(f"{answer.text}\n\nSources:\n\n[1] `")
    assert reply.citations == [vars(hit) for hit in answer.citations]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (answer.prompt_tokens, 6)
    assert reply.choices[0].finish_reason == "length"
    assert chat(client, stop=answer.text[2:4]).choices[0].finish_reason == "stop"


def test_a_stream_adds_up_to_the_completion(client):
    whole = chat(client)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, last.usage, last.choices) == (whole.choices[0].message.content, whole.usage, [])
    assert (chunks[0].choices[0].delta.role, chunks[-1].citations) == ("assistant", whole.citations)
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]


def test_history_parts_and_sampling_reach_the_bank(client, handbook):
    first = chat(client).choices[0].message
    follow_up = {"role": "user", "content": [{"type": "text", "text": "And on Sundays?"}]}
    sampling = {"temperature": 1.0, "top_p": 0.9, "seed": 3, "frequency_penalty": 1.5}
    reply = chat(
        client,
        {"role": "developer", "content": "Be brief."},
        QUESTION,
        first,
        follow_up,
        **sampling,
    )
    history = [(QUESTION["content"], first.content.partition("\n\nSources:")[0])]
    answer = handbook.ask(
        "And on Sundays?",
        max_new_tokens=6,
        history=history,
        system="Be brief.",
        **sampling,
        **ANYWAY,
    )
    assert reply.choices[0].message.content.startswith(answer.text)
    assert reply.usage.prompt_tokens == answer.prompt_tokens


def test_the_plain_model_does_not_search(client):
    assert [model.id for model in client.models.list()] == ["hfystore", "hfystore-plain"]
    reply = chat(client, model="hfystore-plain")
    assert (reply.citations, "Sources" in reply.choices[0].message.content) == ([], False)


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2},
        {"logprobs": True},
        {"logit_bias": {"1": 5}},
        {"response_format": {"type": "json_object"}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"temperature": 9},
    ],
)
def test_an_option_that_we_lack_is_refused_by_name(client, options):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, **options)
    assert (caught.value.param, caught.value.type) == (*options, "invalid_request_error")


def test_neutral_options_pass_and_bad_messages_do_not(client):
    assert chat(client, n=1, tools=[], user="u", response_format={"type": "text"}).choices
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    for message in (image, {"role": "assistant", "content": "x"}, {"role": "user", "content": " "}):
        with pytest.raises(openai.BadRequestError):
            chat(client, message, stream=True)


def test_a_title_cannot_draw_in_a_chat_app(client, handbook):
    handbook.add([Document("Walruses haul out.", "w", "`\n![](x.png)")])
    reply = chat(client, {"role": "user", "content": "Walruses haul out."})
    assert "[1] `' ![](x.png), w`" in reply.choices[0].message.content


def test_vector_store_search(client, handbook):
    handbook.add(
        [Document(f"Walrus {n}.", f"w{n}", metadata={"n": n, "tags": []}) for n in range(4)]
    )
    page = client.vector_stores.search("any", query="ferry", max_num_results=3)
    assert [(r.file_id, r.content[0].text, r.score) for r in page] == [
        (hit.id, hit.text, hit.score) for hit in handbook.search("ferry", 3)
    ]
    tests = [{"type": "gte", "key": "n", "value": 1}, {"type": "nin", "key": "n", "value": [2]}]
    page = client.vector_stores.search(
        "any", query=["walrus 3", "walrus"], filters={"type": "and", "filters": tests}
    )
    hits = [hit for query in ("walrus 3", "walrus") for hit in handbook.search(query, 99)]
    best = {n: max(hit.score for hit in hits if hit.id == f"w{n}") for n in (1, 3)}
    # The two are nearly tied, so their order is only that of the scores.
    assert {r.attributes["n"]: r.score for r in page} == pytest.approx(best, abs=2e-3)
    assert [r.attributes.keys() for r in page] == [{"n"}] * 2
    assert page.data[0].score >= page.data[1].score
    assert not client.vector_stores.search(
        "any", query="x", ranking_options={"score_threshold": 0.99}
    ).data


def test_rerank_with_both_cohere_clients(address, handbook):
    texts = ["Puffins eat eels.", "Far from here, and long ago: the ferry leaves at noon."]
    first = cohere.Client("unused", base_url=address)
    (best,) = first.rerank(query="ferry", documents=texts, top_n=1, return_documents=True).results
    assert (best.index, best.document.text) == (1, texts[1])
    assert best.relevance_score == handbook.rerank("ferry", texts)[1]
    second = cohere.ClientV2("unused", base_url=address)
    cut = second.rerank(model="x", query="ferry", documents=texts, max_tokens_per_doc=3).results
    assert {result.index: result.relevance_score for result in cut}[1] < best.relevance_score
