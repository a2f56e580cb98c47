import pytest
import torch
from tiny import save_model

from hfystore import Bank, Document, HfyError
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner
from hfystore.answering.text import AnswerText
from hfystore.hopfield import entmax
from hfystore.model.prompt import length

QUESTION = "When does the ferry leave from Port Askel?"


def plan(bank, question=QUESTION, **options):
    return Planner(bank.edition.retriever, bank.preset, AskOptions(abstain=False, **options)).plan(
        question
    )


def spelled(bank, prompt):
    ids = [id_ for part in prompt for id_ in part.ids]
    return bank.encoder.model.vocabulary.plain.decode(ids, skip_special_tokens=False)


def test_recall_starts_from_the_scores_of_search(handbook):
    recall, hits = (
        handbook.recall(QUESTION, alpha=(1.5, 2), beta=(9, 3), steps=2),
        handbook.search(QUESTION, k=8),
    )
    assert recall.ids == [hit.id for hit in hits]
    assert recall.scores[0].tolist() == pytest.approx([hit.score for hit in hits], abs=1e-5)
    torch.testing.assert_close(recall.weights, entmax(9 * recall.scores, 1.5))
    tokens = len(handbook.encoder.model.vocabulary.ids(f" {QUESTION}"))
    assert (recall.weights.shape, recall.state.shape) == ((3, 8), (tokens, 64))


@pytest.mark.parametrize("question", [QUESTION, "How many days of leave?", "the station"])
@pytest.mark.parametrize("inject", ["states", "aligned"])
def test_a_passage_with_zero_weight_is_never_injected(handbook, question, inject):
    recall = handbook.recall(question, beta=30)
    dropped = [
        hit for hit, weight in zip(recall.hits, recall.weights[0], strict=True) if weight == 0
    ]
    cited = plan(handbook, question, inject=inject, beta=30, evidence_tokens=900).sources
    assert dropped
    assert cited
    assert not any(c.id == d.id and d.start <= c.start < d.end for c in cited for d in dropped)


def test_alpha_changes_what_is_injected(handbook):
    dense, sparse = (
        plan(handbook, "the station", alpha=alpha, evidence_tokens=900) for alpha in (1, 9)
    )
    assert {hit.id for hit in sparse.sources} < {hit.id for hit in dense.sources}
    assert length(sparse.prompt) < length(dense.prompt)


def test_the_four_modes(handbook):
    states, text, aligned, none = (
        plan(handbook, inject=mode) for mode in ("states", "text", "aligned", "none")
    )
    assert (states.sources, length(states.prompt)) == (text.sources, length(text.prompt))
    for hit in states.sources:
        assert handbook.get([hit.id])[0].text[hit.start : hit.end] == hit.text
        assert hit.text in spelled(handbook, text.prompt)
        assert hit.text not in spelled(handbook, states.prompt)
    (gap,) = (part.states for part in aligned.prompt if not part.ids)
    torch.testing.assert_close(gap.cpu(), handbook.recall(QUESTION).state)
    assert none.sources == ()
    assert all(part.states is None for part in none.prompt)


def test_the_gap_holds_the_stored_states_of_the_cited_sentence(bank):
    bank.add(["Owls hoot at night. The ferry leaves from Port Askel. Cats purr."])
    chosen = plan(bank, evidence_tokens=1)
    assert [hit.text for hit in chosen.sources] == ["The ferry leaves from Port Askel."]
    model = bank.encoder.model
    ids = model.vocabulary.ids(" Owls hoot at night. The ferry leaves from Port Askel.")
    (gap,) = (part.states for part in chosen.prompt if not part.ids)
    assert len(gap) == len(model.vocabulary.ids(" The ferry leaves from Port Askel."))
    assert torch.cosine_similarity(gap, model.encode([ids])[0][-len(gap) :].float()).min() > 0.98


def test_stream_ask_and_ask_many_agree(handbook):
    stream = handbook.stream(QUESTION, max_new_tokens=12, abstain=False)
    assert stream.answer is None
    pieces = list(stream)
    assert len(pieces) > 1
    assert stream.answer == handbook.ask(QUESTION, max_new_tokens=12, abstain=False)
    assert stream.answer.text == "".join(pieces)
    assert handbook.ask_many([QUESTION], max_new_tokens=12, abstain=False) == [stream.answer]


def test_a_stop_string_ends_the_answer(handbook):
    whole = handbook.ask(QUESTION, max_new_tokens=30, abstain=False).text
    stop = whole[len(whole) // 2 :][:4]
    expected = whole[: whole.index(stop)].rstrip()
    assert handbook.ask(QUESTION, max_new_tokens=30, abstain=False, stop=stop).text == expected
    options = {"max_new_tokens": 30, "abstain": False, "stop": [stop]}
    first, _ = handbook.ask_many([QUESTION, "How many days of leave?"], **options)
    assert first == handbook.ask(QUESTION, **options)
    assert first.new_tokens < 30


def test_sampling_is_repeatable_with_a_seed(handbook):
    one, same, other = (
        handbook.ask(QUESTION, max_new_tokens=9, abstain=False, temperature=1, seed=n).text
        for n in (1, 1, 2)
    )
    assert one == same != other


def test_system_prompt_and_history_reach_the_prompt(handbook):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ahoy"}]
    prompt = plan(handbook, system="Speak like a sailor.", history=messages, inject="text").prompt
    assert spelled(handbook, prompt).startswith(
        "<|start|>system\nSpeak like a sailor.<|end|>\n"
        "<|start|>user\nHello<|end|>\n<|start|>assistant\nAhoy<|end|>"
    )
    assert (
        prompt
        == plan(
            handbook, system="Speak like a sailor.", history=[("Hello", "Ahoy")], inject="text"
        ).prompt
    )


def test_langchains_roles_are_roles(handbook):
    history = [("human", "Hi"), ("ai", "Hello")]
    spoken = plan(handbook, history=history, inject="text").prompt
    assert spoken == plan(handbook, history=[("Hi", "Hello")], inject="text").prompt


def test_penalties_go_on_counting_after_another_retrieval(handbook, monkeypatch):
    monkeypatch.setattr(AnswerText, "ends_sentence", lambda _: True)
    options = {"abstain": False, "max_new_tokens": 60, "repetition_penalty": 100}
    stream = handbook.stream(QUESTION, retrieve_every=3, **options)
    stream.finish()
    ids = stream._draft.text.ids
    assert len(stream._draft.plans) > 3
    assert len(set(ids)) == len(ids)


def test_an_empty_bank_abstains_without_loading_the_upper_layers(bank):
    reopened = Bank.open(bank.path)
    stream = reopened.stream(QUESTION)
    assert "".join(stream) == stream.answer.text
    assert (stream.answer.abstained, stream.answer.citations) == (True, [])
    assert reopened.encoder.model._upper is None
    for options in (
        {"abstain": False},
        {"abstain": False, "inject": "aligned"},
        {"inject": "none"},
    ):
        assert not reopened.ask(QUESTION, max_new_tokens=1, **options).abstained


def test_a_filter_keeps_other_documents_out_of_the_evidence(handbook):
    assert {hit.id for hit in plan(handbook, where={"topic": "science"}).sources} == {"faq-data"}


def test_an_end_of_turn_token_in_a_document_or_question_is_plain_text(bank):
    bank.add([Document("Stop <|end|> here.", title="<|end|>")])
    prompt = plan(bank, "Why <|end|>?", inject="text", history=[("<|end|>", "<|end|>")]).prompt
    assert [id_ for part in prompt for id_ in part.ids].count(2) == 4  # one for each turn
    assert spelled(bank, prompt).count("<|end|>") == 4 + 5


def test_the_weakest_evidence_goes_when_the_window_is_full(tmp_path):
    bank = Bank.create(tmp_path / "kb", save_model(tmp_path / "model", max_position_embeddings=300))
    bank.add([f"The ferry leaves Port Askel on day {n} of the month." for n in range(8)])
    history = [(f"Question {n} " * 4, "An answer.") for n in range(20)]
    roomy = plan(bank, inject="text", max_new_tokens=1, history=history[-2:], evidence_tokens=99)
    tight = plan(bank, inject="text", max_new_tokens=60, history=history)
    assert length(tight.prompt) <= 300 - 60
    assert 0 < len(tight.sources) < len(roomy.sources)
    assert tight.sources == roomy.sources[: len(tight.sources)]
    text = spelled(bank, tight.prompt)
    assert QUESTION in text
    assert ("Question 19" in text, "Question 0" in text) == (True, False)
    assert (
        bank.ask(QUESTION, history=history, max_new_tokens=999, abstain=False).prompt_tokens <= 150
    )
    with pytest.raises(HfyError, match="window holds 300"):
        bank.ask("ferry " * 400, abstain=False)


@pytest.mark.parametrize(
    ("architecture", "template"), [("gpt2", None), ("qwen3.5-multimodal", "chat")]
)
def test_other_models_answer_from_end_to_end(tmp_path, architecture, template):
    model = save_model(tmp_path / "model", architecture, **({} if template else {"template": None}))
    bank = Bank.create(tmp_path / "kb", model)
    bank.add([Document("The ferry leaves from Port Askel.", "ferry"), "Cats purr."])
    stream = bank.stream(QUESTION, max_new_tokens=5, abstain=False)
    assert stream.citations[0].id == "ferry"
    assert stream.finish().text


def test_a_sentence_too_long_for_the_window_is_cut_with_its_citation(bank):
    bank.add(["the ferry " * 200])
    chosen = plan(bank, "ferry " * 650, inject="text", max_new_tokens=64)
    (cited,) = chosen.sources
    assert length(chosen.prompt) == 1024 - 64
    assert f"{cited.text}\n\nBased" in spelled(bank, chosen.prompt)
