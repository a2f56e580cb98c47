"""The sentence encoder: its signal, its candidates, its index, and changing it."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tiny import save_embedder

from hfystore import Bank, CheckReport, Document, HfyError
from hfystore.model.embedder import Embedder
from hfystore.model.source import Source
from hfystore.retrieval.encoder import Encoder
from hfystore.store import view, views

TEXTS = ["The ferry leaves at dawn.", "Puffins wear a violet ring on the left leg. " * 9]


def scores(bank, query="ferry"):
    return {(hit.id, hit.start): hit.score for hit in bank.search(query, k=99)}


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "lasttoken"])
def test_the_embedder_follows_its_folders_settings(tmp_path, pooling, monkeypatch, device):
    monkeypatch.setattr("hfystore.model.helper.choose_dtype", lambda _: torch.float32)
    folder, matrix = Path(save_embedder(tmp_path)), torch.randn(20, 96) / 10
    kinds = {"": "Transformer", "pool": "Pooling", "dense": "Dense"}
    files = {
        "modules.json": [{"path": path, "type": f"st.{kind}"} for path, kind in kinds.items()],
        "config_sentence_transformers.json": {"prompts": {"query": "Find: "}},
        "pool/config.json": {f"pooling_mode_{pooling}": True, "pooling_mode_max_tokens": False},
        "dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file({"linear.weight": matrix}, folder / "dense" / "model.safetensors")
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    found = Embedder(Source(str(folder)), torch.device(device)).questions(TEXTS)
    for text, vector in zip(TEXTS, found, strict=True):
        states = model(torch.tensor([tokenizer(f"Find: {text}").input_ids])).last_hidden_state[0]
        pooled = {"m": states.mean(0), "c": states[0], "l": states[-1]}[pooling[0]]
        expected = (matrix @ pooled).tanh()
        np.testing.assert_allclose(vector, expected / expected.norm(), atol=2e-3)


def test_the_score_blends_in_the_vectors_cosine(handbook):
    embedder, share = handbook.encoder.embedder, handbook.encoder.weights.score.meaning
    handbook.clear()
    handbook.add([Document(text, str(n)) for n, text in enumerate(TEXTS)])
    cosines = embedder.passages([text.strip() for text in TEXTS]) @ embedder.questions(["ferry"])[0]
    meaning = (cosines - embedder.identity.floor) / (1 - embedder.identity.floor)
    both = scores(handbook)
    alone = scores(handbook.reencode(embedder="none"))
    expected = [(1 - share) * alone[str(n), 0] + share * meaning[n] for n in range(2)]
    assert [both["0", 0], both["1", 0]] == pytest.approx(np.clip(expected, 0, 1), abs=0.01)


def test_reencode_drops_adds_and_changes_it_without_running_the_model(
    handbook, tiny_embedder, tmp_path, monkeypatch
):
    before, state = scores(handbook), handbook.recall("ferry", k=1).state
    monkeypatch.setattr(Encoder, "_run_model", lambda *_: pytest.fail("encoded again"))
    assert "vector" not in handbook.reencode(embedder="none").info()["codecs"]
    other = save_embedder(tmp_path / "other", seed=1)
    assert handbook.reencode(embedder=other).info()["embedder"] == other
    shutil.rmtree(other)  # one that is gone can still be replaced
    reopened = Bank.open(handbook.path).reencode(embedder=tiny_embedder)
    assert scores(reopened) == pytest.approx(before, abs=0.005)
    torch.testing.assert_close(reopened.recall("ferry", k=1).state, state)
    assert reopened.check() == CheckReport()


def test_a_one_model_bank_stays_one(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(Embedder, "__init__", lambda *_: pytest.fail("a second model"))
    bank = Bank.create(tmp_path / "kb", tiny_model, embedder="none")
    bank.add(TEXTS)
    assert bank.reencode(layer=1).search("ferry")[0].text == TEXTS[0]
    assert bank.info()["embedder"] == "none"


def test_another_embedder_is_refused_and_another_place_of_it_is_not(
    handbook, tiny_model, tiny_embedder, tmp_path
):
    moved = shutil.copytree(tiny_embedder, tmp_path / "moved")
    assert scores(Bank.open(handbook.path, embedder=moved)) == scores(handbook)
    for other in (save_embedder(tmp_path / "other", seed=1), "none"):
        with pytest.raises(HfyError, match="reencode --embedder"):
            Bank.create(handbook.path, exist_ok=True, embedder=other)
    with pytest.raises(HfyError, match="one model"):
        Bank.create(tmp_path / "kb", tiny_model, preset="paper", embedder=tiny_embedder)


def test_a_large_bank_indexes_its_vectors(bank, monkeypatch):
    for module in (view, views):
        monkeypatch.setattr(module, "SCAN_TOKENS", 3000)
    monkeypatch.setattr("hfystore.store.sentence_vectors._EFFORT", 2.0)
    monkeypatch.setattr("hfystore.store.sentence_vectors._RESCORED", 2)
    words, chance = (
        sorted(set(" ".join(TEXTS).split()) | set(map(str, range(99)))),
        random.Random(0),
    )
    notes = [" ".join(chance.sample(words, 4)) for _ in range(4000)]
    bank.add([Document(text, str(n), metadata={"odd": n % 2}) for n, text in enumerate(notes)])
    bank.optimize()
    bank.delete(["0"])
    bank.add([Document("Otters swim here.", "otters")])
    # Without the other two sources, the vectors alone must find them.
    monkeypatch.setattr(view.View, "by_terms", lambda *_: np.empty(0, int))
    tokens = view.View.by_tokens
    looked_at = []

    def by_tokens(self, probe, *rest):
        if len(probe.keys) > 1:
            return np.empty(0, int)
        looked_at.append(len(rows := tokens(self, probe, *rest)))
        return rows

    monkeypatch.setattr(view.View, "by_tokens", by_tokens)
    asked = [*notes[1:30], "Otters swim here."]
    assert [hits[0].text for hits in bank.search_many(asked, k=1)] == asked
    assert max(looked_at) < 500
    assert "0" not in [hit.id for hit in bank.search(notes[0])]
    assert {hit.metadata["odd"] for hit in bank.search(notes[2], where={"odd": 1})} == {1}
    (bank.path / "index-of-vectors" / "listing.json").write_text("{")
    assert len(bank.check().repaired) == 1
