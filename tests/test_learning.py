import json
import random
import shutil

import pytest
import torch
from tiny import HANDBOOK

from hfystore import Bank, CheckReport, Document, HfyError
from hfystore.answering.adapter import Adapter, load_adapter
from hfystore.cli.app import run
from hfystore.learning import joint
from hfystore.learning.contests import contests, labelled
from hfystore.retrieval.encoder import Encoder

WORDS = sorted({w for w in (HANDBOOK / "welcome.md").read_text("utf-8").split() if w.isalpha()})
NOISE = [
    "zebra quartz",
    "mango violin",
    "cobalt igloo",
    "walrus tango",
    "pixel fjord",
    "onyx yodel",
]


@pytest.fixture
def pairs(bank):
    """Questions that carry misleading rare words, which a bank can learn to pass over."""
    chance = random.Random(0)
    texts = [chance.sample(WORDS, 6) for _ in range(120)]
    bank.add([Document(" ".join(words), str(n)) for n, words in enumerate(texts)])
    bank.add([Document(f"{one} {other}") for one in NOISE for other in NOISE if one <= other])
    return [
        (f"{' '.join(chance.sample(words, 3))} {' '.join(chance.sample(NOISE, 2))}", str(n))
        for n, words in enumerate(texts)
        for _ in range(2)
    ]


def found_first(bank, pairs):
    rankings = bank.search_many([question for question, _ in pairs], k=1)
    return sum(hits[0].id == id_ for hits, (_, id_) in zip(rankings, pairs, strict=True))


def test_tune_ranks_unseen_pairs_better_from_stored_states_and_can_be_undone(
    bank, pairs, monkeypatch
):
    taught, unseen, other = pairs[:160], pairs[160:], Bank.open(bank.path)
    documents, hits, before = (
        bank.list(limit=999),
        bank.search(pairs[0][0]),
        found_first(bank, unseen),
    )
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "_run_model", lambda *_: pytest.fail("encoded"))
        report = bank.tune(taught)
    assert report.kept
    assert report.after > report.before + report.margin
    assert found_first(other, unseen) > before + 10
    assert (other.info()["tuned"], other.list(limit=999), other.check()) == (
        True,
        documents,
        CheckReport(),
    )
    assert other.explain(" ".join(documents[0].text.split()[:4])).has_evidence
    assert not other.explain("Quiz jazz myxomycota?").has_evidence
    other.add([Document("Otters swim here.", "otters")])
    assert bank.search("otters")[0].id == "otters"
    bank.delete(["otters"])
    assert bank.reencode(keys_only=True).info()["tuned"]
    bank.untune()
    assert not other.info()["tuned"]
    assert [hit.score for hit in other.search(pairs[0][0])] == pytest.approx(
        [h.score for h in hits], abs=2e-3
    )


def test_tune_learns_on_the_score_that_search_gives(bank, pairs):
    bank.tune(pairs)

    def both(searcher):
        (pair,) = labelled(searcher.view.snapshot, pairs[:1])
        (contest,) = contests(searcher, [pair])
        query = searcher.query(searcher.questions([pair.text])[0])
        searched = searcher.score(searcher.scorer(query), contest.rows)
        return contest.scores(bank.encoder.formula).tolist(), searched

    assert bank.info()["tuned"]
    learned, searched = bank.edition.retriever.read(both)
    assert learned == pytest.approx(searched, abs=2e-3)


def test_without_a_gain_the_bank_stays_as_it_is(bank, capsys):
    bank.add([f"Item {n} is here. It is red. Item {n} came on the ferry today." for n in range(60)])
    manifest = bank.store.manifest
    assert run(["tune", str(bank.path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["kept"], report["held_back"], bank.store.manifest) == (False, 60, manifest)


def test_the_command_reads_pairs_from_a_table(bank, pairs, tmp_path, capsys):
    lines = ["Question;ID", *map(";".join, pairs)]
    (tmp_path / "pairs.csv").write_text("\r\n".join(lines), "utf-16")
    assert run(["tune", str(bank.path), "--pairs", str(tmp_path / "pairs.csv")]) == 0
    assert "Kept" in capsys.readouterr().out
    assert (run(["tune", str(bank.path), "--undo"]), bank.info()["tuned"]) == (0, False)


@pytest.mark.parametrize(
    ("given", "cause"),
    [(None, "at least 40"), ([("Tea?", "nobody")], "no document 'nobody'"), (["Tea?"], "a pair")],
)
def test_what_tune_cannot_learn_from_is_refused(handbook, given, cause):
    with pytest.raises(HfyError, match=cause):
        handbook.tune(given)


@pytest.fixture
def facts(bank):
    bank.add([f"The {name} box holds {thing}." for name, thing in map(str.split, NOISE)])
    return [(f"What does the {name} box hold?", thing) for name, thing in map(str.split, NOISE)]


def test_the_answers_loss_reaches_both_entmax_steps(bank, facts):
    adapter, (example, *_) = (
        Adapter(bank.encoder, for_training=True),
        joint.gather(bank.edition, facts),
    )
    with torch.no_grad():
        adapter.aligner.trust.fill_(-3)  # so that several memories have weight
    prompt = joint.aligned_prompt(bank.edition, adapter, example)
    adapter.model.losses([prompt], [example.answer]).backward()
    assert adapter.aligner.mix.grad.abs().min() > 0  # over memories, and twice over tokens
    assert any(weight.grad.any() for weight in adapter.lora.values())
    assert not any(weight.requires_grad for weight in adapter.model.lower.module.parameters())


def test_a_trained_adapter_answers_and_changes_nothing_else(bank, facts, tmp_path):
    plain, file = bank.ask(facts[0][0], max_new_tokens=4), tmp_path / "adapter.safetensors"
    bank.train(facts, file, steps=12)

    @torch.no_grad()
    def loss(adapter):
        examples = joint.gather(bank.edition, facts)
        prompts = [joint.aligned_prompt(bank.edition, adapter, one) for one in examples]
        return adapter.model.losses(prompts, [one.answer for one in examples]).mean()

    assert loss(load_adapter(bank.encoder, file)) < loss(Adapter(bank.encoder)) - 0.3
    assert "zebra" in bank.ask(facts[0][0], adapter=file, max_new_tokens=2).citations[0].text
    assert bank.ask(facts[0][0], max_new_tokens=4) == plain
    with pytest.raises(HfyError, match="no adapter for"):
        bank.reencode(layer=1).ask(facts[0][0], adapter=file)
    with pytest.raises(HfyError, match="cannot load the adapter"):
        bank.ask(facts[0][0], adapter=tmp_path / "missing")


def test_another_place_of_the_model_stays_out_of_the_manifest(bank, pairs, tiny_model, tmp_path):
    elsewhere = Bank.open(bank.path, model=shutil.copytree(tiny_model, tmp_path / "copy"))
    assert elsewhere.tune(pairs).kept
    elsewhere.untune()
    assert Bank.open(bank.path).identity.name == tiny_model
    assert elsewhere.edition.model_name == str(tmp_path / "copy")


def test_the_commands_train_an_adapter_and_ask_with_it(bank, facts, tmp_path, capsys):
    records = (json.dumps({"question": question, "answer": [thing]}) for question, thing in facts)
    (tmp_path / "pairs.jsonl").write_text("\n".join(records))
    place, file = str(bank.path), str(tmp_path / "adapter.safetensors")
    assert run(["train", place, str(tmp_path / "pairs.jsonl"), "-o", file, "--steps", "1"]) == 0
    asking = ["ask", place, facts[0][0], "--adapter", file, "--max-new-tokens", "1"]
    assert run([*asking, "--json"]) == 0
    assert "zebra" in json.loads(capsys.readouterr().out)["citations"][0]["text"]
    assert run([*asking, "--inject", "text"]) == 2
