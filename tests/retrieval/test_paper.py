import pytest
import torch
import transformers
from entmax import entmax_bisect
from torch.nn.functional import normalize

from hfystore import Bank, Document, HfyError

TEXTS = [
    "The ferry leaves on Tuesdays. " * 3,
    "Puffins wear a violet ring.",
    " Dinner is at six.\n",
]
QUESTION = "When does the ferry leave?"


@pytest.fixture
def paper(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("hfystore.model.language_model.choose_dtype", lambda _: torch.float32)
    bank = Bank.create(tmp_path / "paper", tiny_model, layer=2, preset="paper", device="cpu")
    bank.add([Document(text, str(n), title="ignored") for n, text in enumerate(TEXTS)])
    return bank


def test_the_preset_is_the_articles_method(paper, tiny_model):
    """Bare text, raw states, four steps, and R over full stops before the chat template."""
    whole = transformers.AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)

    def states(text):
        ids = torch.tensor([tokenizer(text, add_special_tokens=False).input_ids])
        return whole(ids, output_hidden_states=True).hidden_states[2][0]

    recall = paper.recall(QUESTION)
    query, memories = states(QUESTION), [states(TEXTS[int(id_)]) for id_ in recall.ids]
    for step in range(4):
        cosines = [normalize(query, dim=1) @ normalize(memory, dim=1).T for memory in memories]
        scores = torch.stack([one.amax(1).mean() for one in cosines])
        weights = entmax_bisect(5 * scores, 1.85)
        torch.testing.assert_close(recall.scores[step], scores, atol=1e-4, rtol=0)
        torch.testing.assert_close(recall.weights[step], weights, atol=1e-4, rtol=0)
        parts = zip(weights, cosines, memories, strict=True)
        query = sum(w * entmax_bisect(5 * one, 1.85) @ memory for w, one, memory in parts)
    torch.testing.assert_close(recall.state, query, atol=1e-3, rtol=1e-3)
    assert [hit.score for hit in paper.search(QUESTION)] == pytest.approx(
        recall.scores[0].tolist(), abs=1e-5
    )

    whole.model.layers[2].register_forward_pre_hook(
        lambda _, args: (torch.cat([query[None], args[0][:, len(query) :]], 1), *args[1:])
    )
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True
    )
    ids = tokenizer(".").input_ids * len(query) + chat["input_ids"]
    written = whole.generate(
        torch.tensor([ids]), max_new_tokens=8, do_sample=False, use_cache=False
    )
    answer = paper.ask(QUESTION, max_new_tokens=8)
    assert answer.prompt_tokens == len(ids)
    assert answer.text == tokenizer.decode(written[0, len(ids) :], skip_special_tokens=True).strip()


def test_it_never_abstains(paper):
    assert not paper.ask("zzz qqq", max_new_tokens=1).abstained
    paper.clear()
    assert not paper.ask("zzz qqq", max_new_tokens=1).abstained


@pytest.mark.parametrize("inject", ["states", "text"])
def test_it_can_inject_sentences_too(paper, inject):
    assert paper.ask(QUESTION, inject=inject, max_new_tokens=1).citations[0].id == "0"


def test_it_refuses_a_text_longer_than_the_window(paper):
    with pytest.raises(HfyError, match="window"):
        paper.add(["Fine.", "word " * 2000])
    assert len(paper) == 3


def test_fricando_gives_the_unrelated_memories_exactly_zero(tmp_path, data):
    bank = Bank.create(tmp_path / "kb", layer=6, preset="paper")
    bank.ingest(data / "fricando" / "corpus.jsonl")
    recall = bank.recall("What are the main ingredients of Fricandó? Where is it from?", alpha=1.8)
    weights = [
        weight for _, weight in sorted(zip(recall.ids, recall.weights[0].tolist(), strict=True))
    ]
    assert weights[:3] == pytest.approx([0.38, 0.40, 0.23], abs=0.015)
    assert weights[3:] == [0] * 5
